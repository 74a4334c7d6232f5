// Package feature holds the add-on's feature gates.
package feature

import (
	"k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/component-base/featuregate"
)

const (
	// MachineSetPreflightChecks holds scale-up while a check fails, and keeps the workers that
	// could not be replaced meanwhile.
	MachineSetPreflightChecks featuregate.Feature = "MachineSetPreflightChecks"

	// UpgradeGuard looks after paused pools, and refuses control plane upgrades that would strand workers.
	UpgradeGuard featuregate.Feature = "UpgradeGuard"

	// MachineLifecycleHooks runs hooks around drain, scheduling and upgrade.
	MachineLifecycleHooks featuregate.Feature = "MachineLifecycleHooks"

	// RolloutControl makes the rollouts of the pools that a RolloutPolicy selects wait for their turn.
	RolloutControl featuregate.Feature = "RolloutControl"
)

// Gates is the state of every gate.
type Gates struct {
	Holds        bool
	UpgradeGuard bool
	Hooks        bool
	Rollouts     bool
}

// New returns the gates at their defaults. They are not registered with Cluster API's, which has a
// MachineSetPreflightChecks gate of its own.
func New() featuregate.MutableFeatureGate {
	gates := featuregate.NewFeatureGate()
	alpha := featuregate.FeatureSpec{PreRelease: featuregate.Alpha}
	runtime.Must(gates.Add(map[featuregate.Feature]featuregate.FeatureSpec{
		MachineSetPreflightChecks: alpha,
		UpgradeGuard:              alpha,
		MachineLifecycleHooks:     alpha,
		RolloutControl:            alpha,
	}))
	return gates
}

// Read returns the state of gates made by New.
func Read(gates featuregate.FeatureGate) Gates {
	return Gates{
		Holds:        gates.Enabled(MachineSetPreflightChecks),
		UpgradeGuard: gates.Enabled(UpgradeGuard),
		Hooks:        gates.Enabled(MachineLifecycleHooks),
		Rollouts:     gates.Enabled(RolloutControl),
	}
}

// ByName returns the state of each gate under its name.
func (g Gates) ByName() map[featuregate.Feature]bool {
	return map[featuregate.Feature]bool{MachineSetPreflightChecks: g.Holds, UpgradeGuard: g.UpgradeGuard, MachineLifecycleHooks: g.Hooks, RolloutControl: g.Rollouts}
}
