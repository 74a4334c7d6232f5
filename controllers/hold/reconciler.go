// Package hold applies the rules of preflight/hold between writes: it sets and lifts holds, reports them, has Cluster API ask
// again for replicas that it would now get, and grows and heals the pools that wait.
package hold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/events"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/loop"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/write"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hold"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
)

// Reconciler sets and lifts holds, and reports them. With the gate off it removes them all.
type Reconciler struct {
	Writer write.Writer
	Events events.Recorder

	on bool
	// justReleased holds the key of each cluster in which a hold was lifted a moment ago.
	justReleased *utilcache.Expiring
}

// SetupWithManager starts the controller.
func (r *Reconciler) SetupWithManager(loops loop.Factory) error {
	r.on, r.justReleased = loops.View.Options.Gates.Holds, utilcache.NewExpiring()
	return loops.Run("hold", r.Reconcile)
}

// Reconcile brings one cluster up to date.
func (r *Reconciler) Reconcile(ctx context.Context, c *view.Cluster, outcome *loop.Outcome) error {
	// Machines wait on the holds and nothing waits on the reports, so every MachineSet is updated first.
	if err := c.Refresh(ctx, hold.MustBeFreshForPass); err != nil || c.Paused() {
		return err
	}
	var errs []error
	for _, pool := range c.Pools {
		for _, set := range writable(pool) {
			errs = append(errs, r.updateSet(ctx, set))
		}
		errs = append(errs, r.remediate(ctx, pool))
		if at := hold.RecheckAt(pool); !at.IsZero() {
			outcome.WakeAfter(at.Sub(c.Now))
		}
	}
	// Each report wakes Cluster API's controllers too, so after a release the reports wait for the first Machine to be created.
	_, justReleased := r.justReleased.Get(c.Key)
	if justReleased {
		outcome.WakeAfter(loop.BatchDelay)
	}
	for _, pool := range c.Pools {
		report := hold.OfPool(pool)
		if md := pool.Deployment; md != nil && !pool.ReconcilePaused() && !observe.Deleting(md) {
			_, err := write.Patch(ctx, r.Writer, md, func(md *clusterv1.MachineDeployment) {
				owned.SetEnforced(md, hold.FailsClosed(pool))
				hold.KeepRevision(pool, md)
				hold.NoteSuccessor(pool, md)
			})
			errs = append(errs, err)
		}
		if !justReleased {
			errs = append(errs, r.reportPool(ctx, pool, report))
		}
		if r.on && !pool.Deleting() {
			measure(pool, report, outcome)
		}
		if report.CannotHeal != nil {
			outcome.Measure(metrics.PoolCannotHeal.Is(1, metrics.PoolLabels(pool, report.CannotHeal.Reason)...))
		}
	}
	for _, mp := range c.MachinePools {
		if !observe.Paused(mp) && !observe.Deleting(mp) {
			errs = append(errs, r.reportMachinePool(ctx, c.MachinePool(mp), outcome))
		}
	}
	return errors.Join(errs...)
}

func (r *Reconciler) reportPool(ctx context.Context, pool *observe.Pool, report hold.Report) error {
	var errs []error
	for _, set := range writable(pool) {
		if report := hold.OfSet(set); !report.Unremarkable || !r.on {
			errs = append(errs, r.report(ctx, set.Object, report, len(set.Machines)))
		}
	}
	if md := pool.Deployment; md != nil && !pool.ReconcilePaused() && !observe.Deleting(md) {
		errs = append(errs, r.report(ctx, md, report, 0))
	}
	return errors.Join(errs...)
}

func (r *Reconciler) reportMachinePool(ctx context.Context, pool observe.MachinePool, outcome *loop.Outcome) error {
	var due []metav1.Condition
	if verdict, key := pool.Verdict(), pool.Cluster.Key; r.on {
		due = append(due, hold.MachinePoolCondition(verdict))
		for _, result := range verdict.Blocking(preflight.Create) {
			outcome.Measure(metrics.PoolHeld.Is(1, key.Namespace, key.Name, "MachinePool", pool.Object.Name, string(result.Check), strconv.FormatBool(result.Lasting)))
		}
	}
	_, err := write.PatchStatus(ctx, r.Writer, pool.Object, func(mp *clusterv1.MachinePool) {
		write.SetConditions(mp, due, owned.ConditionTypes(feature.MachineSetPreflightChecks)...)
	})
	return err
}

