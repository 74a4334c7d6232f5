// Package upgrade keeps a control plane from moving so far that it strands its workers, and looks
// after the pools that are paused meanwhile.
package upgrade

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Reconciler keeps the Upgradeable and PoolPaused conditions. With the gate off it removes them.
type Reconciler struct {
	*fleet.Fleet
	Clock clock.PassiveClock
}

// Setup registers the reconciler and its webhooks.
func (r *Reconciler) Setup(s admit.Server) error {
	on, offline := r.Gates.UpgradeGuard, &Reconciler{Fleet: r.Offline(), Clock: r.Clock}
	admit.Validate(s, "controlplane", on, admit.WithFallback(r.admitControlPlane, offline.admitControlPlane))
	admit.Validate(s, "cluster", on, admit.WithFallback(r.admitTopology, offline.admitTopology))
	admit.Mutate(s, "machinedeployment", on, r.keepRevision)
	admit.Validate(s, "machinedeployment-pause", on, r.warnOfPause)
	return r.Run("upgrade", r.reconcile)
}

func (r *Reconciler) reconcile(ctx context.Context, c *observe.Cluster, outcome *fleet.Outcome) error {
	facts := c.Upgrade()
	errs := []error{r.reportUpgradeable(ctx, c, facts, outcome)}
	for _, pool := range c.Pools {
		if pool.Deployment != nil && !pool.Frozen() && !observe.Deleting(pool.Object) {
			errs = append(errs, r.tendPause(ctx, pool, facts, outcome))
		}
	}
	return errors.Join(errs...)
}

// Erase removes the guard's annotation from an object.
func Erase(obj metav1.Object) { delete(obj.GetAnnotations(), v1alpha1.PausedSinceAnnotation) }

// ClearStatus removes the guard's conditions.
func ClearStatus(obj conditions.Setter) {
	fleet.SetConditions(obj, nil, v1alpha1.UpgradeableCondition, v1alpha1.PoolPausedCondition, v1alpha1.InPlaceUpdateGuardedCondition)
}
