package preflight

import (
	"fmt"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// Deletion is what shows why a Machine is being deleted. Cluster API does not record that.
type Deletion struct {
	// Remediated says that its MachineSet chose it as unhealthy.
	Remediated bool
	// Surplus says that its MachineSet has more Machines than it wants, and no other accounts for it.
	Surplus bool
	// Outdated says that its MachineSet is not the pool's current one.
	Outdated       bool
	OnDelete       bool
	RolloutsPaused bool
}

// Cause infers the cause of the deletion.
func (d Deletion) Cause() v1alpha1.Cause {
	rolling := d.Outdated && !d.RolloutsPaused
	switch {
	case d.Remediated:
		return v1alpha1.Remediation
	// Under OnDelete, deleting an old Machine by hand is the rollout, and a surplus never is.
	case rolling && d.Surplus != d.OnDelete:
		return v1alpha1.Rollout
	case d.Surplus:
		return v1alpha1.ScaleDown
	}
	return v1alpha1.Manual
}

// LastRemoval returns the value of the last-removal annotation.
func LastRemoval(cause v1alpha1.Cause, replicas int32) string {
	return fmt.Sprintf("%s/%d", cause, replicas)
}

// CreationCause infers why a MachineSet creates a Machine. One whose replicas have not changed since
// it last lost a Machine is replacing that one.
func CreationCause(rollingOut bool, lastRemoval string, replicas int32) v1alpha1.Cause {
	for _, cause := range []v1alpha1.Cause{v1alpha1.Remediation, v1alpha1.Manual} {
		if lastRemoval == LastRemoval(cause, replicas) {
			return cause
		}
	}
	if rollingOut {
		return v1alpha1.Rollout
	}
	return v1alpha1.ScaleUp
}
