package webhooks

import (
	"context"
	"fmt"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hold"
)

// validateScale answers an increase through the scale subresource.
func (w Handlers) validateScale(ctx context.Context, review admit.Review[autoscalingv1.Scale]) (preflight.Decision, error) {
	if review.New.Spec.Replicas <= review.Old.Spec.Replicas || !w.View.Scope.InNamespace(review.Namespace) {
		return preflight.Decision{}, nil
	}
	var pool client.Object = &clusterv1.MachineDeployment{}
	if review.Resource.Resource == "machinesets" {
		pool = &clusterv1.MachineSet{}
	}
	if err := w.View.Cache.Get(ctx, client.ObjectKey{Namespace: review.Namespace, Name: review.Name}, pool); err != nil {
		return preflight.Decision{}, client.IgnoreNotFound(fmt.Errorf("reading the pool: %w", err))
	}
	return w.View.DecideOnPool(ctx, pool, hold.JudgeScaleUp)
}
