// Package policy validates each PreflightPolicy and reports what it selects. What a policy does to a
// pool is read, with every other fact, by package observe.
package policy

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
)

// Reconciler keeps the status of each PreflightPolicy.
type Reconciler struct {
	*fleet.Fleet
}

// Setup registers the reconciler and its webhook. The webhook stands in for validation that a CRD
// cannot afford, so it is on whatever the gates.
func (r *Reconciler) Setup(s admit.Server) error {
	admit.Validate(s, "preflightpolicy", true, validate)
	return r.SelectorController("policy", &v1alpha1.PreflightPolicy{}, &v1alpha1.PreflightPolicyList{}).Complete(r)
}

// Reconcile counts the pools that a policy selects.
func (r *Reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	policy := &v1alpha1.PreflightPolicy{}
	if err := r.Client.Get(ctx, request.NamespacedName, policy); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	pools, err := r.SelectedPools(ctx, policy)
	if err != nil {
		return ctrl.Result{}, err
	}
	on := r.Gates.Checks || r.Gates.UpgradeGuard
	return fleet.Result(fleet.Outcome{}, r.ReportSelection(ctx, policy, on, len(pools), metav1.Condition{}))
}

func validate(_ context.Context, review admit.Review[v1alpha1.PreflightPolicy]) (admit.Decision, error) {
	if errs := review.New.Spec.Validate(); len(errs) > 0 {
		return admit.Refuse("%v", errs.ToAggregate()), nil
	}
	return admit.Decision{}, nil
}
