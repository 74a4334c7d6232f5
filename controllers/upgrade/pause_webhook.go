package upgrade

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// keepRevision undoes Cluster API's blanking of the revision on a paused pool whose template has
// changed. With a blank one it remediates nothing, and new Nodes keep their uninitialized taint.
func (r *Reconciler) keepRevision(ctx context.Context, review admit.Review[clusterv1.MachineDeployment]) error {
	pool, err := r.observePool(ctx, review.New)
	if revision := review.Old.Annotations[clusterv1.RevisionAnnotation]; pool != nil && needsRevision(pool) && revision != "" {
		metav1.SetMetaDataAnnotation(&review.New.ObjectMeta, clusterv1.RevisionAnnotation, revision)
	}
	return err
}

// needsRevision leaves OnDelete alone. There the outdated MachineSet may not create Machines, so the
// blank revision is what saves an unhealthy one from being remediated and never replaced.
func needsRevision(pool *observe.Pool) bool {
	return pool.RolloutsPaused() && !pool.OnDelete() && pool.Deployment.Annotations[clusterv1.RevisionAnnotation] == ""
}

func (r *Reconciler) warnOfPause(ctx context.Context, review admit.Review[clusterv1.MachineDeployment]) (admit.Decision, error) {
	pool, err := r.observePool(ctx, review.New)
	if pool == nil || !pool.Managed() || !pool.RolloutsPaused() {
		return admit.Decision{}, err
	}
	return admit.Warn("spec.paused on a ClusterClass pool can stall the control plane's upgrade; instead, set %s on the entry %q in the Cluster's topology",
		clusterv1.ClusterTopologyDeferUpgradeAnnotation, pool.TopologyName()), nil
}

// observePool returns the pool as it will be after a write, or nil if it is not ours to touch.
func (r *Reconciler) observePool(ctx context.Context, md *clusterv1.MachineDeployment) (*observe.Pool, error) {
	c, err := r.Observe(ctx, observe.ClusterKey(md), fleet.Cached, md)
	if c == nil || observe.Frozen(md) {
		return nil, err
	}
	return c.Pool(observe.RefTo(md)), nil
}
