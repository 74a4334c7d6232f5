package webhooks

import (
	"context"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// validatePreflightPolicy stands in for validation that a CRD cannot afford, so it is on whatever the gates.
func (w Handlers) validatePreflightPolicy(_ context.Context, review admit.Review[v1alpha1.PreflightPolicy]) (preflight.Decision, error) {
	if errs := append(preflight.ValidatePolicy(&review.New.Spec), review.New.Spec.ValidateScope(review.Namespace, w.View.Options.FleetNamespace)...); len(errs) > 0 {
		return preflight.Refuse("%v", errs.ToAggregate()), nil
	}
	return preflight.Decision{}, nil
}
