package gate

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// admitMachineCreate closes the race in which Cluster API acts on a scale-up before the lever is
// set. It is no lever itself: each refusal costs an infrastructure machine and a bootstrap config.
func (r *Reconciler) admitMachineCreate(ctx context.Context, review admit.Review[clusterv1.Machine]) (admit.Decision, error) {
	if !r.Core.Is(review.UserInfo.Username) {
		return admit.Decision{}, nil
	}
	set, err := r.ObserveOwner(ctx, review.New, fleet.LiveControlPlane)
	if set == nil {
		return admit.Decision{}, err
	}
	if verdict := set.Verdict(); verdict.Held() {
		return admit.Refuse("MachineSet %s is held: %s", set.Object.Name, verdict.Reasons()), nil
	}
	return admit.Decision{}, nil
}

// admitMachineDelete makes remediation wait while the replacement would be held. Cluster API has no
// lever for that, and retries. Every other delete is admitted.
func (r *Reconciler) admitMachineDelete(ctx context.Context, review admit.Review[clusterv1.Machine]) (admit.Decision, error) {
	m := review.Old
	if !r.Core.Is(review.UserInfo.Username) || !observe.Remediating(m) || observe.Deleting(m) {
		return admit.Decision{}, nil
	}
	set, err := r.ObserveOwner(ctx, m, fleet.LiveControlPlane)
	if set == nil || !set.Verdict().Held() {
		return admit.Decision{}, err
	}

	// A scale-down or a teardown picks unhealthy Machines too. Either may be newer than the cache,
	// in which case a refusal costs one retry; but to admit, the surplus must be certain.
	if set.Deleting() {
		return admit.Decision{}, nil
	}
	if hasSurplus(set) {
		if set, err = r.ObserveOwner(ctx, m, fleet.LiveSets|fleet.LiveRemediating); set == nil || hasSurplus(set) {
			return admit.Decision{}, err
		}
	}
	return admit.Refuse("remediation of Machine %s waits, because its replacement would be held: %s", m.Name, set.Verdict().Reasons()), nil
}

func hasSurplus(set *observe.Set) bool {
	size := set.Size()
	return size.Alive > size.Replicas
}
