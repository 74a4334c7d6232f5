package webhooks

import (
	"context"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout"
)

// mutateRun names the author of each new decision, and refuses any other edit of a run's record.
func (w Handlers) mutateRun(_ context.Context, review admit.Review[v1alpha1.RolloutRun]) (preflight.Decision, error) {
	if review.UserInfo.Username == w.Self {
		return preflight.Decision{}, nil
	}
	return rollout.JudgeRun(review.Old, review.New, review.UserInfo.Username, w.View.Clock.Now()), nil
}
