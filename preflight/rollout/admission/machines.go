package admission

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/member"
)

// NeverAvailable reports whether a Machine has yet to be available for the first time. Cluster API first writes Available and
// Deleting together, and the second does not change until the Machine is deleted.
func NeverAvailable(m *clusterv1.Machine) bool {
	available, deleting := conditions.Get(m, clusterv1.MachineAvailableCondition), conditions.Get(m, clusterv1.MachineDeletingCondition)
	if available == nil || available.Status == metav1.ConditionTrue {
		return available == nil
	}
	return deleting == nil || available.LastTransitionTime.Sub(deleting.LastTransitionTime.Time) <= time.Second
}

// KeptByHalt reports whether an unhealthy Machine is to stay. One of a halted rollout that never worked does, since its
// replacement would fare no better. So does the one whose failure is about to halt the rollout.
func KeptByHalt(set *observe.Set, m *clusterv1.Machine) bool {
	if !set.Pool.Governed() || set != set.Pool.Staged() || !observe.Remediating(m) || !NeverAvailable(m) {
		return false
	}
	t := track(set.Pool)
	newest := t.Newest()
	newest.Unhealthy = append(newest.Unhealthy, member.UnhealthyOf(m)...)
	return slices.ContainsFunc(t.Positions, func(at member.Position) bool {
		return slices.Contains(t.CountFailures(at, member.Under(t.State, at.Policy)), newest)
	})
}

// ToReplace returns the Machines that had failed when someone said to try again, or that a control plane's fix or revert has left behind, and
// that still do not work. One of a control plane goes only if it never joined, as it could else take etcd's quorum along.
func ToReplace(c *observe.Cluster) (machines []*clusterv1.Machine) {
	add := func(state *v1alpha1.MemberRollout, from []*clusterv1.Machine, safe func(*clusterv1.Machine) bool) {
		for _, m := range from {
			kept := observe.Deleting(m) || observe.Paused(m) || annotations.HasSkipRemediation(m) || len(member.UnhealthyOf(m)) == 0 && !member.HasWrongKubelet(m)
			if state != nil && slices.Contains(state.Replace, m.Name) && !kept && safe(m) {
				machines = append(machines, m)
			}
		}
	}
	if c.State == nil || c.Paused() || moved(c) {
		return nil
	}
	add(member.StateOf(c, c.Object), c.ControlPlaneMachines, func(m *clusterv1.Machine) bool {
		return !m.Status.NodeRef.IsDefined() && member.Available(c.ControlPlaneMachines) > 0 && member.Available(c.ControlPlaneMachines) == len(c.ControlPlaneMachines)-1
	})
	for _, pool := range c.Pools {
		if pool.Governed() && !pool.Staged().ReconcilePaused() {
			add(StateOf(pool), pool.Staged().Machines, func(*clusterv1.Machine) bool { return true })
		}
	}
	return machines
}
