// Package upgrade reports whether a control plane may take its next minor, and looks after
// the pools that are paused.
package upgrade

import (
	"context"
	"errors"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/events"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/loop"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/write"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/admission"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/schedule"
	"github.com/capi-preflight/cluster-api-preflight/preflight/upgrade"
)

// Reconciler keeps the Upgradeable and PoolPaused conditions. With the gate off it removes them.
type Reconciler struct {
	Writer write.Writer
	Events events.Recorder
	// EarlierStages asks the scheduler of rollouts. If that has yet to see a cluster, it brings another pass when it has.
	EarlierStages func(client.ObjectKey) (stages []preflight.EarlierStage, known bool)

	gates feature.Gates
}

// SetupWithManager starts the controller. The source wakes each cluster whose earlier stages have changed.
func (r *Reconciler) SetupWithManager(loops loop.Factory, stagesChanged source.Source) error {
	r.gates = loops.View.Options.Gates
	return loops.GivingWay().Run("upgrade", r.Reconcile, stagesChanged)
}

// Reconcile brings one cluster up to date.
func (r *Reconciler) Reconcile(ctx context.Context, c *view.Cluster, outcome *loop.Outcome) error {
	var errs []error
	known := true
	if schedule.Guards(c.Cluster) {
		c.EarlierStages, known = r.EarlierStages(c.Key)
	}
	facts := c.Upgrade()
	if known && !c.Missing && !observe.Deleting(c.Object) {
		errs = append(errs, r.reconcileCluster(ctx, c.Cluster, facts, outcome))
	}
	if !c.Missing && !observe.Deleting(c.Object) {
		errs = append(errs, r.enforce(ctx, c.Cluster))
	}
	for _, pool := range c.Pools {
		if pool.Deployment != nil && !pool.ReconcilePaused() && !observe.Deleting(pool.Object) {
			errs = append(errs, r.reconcilePool(ctx, pool, facts, outcome))
		}
	}
	return errors.Join(errs...)
}

// enforce has a cluster's upgrades wait for the manager, or ends that. A topology's steps were judged with its version, and go on.
func (r *Reconciler) enforce(ctx context.Context, c *observe.Cluster) error {
	enforced := upgrade.FailsClosed(c)
	if cp := c.ControlPlaneObject; cp != nil && !observe.Deleting(cp) {
		_, err := write.Patch(ctx, r.Writer, cp, func(cp *unstructured.Unstructured) {
			if admission.HoldsControlPlane(c) {
				owned.EnforceSpec(cp)
			} else {
				owned.SetEnforced(cp, enforced && !c.HasTopology())
			}
		})
		// A kind in another API group may be ours to read, and not to write.
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
	}
	_, err := write.Patch(ctx, r.Writer, c.Object, func(cluster *clusterv1.Cluster) {
		if admission.HoldsControlPlane(c) && cluster.Spec.Topology.IsDefined() {
			owned.EnforceSpec(cluster)
		} else {
			owned.SetEnforced(cluster, enforced)
		}
	})
	return err
}

func (r *Reconciler) reconcileCluster(ctx context.Context, c *observe.Cluster, facts preflight.Upgrade, outcome *loop.Outcome) error {
	var due []metav1.Condition
	if r.gates.UpgradeGuard {
		due = upgrade.ClusterConditions(c, facts)
		if upgradeable := due[0]; upgradeable.Status != metav1.ConditionTrue {
			outcome.Measure(metrics.ClusterNotUpgradeable.Is(1, c.Key.Namespace, c.Key.Name, upgradeable.Reason))
		}
	}
	if observe.Paused(c.Object) {
		return nil
	}
	return r.report(ctx, c.Object, due)
}

func (r *Reconciler) reconcilePool(ctx context.Context, pool *observe.Pool, facts preflight.Upgrade, outcome *loop.Outcome) error {
	var due []metav1.Condition
	change := func(md *clusterv1.MachineDeployment) { owned.Erase(md, feature.UpgradeGuard) }
	if r.gates.UpgradeGuard {
		due = upgrade.InPlaceConditions(pool, r.gates)
	}
	if r.gates.UpgradeGuard && pool.Paused() {
		pause := upgrade.PauseOf(pool, pool.Cluster.Now)
		due = append(due, pause.Condition(facts))
		if !pool.Audited {
			change = pause.Record
		}
		outcome.Measure(metrics.PauseAge.Since(pause.Since, metrics.PoolLabels(pool, strconv.FormatBool(pause.Left <= 0))...))
		if pause.Left > 0 {
			outcome.WakeAfter(pause.Left)
		}
	}
	// That write brings another pass, which reports what was stored.
	if written, err := write.Patch(ctx, r.Writer, pool.Deployment, change); written || err != nil {
		return err
	}
	return r.report(ctx, pool.Deployment, due)
}

func (r *Reconciler) report(ctx context.Context, obj write.Conditioned, due []metav1.Condition) error {
	before, err := write.PatchStatus(ctx, r.Writer, obj, func(obj write.Conditioned) {
		write.SetConditions(obj, due, owned.ConditionTypes(feature.UpgradeGuard)...)
	})
	if before != nil {
		r.Events.Record(ctx, before, upgrade.Events(before.GetConditions(), due)...)
	}
	return err
}
