package hook

import (
	"context"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
)

// admitMachine arms a Machine as Cluster API creates it.
func (r *Reconciler) admitMachine(ctx context.Context, review admit.Review[clusterv1.Machine]) error {
	m := review.New
	if !r.Core.Is(review.UserInfo.Username) {
		return nil
	}
	if review.Old != nil {
		// Cluster API resets a deleting Machine's taints to its template's.
		if open(m).waitsAt(v1alpha1.PreSchedule) && slices.Contains(review.Old.Spec.Taints, taint) && !slices.Contains(m.Spec.Taints, taint) {
			m.Spec.Taints = append(m.Spec.Taints, taint)
		}
		return nil
	}
	set, err := r.ObserveOwner(ctx, m, fleet.Cached)
	if err != nil {
		// The first error is the one to report, should the cache not have the MachineSet either.
		set, _ = r.Offline().ObserveOwner(ctx, m, fleet.Cached)
	}
	if set == nil || set.Deleting() {
		return err
	}
	return r.armNew(ctx, m, set)
}
