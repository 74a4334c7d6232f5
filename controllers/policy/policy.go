// Package policy validates each PreflightPolicy and reports what it selects. What a policy does to a
// pool is read, with every other fact, by package observe.
package policy

import (
	"context"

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
	return fleet.Selectors[*v1alpha1.PreflightPolicy]{Kind: &v1alpha1.PreflightPolicy{}, On: r.Gates.Checks || r.Gates.UpgradeGuard}.Run(r.Fleet, "policy")
}

func validate(_ context.Context, review admit.Review[v1alpha1.PreflightPolicy]) (admit.Decision, error) {
	if errs := review.New.Spec.Validate(); len(errs) > 0 {
		return admit.Refuse("%v", errs.ToAggregate()), nil
	}
	return admit.Decision{}, nil
}
