package loop

import (
	"context"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/capi-preflight/cluster-api-preflight/internal/cache"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// BatchDelay lets one pass answer many changes to Machines, or to our own conditions. A Machine has half a dozen as it comes up,
// and a pass looks at them all, so a large scale-up would otherwise cost their number squared.
const BatchDelay = 200 * time.Millisecond

// delayFor returns the time from a change to an object of that kind until the pass.
func (f Factory) delayFor(kind client.Object) time.Duration {
	switch kind.(type) {
	case *clusterv1.Machine:
		return BatchDelay
	case *clusterv1.MachineSet:
		return f.giveWay
	}
	return 0
}

// wakeOwnCluster asks for a pass over the cluster that an object belongs to.
func wakeOwnCluster(delay time.Duration) handler.Funcs {
	add := func(q queue, obj client.Object) {
		q.AddAfter(ctrl.Request{NamespacedName: observe.ClusterKey(obj)}, delay)
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { add(q, e.Object) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { add(q, e.Object) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			if cache.OnlyReportsDiffer(e.ObjectOld, e.ObjectNew) {
				addLast(q, observe.ClusterKey(e.ObjectNew), BatchDelay)
			} else {
				add(q, e.ObjectNew)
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
