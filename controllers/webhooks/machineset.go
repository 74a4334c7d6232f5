package webhooks

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hold"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
)

// mutateMachineSet holds a MachineSet on every write, and decides its replicas. A MachineDeployment applies its own values
// whenever the MachineSet changes, so what the reconciler alone set would not last a second.
func (w Handlers) mutateMachineSet(ctx context.Context, review admit.Review[clusterv1.MachineSet]) (preflight.Decision, error) {
	ms := review.New
	// The leader's write stands. Were a replica with an older cache to undo it, nothing would change, and
	// no event would make anyone look again. A move strips an object of its annotations as it leaves.
	if review.UserInfo.Username == w.Self || observe.Deleting(ms) || metav1.HasAnnotation(ms.ObjectMeta, clusterctlv1.DeleteForMoveAnnotation) {
		return preflight.Decision{}, nil
	}
	var stored int32
	if review.Old != nil && ms.Spec.Replicas != nil {
		stored = ptr.Deref(review.Old.Spec.Replicas, 0)
	}
	q := view.Query{
		Cluster: observe.ClusterKey(ms), Written: ms,
		// Cluster API adds its finalizer during a pause too.
		EvenIfPaused:      w.Core.Is(ctx, review.UserInfo.Username) && (review.Old == nil || slices.Equal(review.Old.Finalizers, ms.Finalizers)),
		FreshControlPlane: w.View.Options.Gates.Holds && ptr.Deref(ms.Spec.Replicas, 0) < stored && observe.OwnerName(ms) != "",
		Fresh: func(c *observe.Cluster) []client.Object {
			return append(view.PoolOf(ms)(c), hold.MustBeFresh(c.Set(ms.Name), stored)...)
		},
	}
	d, err := w.View.Decide(ctx, q, func(c *observe.Cluster) preflight.Decision {
		owned.NoteDisabledByOwner(review.Old, ms, review.FieldManager())
		return hold.JudgeWrite(c.Set(ms.Name), ms, stored)
	})
	if owned.Enforced(ms) && (review.Old == nil || ptr.Deref(ms.Spec.Replicas, 0) != stored) {
		owned.NoteAdmitted(ms, cmp.Or(review.Old, &clusterv1.MachineSet{}).Generation)
	}
	return d, err
}

// warnOfMachineSetEdit warns of a mistake in a standalone MachineSet.
func (w Handlers) warnOfMachineSetEdit(ctx context.Context, review admit.Review[clusterv1.MachineSet]) (preflight.Decision, error) {
	return w.View.DecideOnPool(ctx, review.New, hold.JudgeEdit)
}
