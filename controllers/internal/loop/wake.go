package loop

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/cache"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

const (
	// BatchDelay lets one pass answer many changes to Machines, or to our own conditions.
	BatchDelay = 200 * time.Millisecond
	// delayPerMachine lengthens that for a large cluster. A Machine has half a dozen changes as it comes up, and a pass looks at them all,
	// so a scale-up would otherwise cost their number squared.
	delayPerMachine = 2 * time.Millisecond
)

type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// watch begins a controller that is woken by all that the view reads.
func (f Factory) watch(name string) *builder.Builder {
	b := ctrl.NewControllerManagedBy(f.Manager).Named(name).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](5*time.Millisecond, maxBackoff),
		}).
		WatchesRawSource(source.Func(func(_ context.Context, q queue) error {
			f.Providers.Listen(func(key client.ObjectKey, initial bool) {
				if initial {
					addLast(q, key, 0)
				} else {
					q.AddAfter(ctrl.Request{NamespacedName: key}, f.giveWay)
				}
			})
			return nil
		}))
	for _, kind := range append(cache.Members(), &clusterv1.Cluster{}, &v1alpha1.ClusterRollout{}) {
		b = b.Watches(kind, f.wakeOwnCluster(), builder.WithPredicates(cache.Changed))
	}
	for _, kind := range cache.Resources() {
		b = b.Watches(kind, handler.EnqueueRequestsFromMapFunc(f.selectedClusters), builder.WithPredicates(sinceStart, predicate.GenerationChangedPredicate{}))
	}
	b = b.Watches(&v1alpha1.PreflightOverride{}, handler.EnqueueRequestsFromMapFunc(OwnCluster), builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	return b.Watches(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(f.clustersIn), builder.WithPredicates(sinceStart, predicate.LabelChangedPredicate{}))
}

// sinceStart drops what was there at the start, when every cluster gets a pass anyway.
var sinceStart = predicate.Funcs{CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList }}

// wakeOwnCluster asks for a pass over the cluster that an object belongs to. It serves one watch, whose events come one at a time.
func (f Factory) wakeOwnCluster() handler.Funcs {
	machines := map[client.ObjectKey]int{}
	add := func(q queue, obj client.Object, more int) {
		key, delay := observe.ClusterKey(obj), time.Duration(0)
		switch obj.(type) {
		case *clusterv1.Machine:
			machines[key] += more
			delay = max(BatchDelay, time.Duration(machines[key])*delayPerMachine)
			if machines[key] == 0 {
				delete(machines, key)
			}
		case *clusterv1.MachineSet:
			delay = f.giveWay
		}
		q.AddAfter(ctrl.Request{NamespacedName: key}, delay)
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { add(q, e.Object, 1) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { add(q, e.Object, -1) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			if !cache.OnlyReportsDiffer(e.ObjectOld, e.ObjectNew) {
				add(q, e.ObjectNew, 0)
			} else if !f.ignoresReports {
				addLast(q, observe.ClusterKey(e.ObjectNew), BatchDelay)
			}
		},
	}
}

// addLast ranks a pass with those that controller-runtime asks for at the start, so that a new hold does not wait for a first install.
func addLast(q queue, cluster client.ObjectKey, delay time.Duration) {
	request := ctrl.Request{NamespacedName: cluster}
	if ranked, ok := q.(priorityqueue.PriorityQueue[ctrl.Request]); ok {
		ranked.AddWithOpts(priorityqueue.AddOpts{Priority: new(handler.LowPriority), After: delay}, request)
	} else {
		q.AddAfter(request, delay)
	}
}

// OwnCluster maps an object to the cluster that it belongs to.
func OwnCluster(_ context.Context, obj client.Object) []ctrl.Request {
	return []ctrl.Request{{NamespacedName: observe.ClusterKey(obj)}}
}

func (f Factory) selectedClusters(ctx context.Context, obj client.Object) []ctrl.Request {
	return requestsFor(f.View.SelectedClusters(ctx, obj.(view.Selector)))
}

func (f Factory) clustersIn(ctx context.Context, namespace client.Object) []ctrl.Request {
	return requestsFor(f.View.Clusters(ctx, namespace.GetName(), labels.Everything()))
}

func (f Factory) clustersOfClass(ctx context.Context, class client.Object) (requests []ctrl.Request) {
	var clusters clusterv1.ClusterList
	if err := f.View.Cache.List(ctx, &clusters, client.MatchingFields{cache.ClassField: client.ObjectKeyFromObject(class).String()}, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Could not list Clusters", "ClusterClass", klog.KObj(class))
	}
	for i := range clusters.Items {
		requests = append(requests, OwnCluster(ctx, &clusters.Items[i])...)
	}
	return requests
}

func requestsFor(keys []client.ObjectKey) []ctrl.Request {
	requests := make([]ctrl.Request, len(keys))
	for i, key := range keys {
		requests[i].NamespacedName = key
	}
	return requests
}
