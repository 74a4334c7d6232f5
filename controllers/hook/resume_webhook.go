package hook

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// admitResume keeps a pool selected by the hooks for paused pools, in the very write that resumes it.
// A short pause is over before the reconciler can record it.
func (r *Reconciler) admitResume(ctx context.Context, review admit.Review[clusterv1.MachineDeployment]) error {
	md := review.New
	c, err := r.Observe(ctx, observe.ClusterKey(md), fleet.Cached, md)
	if c == nil {
		return err
	}
	if pool := c.Pool(observe.RefTo(md)); !pool.Frozen() && !pool.Deleting() && slices.ContainsFunc(pool.SelectingHooks(), forPausedPools) {
		metav1.SetMetaDataAnnotation(&md.ObjectMeta, v1alpha1.WasPausedAnnotation, "true")
	}
	return nil
}
