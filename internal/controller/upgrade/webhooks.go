package upgrade

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/internal/provider"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules/guard"
	"github.com/capi-preflight/cluster-api-preflight/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Webhooks judge upgrades and pauses.
type Webhooks struct {
	View      *view.Reader
	Providers *provider.Watches
	// EarlierStages reads the other clusters that a RolloutPolicy puts before one.
	EarlierStages func(context.Context, *observe.Cluster) ([]preflight.EarlierStage, error)
}

// upgradeOf is the query for a minor upgrade. That is rare and cannot be undone, and what blocks or forces
// it is often applied in the same breath. So all that people edit is read fresh. A pause only delays an
// upgrade, and is no way around the guard.
func upgradeOf(cluster client.ObjectKey) view.Query {
	return view.Query{Cluster: cluster, EvenIfPaused: true, FreshControlPlane: true, Fresh: func(c *observe.Cluster) []client.Object {
		objects := []client.Object{c.Object}
		for _, pool := range c.Pools {
			objects = append(objects, pool.Object)
		}
		for _, mp := range c.MachinePools {
			objects = append(objects, mp)
		}
		return objects
	}}
}

// decide asks a rule about an upgrade, with the cluster's earlier stages filled in.
func (w Webhooks) decide(ctx context.Context, q view.Query, rule func(*observe.Cluster) rules.Decision) (rules.Decision, error) {
	var failure error
	d, err := w.View.Decide(ctx, q, func(c *observe.Cluster) rules.Decision {
		c.EarlierStages, failure = w.EarlierStages(ctx, c)
		return rule(c)
	})
	return d, errors.Join(err, failure)
}

// ControlPlane guards a control plane of any provider.
func (w Webhooks) ControlPlane(ctx context.Context, review admit.Review[unstructured.Unstructured]) (rules.Decision, error) {
	before, _, _ := unstructured.NestedString(review.Old.Object, "spec", "version")
	after, _, _ := unstructured.NestedString(review.New.Object, "spec", "version")
	to, raised := guard.RaisesMinor(before, after)
	if !raised || !w.View.Scope.InNamespace(review.Namespace) {
		return rules.Decision{}, nil
	}
	cluster, found, err := w.Providers.ClusterOf(ctx, review.New)
	if !found {
		return rules.Decision{}, err
	}
	q := upgradeOf(cluster)
	q.StoredControlPlane = review.Old
	return w.decide(ctx, q, func(c *observe.Cluster) rules.Decision {
		// The annotation may come in the very write that it forces.
		c.ControlPlane.ForcedTo = review.New.GetAnnotations()[v1alpha1.ForceUpgradeAnnotation]
		return guard.JudgeControlPlane(c, to)
	})
}

// Topology guards a ClusterClass cluster, on the one edit that starts its upgrade.
func (w Webhooks) Topology(ctx context.Context, review admit.Review[clusterv1.Cluster]) (rules.Decision, error) {
	to, raised := guard.RaisesMinor(review.Old.Spec.Topology.Version, review.New.Spec.Topology.Version)
	if !raised {
		return rules.Decision{}, nil
	}
	q := upgradeOf(client.ObjectKeyFromObject(review.New))
	q.Written = review.New
	return w.decide(ctx, q, func(c *observe.Cluster) rules.Decision { return guard.JudgeUpgrade(c, to) })
}

// KeepRevision undoes Cluster API's blanking of a paused pool's revision.
func (w Webhooks) KeepRevision(ctx context.Context, review admit.Review[clusterv1.MachineDeployment]) (rules.Decision, error) {
	return w.View.DecideOnPool(ctx, review.New, func(pool *observe.Pool) rules.Decision {
		if revision := review.Old.Annotations[clusterv1.RevisionAnnotation]; guard.NeedsRevision(pool) && revision != "" {
			metav1.SetMetaDataAnnotation(&review.New.ObjectMeta, clusterv1.RevisionAnnotation, revision)
		}
		return rules.Decision{}
	})
}

// Pause warns of what spec.paused will cost.
func (w Webhooks) Pause(ctx context.Context, review admit.Review[clusterv1.MachineDeployment]) (rules.Decision, error) {
	return w.View.DecideOnPool(ctx, review.New, guard.JudgePause)
}

// Deferral does the same for the pools that an edit of a topology defers, and warns of an apply that undoes that.
func (w Webhooks) Deferral(ctx context.Context, review admit.Review[clusterv1.Cluster]) (rules.Decision, error) {
	if d := guard.JudgeApply(review.Old, review.New); review.FieldManager() == "kubectl-client-side-apply" && len(d.Warnings) > 0 {
		return d, nil
	}
	return w.View.Decide(ctx, view.Query{Cluster: client.ObjectKeyFromObject(review.New), Written: review.New}, guard.JudgeDeferrals)
}
