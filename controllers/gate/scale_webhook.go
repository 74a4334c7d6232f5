package gate

import (
	"context"
	"fmt"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// admitScale tells cluster-autoscaler what it cannot read from conditions. An accepted increase
// that brings no Node stalls it for 15 minutes. A refused one sends it to another pool at once, but
// makes it shun this one for up to 30, which is too dear for a hold that will pass.
func (r *Reconciler) admitScale(ctx context.Context, review admit.Review[autoscalingv1.Scale]) (admit.Decision, error) {
	if review.New.Spec.Replicas <= review.Old.Spec.Replicas || !r.InNamespace(review.Namespace) {
		return admit.Decision{}, nil
	}
	var obj client.Object = &clusterv1.MachineDeployment{}
	if review.Resource.Resource == "machinesets" {
		obj = &clusterv1.MachineSet{}
	}
	if err := r.Client.Get(ctx, client.ObjectKey{Namespace: review.Namespace, Name: review.Name}, obj); err != nil {
		return admit.Decision{}, client.IgnoreNotFound(fmt.Errorf("reading the pool: %w", err))
	}
	c, err := r.Observe(ctx, observe.ClusterKey(obj), fleet.Cached)
	if c == nil {
		return admit.Decision{}, err
	}
	pool := c.Pool(observe.RefTo(obj))
	if pool == nil || pool.Frozen() {
		return admit.Decision{}, nil
	}

	switch verdict := pool.Target().Verdict(); {
	case verdict.Lasting() && pool.Autoscaled():
		return admit.Refuse("%s cannot grow until someone acts: %s", pool.Ref(), verdict.Reasons()), nil
	case verdict.Held():
		return admit.Warn("%s is held, so its new Machines will wait: %s", pool.Ref(), verdict.Reasons()), nil
	}
	return admit.Decision{}, nil
}
