// Package hold has the rules for what a verdict does to a pool: which writes are changed or refused,
// and what the pool's conditions say.
package hold

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/internal/marks"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Change is what a verdict makes of a write to a MachineSet.
type Change struct {
	// Hold says that the MachineSet may create no Machine.
	Hold bool
	// KeepsMachines says that a rollout may not take the MachineSet's Machines.
	KeepsMachines bool
	// KeptReplicas, if set, takes the place of the lower number that was asked for.
	KeptReplicas *int32
	// NoMove withdraws the order to move Machines in place to another MachineSet. Kept replicas already
	// stop the rollout, but a real scale-down passes, and must delete Machines and not update them.
	NoMove bool
}

// JudgeWrite is given a MachineSet as a write would leave it, and its replicas before.
func JudgeWrite(set *observe.Set, replicasBefore int32) Change {
	change := Change{Hold: set.Verdict().Blocks(preflight.Create), KeepsMachines: KeepsMachines(set)}
	if !change.KeepsMachines {
		return change
	}
	change.NoMove = set.Object.Annotations[clusterv1.MachineSetMoveMachinesToMachineSetAnnotation] != ""
	wanted := set.Size().Replicas
	if kept := floor(set, replicasBefore); kept > wanted {
		change.KeptReplicas = &kept
	}
	return change
}

// KeepsMachines reports whether a rollout may take none of the MachineSet's Machines now, as none could be replaced.
func KeepsMachines(set *observe.Set) bool {
	return set.Pool.Deployment != nil && !set.Deleting() && set.Pool.Target().Verdict().Blocks(preflight.Create)
}

// floor returns the fewest replicas that a MachineSet may be lowered to while its pool keeps its Machines.
func floor(set *observe.Set, before int32) int32 {
	size := set.Size()
	// Under OnDelete, replicas may follow a person's delete. But Cluster API also lowers them to a
	// status that lags, and to make room for Machines that the hold keeps from existing.
	if set.Pool.OnDelete() || set.Abandoned() {
		before = min(before, size.Alive)
	}
	var others []preflight.SetSize
	for _, other := range Siblings(set) {
		others = append(others, other.Size())
	}
	return preflight.KeptReplicas(set.Pool.Replicas(), others, before, size.Replicas)
}

// Siblings returns the pool's other MachineSets that have Machines to count on.
func Siblings(set *observe.Set) []*observe.Set {
	return slices.DeleteFunc(slices.Clone(set.Pool.Sets), func(s *observe.Set) bool {
		return s == set || s.Size().Alive == 0 || observe.Deleting(s.Object)
	})
}

// Alive returns the Machines that a MachineSet counts on, to be read again. Any may have been deleted since the cache saw it.
func Alive(set *observe.Set) (machines []client.Object) {
	for _, m := range set.Machines {
		if !observe.Deleting(m) {
			machines = append(machines, m)
		}
	}
	return machines
}

// Apply makes the change.
func (c Change) Apply(ms *clusterv1.MachineSet) rules.Decision {
	marks.SetLever(ms, c.Hold)
	d := rules.Decision{Holds: c.Hold || c.NoMove}
	if c.NoMove {
		delete(ms.Annotations, clusterv1.MachineSetMoveMachinesToMachineSetAnnotation)
	}
	if c.KeptReplicas != nil {
		ms.Spec.Replicas = c.KeptReplicas
		// This may be a scale-down that the cache has yet to see. Cluster API retries a write that was
		// refused, but not one whose replicas were kept.
		d.RefusalIfUnconfirmed = "the pool is held, and its size could not be confirmed"
	}
	if c.NoMove || c.KeptReplicas != nil {
		metav1.SetMetaDataAnnotation(&ms.ObjectMeta, v1alpha1.ReplicasKeptAnnotation, "true")
	}
	delete(ms.Annotations, v1alpha1.ReplicasFloorAnnotation)
	if c.KeepsMachines && metav1.HasAnnotation(ms.ObjectMeta, v1alpha1.ReplicasKeptAnnotation) {
		ms.Annotations[v1alpha1.ReplicasFloorAnnotation] = fmt.Sprint(ptr.Deref(ms.Spec.Replicas, 0))
	}
	return d
}

// Update brings a MachineSet's marks up to date between writes.
func Update(set *observe.Set, ms *clusterv1.MachineSet) {
	marks.SetLever(ms, set.Verdict().Blocks(preflight.Create))
	// Cluster API skips a write that it has made before, until the MachineSet changes.
	if metav1.HasAnnotation(ms.ObjectMeta, v1alpha1.ReplicasKeptAnnotation) && !KeepsMachines(set) {
		delete(ms.Annotations, v1alpha1.ReplicasKeptAnnotation)
		delete(ms.Annotations, v1alpha1.ReplicasFloorAnnotation)
	}
}
