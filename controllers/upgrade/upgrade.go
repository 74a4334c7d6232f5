// Package upgrade keeps a control plane from moving so far that it strands its workers, and looks
// after the pools that are paused meanwhile.
package upgrade

import (
	"context"
	"errors"

	"k8s.io/utils/clock"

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
	on := r.Gates.UpgradeGuard
	admit.Validate(s, "controlplane", on, r.admitControlPlane)
	admit.Validate(s, "cluster", on, r.admitTopology)
	admit.Mutate(s, "machinedeployment", on, r.keepRevision)
	admit.Validate(s, "machinedeployment-pause", on, r.warnOfPause)
	return r.Run("upgrade", r.reconcile)
}

func (r *Reconciler) reconcile(ctx context.Context, c *observe.Cluster, outcome *fleet.Outcome) error {
	facts := c.Upgrade()
	errs := []error{r.reportUpgradeable(ctx, c, facts)}
	for _, pool := range c.Pools {
		if pool.Deployment != nil && !pool.Frozen() && !observe.Deleting(pool.Object) {
			errs = append(errs, r.tendPause(ctx, pool, facts, outcome))
		}
	}
	return errors.Join(errs...)
}
