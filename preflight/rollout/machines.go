package rollout

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Available counts the Machines of a MachineSet that are at work, and will stay.
func Available(set *observe.Set) (n int32) {
	for _, m := range set.Machines {
		if !observe.Deleting(m) && conditions.IsTrue(m, clusterv1.MachineAvailableCondition) {
			n++
		}
	}
	return min(n, set.Size().Replicas)
}

// ToRemediate returns the Machines that a pool may replace out of turn. A MachineHealthCheck has the say where there is one.
// A Machine that shows nothing, as after a move, is not unhealthy.
func ToRemediate(set *observe.Set) (machines []*clusterv1.Machine) {
	for _, m := range set.Machines {
		is := m.Status.NodeRef.IsDefined() && conditions.IsFalse(m, clusterv1.MachineNodeReadyCondition)
		if conditions.Has(m, clusterv1.MachineHealthCheckSucceededCondition) {
			is = conditions.IsFalse(m, clusterv1.MachineHealthCheckSucceededCondition) && conditions.IsFalse(m, clusterv1.MachineOwnerRemediatedCondition)
		}
		if is && !observe.Deleting(m) {
			machines = append(machines, m)
		}
	}
	return machines
}

func unhealthy(set *observe.Set) (found []UnhealthyMachine) {
	for _, m := range set.Machines {
		if observe.Remediating(m) && !conditions.IsTrue(m, clusterv1.MachineHealthCheckSucceededCondition) {
			found = append(found, UnhealthyMachine{m.Name, conditions.Get(m, clusterv1.MachineOwnerRemediatedCondition).LastTransitionTime.Time, true})
		}
		for _, run := range observe.Runs(m) {
			// Under Continue, the annotation goes in the write that records the failure.
			if run.Point.OnNewMachine() && run.Failed() && metav1.HasAnnotation(m.ObjectMeta, run.Annotation()) {
				found = append(found, UnhealthyMachine{m.Name, run.Started, true})
			}
		}
		if c := conditions.Get(m, clusterv1.MachineAvailableCondition); c != nil && c.Status != metav1.ConditionTrue && !observe.Deleting(m) {
			found = append(found, UnhealthyMachine{m.Name, c.LastTransitionTime.Time, false})
		}
	}
	return found
}

// neverAvailable reports whether a Machine has yet to be available for the first time. Cluster API first writes Available and
// Deleting together, and the second does not change until the Machine is deleted.
func neverAvailable(m *clusterv1.Machine) bool {
	available, deleting := conditions.Get(m, clusterv1.MachineAvailableCondition), conditions.Get(m, clusterv1.MachineDeletingCondition)
	return available == nil || deleting == nil ||
		available.Status != metav1.ConditionTrue && available.LastTransitionTime.Sub(deleting.LastTransitionTime.Time) <= time.Second
}

// KeptByHalt reports whether an unhealthy Machine is to stay. One of a halted rollout that never worked does, since its
// replacement would fare no better. So does the one whose failure is about to halt the rollout.
func KeptByHalt(set *observe.Set, m *clusterv1.Machine) bool {
	if !set.Pool.Governed() || set != set.Pool.Staged() || !observe.Remediating(m) || !neverAvailable(m) {
		return false
	}
	member := memberOf(set.Pool)
	member.Unhealthy = append(member.Unhealthy, UnhealthyMachine{m.Name, conditions.Get(m, clusterv1.MachineOwnerRemediatedCondition).LastTransitionTime.Time, true})
	record, _ := progress(member, set.Pool.Cluster.Now)
	return record.Halted
}

// ResumeCommand returns the command that ends a pool's halt.
func ResumeCommand(pool preflight.Ref) string {
	return fmt.Sprintf("clusterctl preflight rollout resume -n %s %s", pool.Namespace, pool.Name)
}
