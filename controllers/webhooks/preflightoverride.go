package webhooks

import (
	"cmp"
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/history"
	"github.com/capi-preflight/cluster-api-preflight/internal/probe"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hold"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/report"
)

// mutateOverride refuses an override that is malformed, and names its author.
func (w Handlers) mutateOverride(ctx context.Context, review admit.Review[v1alpha1.PreflightOverride]) (preflight.Decision, error) {
	o, user := review.New, review.UserInfo.Username
	// A manifest has no author, and replacing the object with it is no edit.
	if review.Old != nil {
		o.Spec.RequestedBy = cmp.Or(o.Spec.RequestedBy, review.Old.Spec.RequestedBy)
		return preflight.Decision{}, nil
	}
	ours := w.View.Scope.InNamespace(review.Namespace) || review.Namespace == w.View.Options.FleetNamespace
	if ptr.Deref(review.DryRun, false) && probe.Answer(o, w.View.Options, ours, len(w.View.Scope.Namespaces) > 0) {
		return preflight.Decision{}, nil
	}
	if errs := hold.ValidateOverride(&o.Spec, w.View.Clock.Now()); len(errs) > 0 {
		return preflight.Refuse("%v", errs.ToAggregate()), nil
	}
	cluster := &clusterv1.Cluster{}
	err := w.View.Live.Get(ctx, client.ObjectKey{Namespace: review.Namespace, Name: o.Spec.ClusterName}, cluster)
	if client.IgnoreNotFound(err) != nil {
		return preflight.Decision{}, fmt.Errorf("reading the Cluster: %w", err)
	}
	delete(o.Annotations, v1alpha1.CopiedByAnnotation)
	if moving := err != nil || ptr.Deref(cluster.Spec.Paused, false); moving && o.Spec.RequestedBy != "" && o.Spec.RequestedBy != user {
		metav1.SetMetaDataAnnotation(&o.ObjectMeta, v1alpha1.CopiedByAnnotation, user)
		return preflight.Decision{}, nil
	}
	o.Spec.RequestedBy = user
	switch {
	case err != nil:
		return preflight.Warn("there is no Cluster %s in this namespace yet", o.Spec.ClusterName), nil
	case !o.End().After(w.View.Clock.Now()):
		return preflight.Warn("the override has expired already"), nil
	}
	return preflight.Decision{}, nil
}

// recordEndOfOverride records who deletes an override that is in force, which only the request shows. It refuses nothing.
func (w Handlers) recordEndOfOverride(ctx context.Context, review admit.Review[v1alpha1.PreflightOverride]) (preflight.Decision, error) {
	o, now := review.Old, w.View.Clock.Now()
	if ptr.Deref(review.DryRun, false) || observe.Paused(o) || !now.Before(o.End()) {
		return preflight.Decision{}, nil
	}
	return preflight.Decision{}, w.History.Add(ctx, observe.ClusterKey(o), history.Addition{Entry: report.OverrideEntry(observe.OverrideOf(o), review.UserInfo.Username, now)})
}
