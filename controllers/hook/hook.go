// Package hook gives lifecycle hooks their contract: it arms them, runs their Jobs, keeps their
// deadlines, and releases their steps.
//
// All progress is in annotations on the waiting object, and every decision is one locked patch. A
// run's start is written before its Job exists, and the Job's name follows from that record. Success
// is recorded by the same patch that releases the step. So a crash at any moment repeats a pass,
// and never a finished run.
package hook

import (
	"context"
	"errors"
	"time"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Reconciler runs the hooks of each cluster. With the gate off it releases them all.
type Reconciler struct {
	*fleet.Fleet
	Clock clock.PassiveClock
}

// Setup registers the reconcilers and their webhooks. A MachineHook is validated whatever the gate:
// one let in unchecked would run with our permissions as soon as the gate was turned on.
func (r *Reconciler) Setup(ctx context.Context, s admit.Server) error {
	admit.Mutate(s, "machine", r.Gates.Hooks, r.admitMachine)
	admit.Mutate(s, "machinedeployment-resume", r.Gates.Hooks, r.admitResume)
	admit.Validate(s, "machinehook", true, r.validate)
	sources, err := r.watchJobs(ctx)
	if err != nil {
		return err
	}
	return errors.Join(r.Run("hook", r.reconcile, sources...), r.setupStatus())
}

// pass is one look at one cluster.
type pass struct {
	*Reconciler
	cluster *observe.Cluster
	jobs    *jobs
	now     time.Time
	outcome *fleet.Outcome
}

func (r *Reconciler) reconcile(ctx context.Context, c *observe.Cluster, outcome *fleet.Outcome) error {
	if lagging, err := r.cacheLags(ctx, c); lagging || err != nil {
		outcome.WakeAfter(lagDelay)
		return err
	}
	jobs, err := r.listJobs(ctx, c)
	if err != nil {
		return err
	}
	p := pass{Reconciler: r, cluster: c, jobs: jobs, now: r.Clock.Now(), outcome: outcome}
	var errs []error
	for _, pool := range c.Pools {
		errs = append(errs, p.tendPool(ctx, pool))
	}
	for _, m := range c.Strays {
		errs = append(errs, p.erase(ctx, m))
	}
	return errors.Join(append(errs, p.pruneJobs(ctx))...)
}

// erase releases all our hooks on an object, and removes what we know of them.
func (p pass) erase(ctx context.Context, obj fleet.Conditioned) error {
	if observe.Frozen(obj) || !traced(obj) {
		return nil
	}
	if written, err := fleet.Patch(ctx, p.Fleet, obj, func(obj fleet.Conditioned) { Erase(obj) }); written || err != nil {
		return err
	}
	_, err := fleet.PatchStatus(ctx, p.Fleet, obj, ClearStatus)
	return err
}

// subjects returns the objects on which hooks can wait.
func subjects(c *observe.Cluster) (objects []client.Object) {
	for _, pool := range c.Pools {
		objects = append(objects, subjectsOf(pool)...)
	}
	return objects
}

func subjectsOf(pool *observe.Pool) []client.Object {
	objects := []client.Object{pool.Object}
	for _, set := range pool.Sets {
		for _, m := range set.Machines {
			objects = append(objects, m)
		}
	}
	return objects
}
