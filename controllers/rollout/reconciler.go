package rollout

import (
	"context"
	"errors"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/loop"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/write"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout"
)

// Reconciler reports what each pool waits for, and keeps a topology from stranding those that wait. From a pool that is not governed, as none is with the gate off, it removes all that
// the scheduler has left.
type Reconciler struct {
	Writer    write.Writer
	Scheduler *Scheduler
}

// SetupWithManager starts the controller, the scheduler, and the controller that keeps the status of each policy.
func (r *Reconciler) SetupWithManager(loops loop.Factory) error {
	gates := loops.View.Options.Gates
	if gates.Rollouts {
		if err := r.Scheduler.SetupWithManager(loops); err != nil {
			return err
		}
	}
	policies := &StatusReconciler{Gates: gates, Cache: loops.View.Cache, Writer: r.Writer, Scheduler: r.Scheduler}
	return errors.Join(loops.Run("rollout", r.Reconcile, r.Scheduler.Clusters.Source(0)), policies.SetupWithManager(loops.Manager))
}

// Reconcile brings one cluster up to date.
func (r *Reconciler) Reconcile(ctx context.Context, c *view.Cluster, outcome *loop.Outcome) error {
	_, err := write.Patch(ctx, r.Writer, c.Object, func(cluster *clusterv1.Cluster) {
		owned.RaiseConcurrency(cluster, rollout.RaisesConcurrency(c.Cluster))
	})
	errs := []error{err}
	decisions := r.Scheduler.plan().Members[c.Key]
	for _, pool := range c.Pools {
		errs = append(errs, r.eraseCopies(ctx, pool))
		if pool.Deployment != nil && !pool.ReconcilePaused() && !observe.Deleting(pool.Object) {
			errs = append(errs, r.reconcilePool(ctx, pool, decisions, outcome))
		}
	}
	return errors.Join(errs...)
}

// eraseCopies removes the records that a MachineDeployment has copied onto its MachineSets. Until it is clean, it would copy them back.
func (r *Reconciler) eraseCopies(ctx context.Context, pool *observe.Pool) error {
	if pool.Governed() && !pool.Audited || pool.Deployment != nil && len(owned.Found(pool.Deployment, feature.RolloutControl)) > 0 {
		return nil
	}
	var errs []error
	for _, set := range pool.Sets {
		if !set.ReconcilePaused() && !observe.Deleting(set.Object) && len(owned.Found(set.Object, feature.RolloutControl)) > 0 {
			_, err := write.Patch(ctx, r.Writer, set.Object, func(ms *clusterv1.MachineSet) { owned.Erase(ms, feature.RolloutControl) })
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (r *Reconciler) reconcilePool(ctx context.Context, pool *observe.Pool, decisions []rollout.Decision, outcome *loop.Outcome) error {
	md := pool.Deployment
	var due []metav1.Condition
	if written, err := write.Patch(ctx, r.Writer, md, func(md *clusterv1.MachineDeployment) {
		// With the gate on, the scheduler removes the record.
		if rollout.FollowTopology(pool, md); !pool.Governed() && !pool.Recorded() {
			owned.Erase(md, feature.RolloutControl)
		}
	}); written || err != nil {
		return err
	}
	if pool.Governed() {
		i := slices.IndexFunc(decisions, func(d rollout.Decision) bool { return d.Member.UID == md.UID && d.Member.Generation == md.Generation })
		// The scheduler has yet to see this edit, and wakes us when it has.
		if i < 0 {
			return nil
		}
		due = append(due, decisions[i].Condition)
		measure(pool, decisions[i], outcome)
	}
	_, err := write.PatchStatus(ctx, r.Writer, md, func(md *clusterv1.MachineDeployment) {
		write.SetConditions(md, due, owned.ConditionTypes(feature.RolloutControl)...)
	})
	return err
}

func measure(pool *observe.Pool, d rollout.Decision, outcome *loop.Outcome) {
	if d.Condition.Reason == v1alpha1.UpToDateReason {
		return
	}
	outcome.Measure(metrics.RolloutState.Is(1, metrics.PoolLabels(pool, d.Condition.Reason)...))
	if n := len(d.Record.Failures); n > 0 {
		outcome.Measure(metrics.RolloutFailures.Is(n, metrics.PoolLabels(pool, strconv.FormatBool(d.Record.Halted))...))
	}
	// The condition's time outlives a restart. If it has yet to be written, that write brings us back.
	if c := conditions.Get(pool.Deployment, v1alpha1.RolloutAdmittedCondition); c != nil && c.Status == metav1.ConditionFalse && !pool.Audited {
		outcome.Measure(metrics.RolloutWait.Since(c.LastTransitionTime.Time, metrics.PoolLabels(pool, c.Reason)...))
	}
}
