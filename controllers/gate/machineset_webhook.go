package gate

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// admitMachineSet sets the lever on every write. A MachineDeployment applies its own value whenever
// the MachineSet changes, so a lever set by the reconciler alone would not last a second.
func (r *Reconciler) admitMachineSet(ctx context.Context, review admit.Review[clusterv1.MachineSet]) error {
	// The leader's write stands. Were a replica with an older cache to undo it, nothing would
	// change, and no event would make anyone look again.
	if review.FieldManager() == fleet.Name {
		return nil
	}
	ms, asked := review.New, review.New.Spec.Replicas
	err := r.holdWrite(ctx, review)
	if err == nil || r.offline().holdWrite(ctx, review) != nil {
		return err
	}
	switch {
	// This may be a scale-down that the cache has yet to see. Cluster API retries a write that was
	// refused, but not one whose replicas were kept.
	case !ptr.Equal(asked, ms.Spec.Replicas):
		return fmt.Errorf("the pool is held, and its size could not be confirmed (%w); %w", err, admit.ErrTryAgain)
	case metav1.HasAnnotation(ms.ObjectMeta, v1alpha1.HeldAnnotation):
		return nil
	}
	return err
}

// holdWrite changes the write as any hold requires. If it fails, it has changed nothing.
func (r *Reconciler) holdWrite(ctx context.Context, review admit.Review[clusterv1.MachineSet]) error {
	ms := review.New
	c, err := r.observeWrite(ctx, review)
	if c == nil {
		return err
	}
	set := c.Set(ms.Name)
	if set.Frozen() || observe.Deleting(ms) {
		return nil
	}

	held := set.Verdict().Held()
	if lowersReplicas(review) && set.Pool.Deployment != nil && !set.Deleting() {
		if err := r.keepReplicas(ctx, set, *review.Old.Spec.Replicas); err != nil {
			return err
		}
	}
	keepInPlace(set)
	noteOwnersPull(review)
	setLever(ms, held)
	return nil
}

// observeWrite reads the cluster as it will be after the write. Lowering replicas deletes Machines,
// so that is judged on the live control plane and MachineDeployment: the cache may have seen neither
// the upgrade nor the scale-down that the write follows from.
func (r *Reconciler) observeWrite(ctx context.Context, review admit.Review[clusterv1.MachineSet]) (*observe.Cluster, error) {
	ms := review.New
	key, owner := observe.ClusterKey(ms), observe.ControllerName(ms, "MachineDeployment")
	if owner == "" || !lowersReplicas(review) || !r.InNamespace(key.Namespace) {
		return r.Observe(ctx, key, fleet.LiveClusterIfMissing, ms)
	}
	md, err := fleet.Latest(ctx, r.Fleet, &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: ms.Namespace, Name: owner}})
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return r.Observe(ctx, key, fleet.LiveControlPlane, ms, md)
}

func lowersReplicas(review admit.Review[clusterv1.MachineSet]) bool {
	return review.Old != nil && review.New.Spec.Replicas != nil && *review.New.Spec.Replicas < ptr.Deref(review.Old.Spec.Replicas, 0)
}

// keepReplicas stops a rollout from removing Machines that the pool cannot replace.
func (r *Reconciler) keepReplicas(ctx context.Context, set *observe.Set, current int32) error {
	ms, pool := set.Object, set.Pool
	if !pool.Target().Verdict().Held() {
		return nil
	}
	// Under OnDelete, replicas may follow a person's delete. But Cluster API also lowers them to a
	// status that lags, and to make room for Machines that the hold keeps from existing.
	if pool.OnDelete() {
		current = min(current, set.Size().Alive)
	}
	others := siblings(set)
	if len(others) > 0 {
		// Cluster API lowers one MachineSet straight after another, faster than the cache follows.
		c, err := r.Observe(ctx, pool.Cluster.Key, fleet.LiveSets, ms, pool.Deployment)
		if c == nil {
			return err
		}
		others = siblings(c.Set(ms.Name))
	}
	if kept := preflight.KeptReplicas(pool.Replicas(), others, current, *ms.Spec.Replicas); kept != *ms.Spec.Replicas {
		ms.Spec.Replicas = &kept
		metav1.SetMetaDataAnnotation(&ms.ObjectMeta, v1alpha1.ReplicasKeptAnnotation, "true")
	}
	return nil
}

// keepInPlace withdraws the order to move Machines while that would skip their drain. Kept replicas
// already stop the rollout, but a real scale-down passes, and must delete Machines and not move them.
func keepInPlace(set *observe.Set) {
	const move = clusterv1.MachineSetMoveMachinesToMachineSetAnnotation
	if ms := set.Object; ms.Annotations[move] != "" && set.Pool.Target().Verdict().Result(v1alpha1.InPlaceUpdate).Holds() {
		delete(ms.Annotations, move)
		ms.Annotations[v1alpha1.ReplicasKeptAnnotation] = "true"
	}
}

// siblings returns the sizes of the pool's other MachineSets that have Machines.
func siblings(set *observe.Set) []preflight.SetSize {
	var sizes []preflight.SetSize
	for _, s := range set.Pool.Sets {
		if size := s.Size(); s != set && size.Alive > 0 && !observe.Deleting(s.Object) {
			sizes = append(sizes, size)
		}
	}
	return sizes
}
