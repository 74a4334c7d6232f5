// Package loop builds the controllers whose unit of work is a cluster.
package loop

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/cache"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/provider"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
)

const (
	workers = 10
	// conflictDelay gives the cache time to catch up with the write that beat ours.
	conflictDelay = 20 * time.Millisecond
	// maxBackoff bounds how long a hold can outlast its cause after a run of failures.
	maxBackoff = 10 * time.Second
	// unwatchedDelay is the only polling there is. See observe.Cluster.Unwatched.
	unwatchedDelay = time.Minute
)

// Outcome is what a pass leaves behind besides its writes.
type Outcome struct {
	// RequeueAfter is the time to the next deadline, if there is one.
	RequeueAfter time.Duration

	samples []metrics.Sample
}

// Measure adds to the series that describe the cluster until the next pass.
func (o *Outcome) Measure(s metrics.Sample) { o.samples = append(o.samples, s) }

// Publish makes the series known, in place of those from the controller's last pass over the same object.
func (o *Outcome) Publish(controller string, key client.ObjectKey) {
	metrics.Publish(controller, key, o.samples)
}

// WakeAfter asks for another pass after d at the latest.
func (o *Outcome) WakeAfter(d time.Duration) {
	d = max(d, time.Millisecond)
	if o.RequeueAfter == 0 || d < o.RequeueAfter {
		o.RequeueAfter = d
	}
}

// A Pass brings one cluster up to date. The cluster is the unit of work because the pools of one
// depend on each other and on its control plane, and on nothing of any other cluster.
type Pass func(context.Context, *view.Cluster, *Outcome) error

// Factory builds controllers.
type Factory struct {
	Manager   ctrl.Manager
	View      *view.Reader
	Providers *provider.Watches

	giveWay time.Duration
	// ignoresReports is set for a controller that reads none of our conditions.
	ignoresReports bool
}

// GivingWay returns a factory for controllers that no Machine waits on. When a control plane ends a hold, they let the hold be lifted and
// the first Machine be created before they answer the change to the control plane or to the MachineSet.
func (f Factory) GivingWay() Factory {
	f.giveWay = BatchDelay
	return f
}

// Run starts a controller that makes a pass whenever something that the view reads has changed, or one
// of the extra sources says so.
func (f Factory) Run(name string, pass Pass, extra ...source.Source) error {
	b := f.watch(name)
	for _, s := range extra {
		b = b.WatchesRawSource(s)
	}

	return b.Complete(reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		ctx = ctrl.LoggerInto(ctx, ctrl.LoggerFrom(ctx).WithValues("Cluster", klog.KRef(request.Namespace, request.Name)))
		c, err := f.View.Read(ctx, request.NamespacedName)
		if err != nil {
			return ctrl.Result{}, err
		}
		var outcome Outcome
		if c != nil {
			err = pass(ctx, c, &outcome)
			if until := c.Until(); !until.IsZero() {
				outcome.WakeAfter(until.Sub(c.Now))
			}
			if c.Unwatched {
				outcome.WakeAfter(unwatchedDelay)
			}
		}
		outcome.Publish(name, request.NamespacedName)
		return Result(outcome, err)
	}))
}

// OnChange has a function told of each cluster for which Run would make a pass, or whose ClusterClass has changed. A change of
// our own conditions alone is not told.
func (f Factory) OnChange(name string, tell func(cluster client.ObjectKey)) error {
	f.ignoresReports = true
	ofClass := handler.EnqueueRequestsFromMapFunc(f.clustersOfClass)
	return f.watch(name).Watches(&clusterv1.ClusterClass{}, ofClass, builder.WithPredicates(sinceStart, cache.Changed)).Complete(reconcile.Func(func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
		tell(request.NamespacedName)
		return ctrl.Result{}, nil
	}))
}

// Result turns the end of a pass into a controller's result. Losing a race to another writer is
// not a fault: the pass is made again, on the newer object.
func Result(outcome Outcome, err error) (ctrl.Result, error) {
	if err == nil {
		return ctrl.Result{RequeueAfter: outcome.RequeueAfter}, nil
	}
	if onlyConflicts(err) {
		return ctrl.Result{RequeueAfter: conflictDelay}, nil
	}
	return ctrl.Result{}, err
}

func onlyConflicts(err error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return utilerrors.FilterOut(utilerrors.NewAggregate(joined.Unwrap()), onlyConflicts) == nil
	}
	return apierrors.IsConflict(err)
}
