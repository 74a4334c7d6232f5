package gate

import (
	"context"
	"fmt"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

func (r *Reconciler) warnOfDeployment(ctx context.Context, review admit.Review[clusterv1.MachineDeployment]) (admit.Decision, error) {
	return r.warnOfEdit(ctx, review.New)
}

func (r *Reconciler) warnOfSet(ctx context.Context, review admit.Review[clusterv1.MachineSet]) (admit.Decision, error) {
	return r.warnOfEdit(ctx, review.New)
}

// warnOfEdit shows a mistake to whoever creates a pool, or changes its version or its skip
// annotation. It never refuses, since people apply the control plane and the workers together.
func (r *Reconciler) warnOfEdit(ctx context.Context, obj client.Object) (admit.Decision, error) {
	c, err := r.Observe(ctx, observe.ClusterKey(obj), fleet.Cached, obj)
	if c == nil {
		return admit.Decision{}, err
	}
	pool := c.Pool(observe.RefTo(obj))
	if pool == nil || pool.Frozen() {
		return admit.Decision{}, nil
	}

	facts := pool.Staged().Facts()
	if value := obj.GetAnnotations()[clusterv1.MachineSetSkipPreflightChecksAnnotation]; value != "" {
		facts.Skip = preflight.ParseSkip(pool.Ref(), value)
	}
	// The question is what happens when this version is rolled out, not what a pause keeps from it.
	facts.Pool.Paused = false
	verdict := preflight.Evaluate(facts)

	decision := admit.Decision{Warnings: verdict.Notes}
	for _, check := range []v1alpha1.Check{v1alpha1.KubernetesVersionSkew, v1alpha1.KubeadmVersionSkew} {
		if result := verdict.Result(check); result.Status == preflight.Fail {
			decision.Warnings = append(decision.Warnings, fmt.Sprintf("%s fails %s", pool.Ref(), result))
		}
	}
	return decision, nil
}