// writable leaves out a paused MachineSet too. The write that ends its pause passes our webhook.
func writable(pool *observe.Pool) []*observe.Set {
	return slices.DeleteFunc(slices.Clone(pool.Sets), func(set *observe.Set) bool { return set.ReconcilePaused() || observe.Deleting(set.Object) })
}

func (r *Reconciler) updateSet(ctx context.Context, set *observe.Set) error {
	written, err := write.Patch(ctx, r.Writer, set.Object, func(ms *clusterv1.MachineSet) { hold.Update(set, ms) })
	released := written && owned.Held(set.Object) && !hold.Enforced(set).Held()
	if released && set.Size().Alive < set.Size().Replicas {
		r.justReleased.Set(set.Pool.Cluster.Key, nil, loop.BatchDelay)
	}
	return err
}

// remediate deletes the sick Machines of a pool that waits, unless they have changed since that was decided.
func (r *Reconciler) remediate(ctx context.Context, pool *observe.Pool) error {
	for _, m := range hold.ToRemediate(pool) {
		if err := r.Writer.Client.Delete(ctx, m.DeepCopy(), client.Preconditions{UID: &m.UID, ResourceVersion: &m.ResourceVersion}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting the unhealthy Machine %s: %w", klog.KObj(m), err)
		}
		r.Events.Record(ctx, pool.Object, preflight.Event{
			Reason: v1alpha1.RemediatedEvent, Message: "Deleted the unhealthy Machine " + m.Name + ", as Cluster API remediates no old MachineSet",
		})
	}
	return nil
}

func (r *Reconciler) report(ctx context.Context, obj write.Conditioned, report hold.Report, machines int) error {
	var due []metav1.Condition
	if report.CannotHeal != nil {
		due = append(due, *report.CannotHeal)
	}
	if r.on {
		due = append(report.Conditions(), due...)
	} else {
		report = hold.Report{}
	}
	before, err := write.PatchStatus(ctx, r.Writer, obj, func(obj write.Conditioned) {
		write.SetConditions(obj, due, append(owned.ConditionTypes(feature.MachineSetPreflightChecks), v1alpha1.CannotHealCondition)...)
		if ms, ok := obj.(*clusterv1.MachineSet); ok {
			report.Mirror(ms, machines)
		}
	})
	if before != nil {
		r.Events.Record(ctx, before, report.Events(before.GetConditions())...)
	}
	return err
}

func measure(pool *observe.Pool, report hold.Report, outcome *loop.Outcome) {
	blocking := report.Verdict.Blocking(preflight.Create)
	gauge := metrics.PoolHeld
	if pool.Audited {
		gauge = metrics.PoolWouldBeHeld
	}
	for _, r := range blocking {
		outcome.Measure(gauge.Is(1, metrics.PoolLabels(pool, string(r.Check), strconv.FormatBool(r.Lasting))...))
	}
	if pool.Audited {
		return
	}
	// The condition's time outlives a restart. If it has yet to be written, that write brings us back.
	passed := conditions.Get(pool.Object.(conditions.Getter), v1alpha1.PreflightChecksPassedCondition)
	if len(blocking) > 0 && passed != nil && passed.Status == metav1.ConditionFalse {
		outcome.Measure(metrics.HoldAge.Since(passed.LastTransitionTime.Time, metrics.PoolLabels(pool, strconv.FormatBool(report.Missing))...))
	}
	if n := len(report.AwaitingRemediation); n > 0 {
		outcome.Measure(metrics.RemediationsWaiting.Is(n, metrics.PoolLabels(pool)...))
	}
}
