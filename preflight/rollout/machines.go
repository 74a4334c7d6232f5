package rollout

import (
	"fmt"
	"slices"
	"strings"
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

func unhealthy(machines []*clusterv1.Machine) (found []Unhealthy) {
	for _, m := range machines {
		note := func(since time.Time, failed, replaced bool) {
			found = append(found, Unhealthy{m.Name, m.CreationTimestamp.Time, since, failed, replaced})
		}
		switch available := conditions.Get(m, clusterv1.MachineAvailableCondition); {
		case interrupted(m):
		case observe.Remediating(m) && !conditions.IsTrue(m, clusterv1.MachineHealthCheckSucceededCondition):
			note(conditions.GetLastTransitionTime(m, clusterv1.MachineOwnerRemediatedCondition).Time, true, true)
		case observe.Deleting(m):
		case available == nil:
			note(time.Time{}, false, false)
		case available.Status != metav1.ConditionTrue:
			note(available.LastTransitionTime.Time, false, false)
		}
		for _, failed := range failedHooks(m, observe.Runs(m)) {
			note(failed.Since, true, false)
		}
	}
	return found
}

// interrupted reports whether a Machine is remediated because its host was taken away, as a spot instance's is. That says nothing
// against its template.
func interrupted(m *clusterv1.Machine) bool {
	reason := conditions.GetReason(m, clusterv1.MachineHealthCheckSucceededCondition)
	return m.Status.NodeRef.IsDefined() && conditions.Has(m, clusterv1.MachineOwnerRemediatedCondition) &&
		(reason == clusterv1.MachineHealthCheckNodeDeletedReason || reason == clusterv1.MachineHealthCheckHasRemediateAnnotationReason)
}

// hookPrefix tells a hook from a Machine among a member's failures.
const hookPrefix = "hook "

// failedHooks returns the hooks of a pool or a new Machine that have failed, and block. Under Continue, the annotation goes in the write
// that records the failure.
func failedHooks(obj metav1.Object, runs preflight.Runs) (found []Unhealthy) {
	for _, run := range runs {
		if _, blocks := obj.GetAnnotations()[run.Annotation()]; blocks && run.Failed() && !run.Point.OnDeletingMachine() {
			found = append(found, Unhealthy{Name: hookPrefix + run.Hook, Since: run.Started, Failed: true})
		}
	}
	return found
}

// runsOfChange leaves out a pool's runs for an earlier change, whose failure says nothing of the fix.
func runsOfChange(pool *observe.Pool) preflight.Runs {
	return slices.DeleteFunc(slices.Clone(observe.Runs(pool.Object)), func(run *preflight.Run) bool {
		return !run.For(pool.Target().Version(), string(pool.Change())) || run.Started.Before(pool.Target().Object.CreationTimestamp.Add(-clockSkew))
	})
}

// clockSkew is how far our clock may be behind the API server's.
const clockSkew = 2 * time.Second

// works reports whether a MachineSet has a Machine at work, and none whose Node has joined and is not ready.
func works(set *observe.Set) bool {
	return slices.ContainsFunc(set.Machines, func(m *clusterv1.Machine) bool { return conditions.IsTrue(m, clusterv1.MachineAvailableCondition) }) &&
		!slices.ContainsFunc(set.Machines, func(m *clusterv1.Machine) bool {
			return m.Status.NodeRef.IsDefined() && !observe.NodeReady(m) && !observe.Deleting(m)
		})
}

// NeverAvailable reports whether a Machine has yet to be available for the first time. Cluster API first writes Available and
// Deleting together, and the second does not change until the Machine is deleted.
func NeverAvailable(m *clusterv1.Machine) bool {
	available, deleting := conditions.Get(m, clusterv1.MachineAvailableCondition), conditions.Get(m, clusterv1.MachineDeletingCondition)
	return available == nil || deleting == nil ||
		available.Status != metav1.ConditionTrue && available.LastTransitionTime.Sub(deleting.LastTransitionTime.Time) <= time.Second
}

// KeptByHalt reports whether an unhealthy Machine is to stay. One of a halted rollout that never worked does, since its
// replacement would fare no better. So does the one whose failure is about to halt the rollout.
func KeptByHalt(set *observe.Set, m *clusterv1.Machine) bool {
	if !set.Pool.Governed() || set != set.Pool.Staged() || !observe.Remediating(m) || !NeverAvailable(m) {
		return false
	}
	member := memberOf(set.Pool)
	member.Unhealthy = append(member.Unhealthy, unhealthy([]*clusterv1.Machine{m})...)
	record := member.Record
	record.progress(member, time.Time{}, set.Pool.Cluster.Now)
	return record.Halted
}

// ResumeCommand returns the command that ends a member's halt.
func ResumeCommand(member preflight.Ref) string {
	name := member.Name
	if member.Kind != "MachineDeployment" {
		name = strings.ToLower(member.Kind) + "/" + name
	}
	return fmt.Sprintf("clusterctl preflight rollout resume -n %s %s", member.Namespace, name)
}
