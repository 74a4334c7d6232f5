package upgrade

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// A minor upgrade is rare and cannot be undone, and what blocks or forces it is often applied in the
// same breath. So all that people edit is read live. Machines change too slowly to need it.
const edited = fleet.LiveCluster | fleet.LiveDeployments | fleet.LiveSets | fleet.LiveMachinePools

// admitControlPlane guards a control plane of any provider.
func (r *Reconciler) admitControlPlane(ctx context.Context, review admit.Review[unstructured.Unstructured]) (admit.Decision, error) {
	from, _, _ := unstructured.NestedString(review.Old.Object, "spec", "version")
	text, _, _ := unstructured.NestedString(review.New.Object, "spec", "version")
	to, raised := raisesMinor(from, text)
	// A topology's upgrade was judged as a whole. Refusing one of its steps would stop it half way.
	_, topologyOwned := review.New.GetLabels()[clusterv1.ClusterTopologyOwnedLabel]
	if !raised || topologyOwned || observe.Frozen(review.New) || !r.InNamespace(review.Namespace) {
		return admit.Decision{}, nil
	}
	key, err := r.ClusterOfControlPlane(ctx, review.New)
	if key == (client.ObjectKey{}) {
		return admit.Decision{}, err
	}
	c, err := r.Observe(ctx, key, edited)
	if c == nil || c.Object.Spec.Topology.IsDefined() {
		return admit.Decision{}, err
	}
	// Writing down what a cloud's own upgrade has already done moves nothing.
	if span, err := c.ControlPlane.Span(); err == nil && to.CompareMinor(span.Oldest) <= 0 {
		return admit.Decision{}, nil
	}
	return judge(c, to), nil
}

// admitTopology guards a ClusterClass cluster, on the one edit that starts its upgrade.
func (r *Reconciler) admitTopology(ctx context.Context, review admit.Review[clusterv1.Cluster]) (admit.Decision, error) {
	to, raised := raisesMinor(review.Old.Spec.Topology.Version, review.New.Spec.Topology.Version)
	if !raised || !review.Old.Spec.Topology.IsDefined() {
		return admit.Decision{}, nil
	}
	c, err := r.Observe(ctx, client.ObjectKeyFromObject(review.New), edited, review.New)
	if c == nil {
		return admit.Decision{}, err
	}
	return judge(c, to), nil
}

// raisesMinor reports whether an edit may raise the minor. A new version that does not parse is
// for the provider to refuse.
func raisesMinor(from, to string) (preflight.Version, bool) {
	old, errOld := preflight.ParseVersion(from)
	next, errNext := preflight.ParseVersion(to)
	return next, errNext == nil && (errOld != nil || next.CompareMinor(old) > 0)
}

func judge(c *observe.Cluster, to preflight.Version) admit.Decision {
	obstacles := c.Upgrade().Obstacles(to).All()
	switch {
	case len(obstacles) == 0:
		return admit.Decision{}
	case forces(c.Object, to):
		return admit.Warn("the upgrade to %s is forced, although %s", to, preflight.List(obstacles, ", and "))
	}
	return admit.Refuse("the control plane of Cluster %s may not go to %s:\n%s\nTo force it: %s", c.Key.Name, to, preflight.Bullets(obstacles),
		observe.RefTo(c.Object).Kubectl("annotate", "--overwrite "+v1alpha1.ForceUpgradeAnnotation+"="+to.String()))
}
