// Package hold has the rules for what a verdict does to a pool: which writes are changed or refused,
// and what the pool's conditions say.
package hold

import (
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
)

// JudgeWrite changes a write to a MachineSet. It is given the MachineSet as part of its cluster and as the object to change, both
// as the write would leave them, and the replicas that are stored.
func JudgeWrite(set *observe.Set, ms *clusterv1.MachineSet, stored int32) preflight.Decision {
	limit, asked := limitOf(set), set.Size().Replicas
	replicas, held := limit.replicas(stored, asked), isHeld(set)
	d := preflight.Decision{Holds: held || limit.waits || limit.paced}

	// Kept replicas already stop a rollout, but a real scale-down passes, and must delete Machines and not update them in place.
	// In a pool that only waits, a move that has been ordered already goes on.
	stopsMove := metav1.HasAnnotation(ms.ObjectMeta, clusterv1.MachineSetMoveMachinesToMachineSetAnnotation) &&
		(limit.held || limit.waits && (replicas < stored || set.Size().Alive <= replicas))
	if stopsMove {
		delete(ms.Annotations, clusterv1.MachineSetMoveMachinesToMachineSetAnnotation)
		d.Holds = true
	}
	// This may be a scale-down that the cache has yet to see. Cluster API retries a write that was refused, but not one whose
	// replicas were kept.
	if limit.held && !limit.waits && replicas > asked {
		d.RefusalIfUnconfirmed = "the pool is held, and its size could not be confirmed"
	}

	// Cluster API tidies a new MachineSet's managed fields, which asks for nothing.
	if !limit.waits || asked != stored {
		delete(ms.Annotations, v1alpha1.ReplicasAskedAnnotation)
	}
	if replicas != asked || stopsMove && limit.held {
		ms.Spec.Replicas = &replicas
		metav1.SetMetaDataAnnotation(&ms.ObjectMeta, v1alpha1.ReplicasAskedAnnotation, fmt.Sprint(asked))
	}
	annotate(ms, limit, held)
	return d
}

// Update brings a MachineSet up to date between writes. Cluster API does not repeat a write that it has made until the MachineSet
// changes, so the note of what it asked for is removed once it would get another answer. It never raises an old MachineSet, so we do.
func Update(set *observe.Set, ms *clusterv1.MachineSet) {
	limit, stored := limitOf(set), set.Size().Replicas
	asked, err := strconv.ParseInt(ms.Annotations[v1alpha1.ReplicasAskedAnnotation], 10, 32)
	if limit.waits {
		ms.Spec.Replicas = new(limit.replicas(stored, stored))
	} else if err != nil || !limit.held && !limit.unproven && !limit.paced || limit.replicas(stored, int32(asked)) != stored {
		delete(ms.Annotations, v1alpha1.ReplicasAskedAnnotation)
	}
	annotate(ms, limit, isHeld(set))
}

// FailsClosed reports whether a pool's rollouts must wait while no manager answers.
func FailsClosed(pool *observe.Pool) bool {
	return pool.Rolls() && !pool.Audited && (pool.Cluster.Gates().Holds || pool.Governed())
}

// isHeld reports whether a MachineSet is kept from creating Machines.
func isHeld(set *observe.Set) bool {
	return !set.Pool.Audited && Enforced(set).Held()
}

// annotate sets the hold, and all else that we keep on a MachineSet.
func annotate(ms *clusterv1.MachineSet, l limit, held bool) {
	owned.SetHeld(ms, held)
	owned.LiftChecks(ms, liftedChecks(l))
	setDeletionOrder(ms, l)
	markSource(ms, l)
	markForOutage(ms, l)
}

// markForOutage tells the admission policies what a MachineSet must keep while no manager answers. Removing what an earlier release
// stored makes Cluster API ask again, and the floor stands meanwhile.
func markForOutage(ms *clusterv1.MachineSet, l limit) {
	pool, replicas, enforced := l.set.Pool, ptr.Deref(ms.Spec.Replicas, 0), owned.Enforced(ms)
	kept := metav1.HasAnnotation(ms.ObjectMeta, v1alpha1.ReplicasAskedAnnotation)
	for _, key := range []string{v1alpha1.ReplicasFloorAnnotation, v1alpha1.ReplicasKeptAnnotation, v1alpha1.RolloutFloorAnnotation} {
		kept = kept || metav1.HasAnnotation(ms.ObjectMeta, key)
		delete(ms.Annotations, key)
	}
	delete(ms.Annotations, v1alpha1.RollingAnnotation)
	if !enforced {
		delete(ms.Annotations, v1alpha1.AdmittedAnnotation)
	}
	// An enforced pool keeps its Machines in an outage anyway. So an old MachineSet that still has them all is not worth a write, and
	// neither is the removal of a floor.
	isOld := replicas > 0 && l.set != pool.Target()
	if enforced && isOld && !kept && replicas >= pool.Replicas() {
		return
	}
	if enforced && (pool.Outdated() || l.set != pool.Staged() && !pool.RolloutsPaused()) {
		metav1.SetMetaDataAnnotation(&ms.ObjectMeta, v1alpha1.RollingAnnotation, "true")
	}
	if isOld && (l.waits || kept && (l.held || enforced && pool.Governed())) {
		metav1.SetMetaDataAnnotation(&ms.ObjectMeta, v1alpha1.ReplicasFloorAnnotation, fmt.Sprint(replicas))
	}
}

// setDeletionOrder has a pool that waits give up the Machines that it has added meanwhile, unless its owner has chosen an order. That is
// set only while there is one to give up, as each change of the spec costs Cluster API two writes.
func setDeletionOrder(ms *clusterv1.MachineSet, l limit) {
	const random, newest = clusterv1.RandomMachineSetDeletionOrder, clusterv1.NewestMachineSetDeletionOrder
	switch md := l.set.Pool.Deployment; {
	case md == nil || md.Spec.Deletion.Order != "":
	case l.waits && l.set != l.set.Pool.Target() && alive(l.set) > ptr.Deref(ms.Spec.Replicas, 0):
		ms.Spec.Deletion.Order = newest
	case ms.Spec.Deletion.Order == newest:
		ms.Spec.Deletion.Order = random
	}
}
