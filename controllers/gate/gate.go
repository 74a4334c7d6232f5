// Package gate holds a MachineSet's scale-up while a check fails, and keeps the workers that could
// not be replaced meanwhile. Its webhooks decide on each write, and its reconciler between writes.
package gate

import (
	"context"
	"errors"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Reconciler sets and lifts holds, and reports them. With the gate off it removes them all.
type Reconciler struct {
	*fleet.Fleet
}

// Setup registers the reconciler and its webhooks.
func (r *Reconciler) Setup(s admit.Server) error {
	on, offline := r.Gates.Checks, r.offline()
	admit.Mutate(s, "machineset", on, r.admitMachineSet)
	admit.Validate(s, "machine-create", on, admit.WithFallback(r.admitMachineCreate, offline.admitMachineCreate))
	admit.Validate(s, "machine-delete", on, admit.WithFallback(r.admitMachineDelete, offline.admitMachineDelete))
	admit.Validate(s, "scale", on, r.admitScale)
	admit.Validate(s, "machinedeployment-edit", on, r.warnOfDeployment)
	admit.Validate(s, "machineset-edit", on, r.warnOfSet)
	return r.Run("gate", r.reconcile)
}

func (r *Reconciler) offline() *Reconciler { return &Reconciler{Fleet: r.Offline()} }

func (r *Reconciler) reconcile(ctx context.Context, c *observe.Cluster, outcome *fleet.Outcome) error {
	// Machines wait on the levers and nothing waits on the reports, so every lever goes first.
	var errs []error
	for _, pool := range c.Pools {
		poolHeld := r.Gates.Checks && pool.Target().Verdict().Held()
		for _, set := range pool.Sets {
			errs = append(errs, r.moveLever(ctx, set, poolHeld))
		}
	}
	for _, pool := range c.Pools {
		errs = append(errs, r.report(ctx, pool))
		if r.Gates.Checks && !pool.Deleting() {
			measure(pool, outcome)
		}
	}
	return errors.Join(errs...)
}

func (r *Reconciler) moveLever(ctx context.Context, set *observe.Set, poolHeld bool) error {
	if set.Frozen() || observe.Deleting(set.Object) {
		return nil
	}
	_, err := fleet.Patch(ctx, r.Fleet, set.Object, func(ms *clusterv1.MachineSet) {
		setLever(ms, r.Gates.Checks && set.Verdict().Held())
		// Cluster API skips a write that it has made before, until the MachineSet changes.
		if !poolHeld {
			delete(ms.Annotations, v1alpha1.ReplicasKeptAnnotation)
		}
	})
	return err
}
