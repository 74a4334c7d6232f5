package webhooks

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hold"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// validateMachinePool warns of a mistake, or refuses it. A topology's own edit follows its plan, and is never judged.
func (w Handlers) validateMachinePool(ctx context.Context, review admit.Review[clusterv1.MachinePool]) (preflight.Decision, error) {
	mp := review.New
	if w.Core.Is(ctx, review.UserInfo.Username) {
		return preflight.Decision{}, nil
	}
	// A move or a restore creates it as it was, in a paused Cluster.
	q := view.Query{Cluster: observe.ClusterKey(mp), Written: mp, FreshControlPlane: true, EvenIfPaused: review.Old != nil}
	return w.View.Decide(ctx, q, func(c *observe.Cluster) preflight.Decision { return hold.JudgeMachinePoolEdit(c.MachinePool(mp)) })
}
