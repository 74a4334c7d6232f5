// Package selection keeps the status of our own resources, which all select pools.
package selection

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/cache"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/loop"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/provider"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/write"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Resource is one of our resources.
type Resource interface {
	write.Conditioned
	GetSelection() *v1alpha1.Selection
	GetSelectionStatus() *v1alpha1.SelectionStatus
}

// Selected is what a resource selects.
type Selected struct {
	Pools int
	// Example is one of the pools, or nil.
	Example client.Object
	// Flagged is all that the reconciler's Flag has returned, sorted.
	Flagged []string
}

// Report is what a kind has to say of one resource.
type Report struct {
	// Reason and Message say what keeps it from having its effect. They are empty if nothing does.
	Reason, Message string
	Conditions      []metav1.Condition
	RecheckAfter    time.Duration
}

// Reconciler keeps the status of every resource of one kind. The functions are optional.
type Reconciler[R Resource] struct {
	// Kind is an empty object.
	Kind R
	// On says whether the kind's gate is on. If not, only the conditions from Always are kept.
	On     bool
	View   *view.Reader
	Writer write.Writer

	Describe func(context.Context, R, Selected) (Report, error)
	Always   func(R) []metav1.Condition
	// Flag returns the names of pools of one cluster that deserve a mention. Providers' objects may bear on it.
	Flag func(context.Context, R, client.ObjectKey) ([]string, error)
	// Related returns the other resources of the kind whose status a change to one bears on.
	Related handler.MapFunc
	// Gone is told of a resource that no longer exists.
	Gone func(client.ObjectKey)

	counter *counter
}

// SetupWithManager starts the controller.
func (r *Reconciler[R]) SetupWithManager(mgr ctrl.Manager, name string, providers *provider.Watches) error {
	r.counter = &counter{view: r.View, counts: map[client.ObjectKey]*poolCount{}}
	b := ctrl.NewControllerManagedBy(mgr).Named(name).For(r.Kind, builder.WithPredicates(cache.Changed))
	wake := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, obj client.Object) []ctrl.Request {
		if cluster, isCluster := obj.(*clusterv1.Cluster); isCluster {
			return r.counter.changed(cluster)
		}
		return r.counter.changedIn(ctx, observe.ClusterKey(obj))
	})
	for _, selectable := range []client.Object{&clusterv1.Cluster{}, &clusterv1.MachineDeployment{}, &clusterv1.MachineSet{}} {
		b = b.Watches(selectable, wake, builder.WithPredicates(predicate.Or(predicate.LabelChangedPredicate{}, regrouped)))
	}
	b = b.Watches(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, namespace client.Object) (requests []ctrl.Request) {
		for _, cluster := range r.View.Clusters(ctx, namespace.GetName(), labels.Everything()) {
			requests = append(requests, r.counter.changedIn(ctx, cluster)...)
		}
		return requests
	}), builder.WithPredicates(predicate.LabelChangedPredicate{}))
	if r.Related != nil {
		b = b.Watches(r.Kind, handler.EnqueueRequestsFromMapFunc(r.Related), builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	}
	if r.Flag != nil {
		b = b.WatchesRawSource(source.Func(func(ctx context.Context, q workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
			providers.ListenToTemplates(func(cluster client.ObjectKey) {
				for _, request := range r.counter.changedIn(ctx, cluster) {
					q.Add(request)
				}
			})
			return nil
		}))
	}
	return b.Complete(r)
}

// regrouped passes a MachineSet that stops being a pool of its own or starts, a pool that gets another
// bootstrap template, and a Cluster whose pause ends.
var regrouped = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	if old, isCluster := e.ObjectOld.(*clusterv1.Cluster); isCluster {
		return !ptr.Equal(old.Spec.Paused, e.ObjectNew.(*clusterv1.Cluster).Spec.Paused)
	}
	return observe.OwnerName(e.ObjectOld) != observe.OwnerName(e.ObjectNew) || !slices.Equal(observe.ProviderRefs(e.ObjectOld), observe.ProviderRefs(e.ObjectNew))
}}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler[R]) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	resource := r.Kind.DeepCopyObject().(R)
	err := r.View.Cache.Get(ctx, request.NamespacedName, resource)
	if apierrors.IsNotFound(err) {
		r.counter.forget(request.NamespacedName)
		if r.Gone != nil {
			r.Gone(request.NamespacedName)
		}
		return ctrl.Result{}, nil
	}
	if err != nil || observe.Paused(resource) {
		return ctrl.Result{}, err
	}

	var (
		report Report
		pools  *int32
	)
	if r.On {
		if report, pools, err = r.report(ctx, resource); err != nil {
			return ctrl.Result{}, err
		}
	}
	if r.Always != nil {
		report.Conditions = append(report.Conditions, r.Always(resource)...)
	}
	_, err = write.PatchStatus(ctx, r.Writer, resource, func(resource R) {
		resource.GetSelectionStatus().SelectedPools = pools
		write.SetConditions(resource, report.Conditions, v1alpha1.ActiveCondition, v1alpha1.AuthorCheckedCondition, v1alpha1.NodesRegisterTaintedCondition)
	})
	return loop.Result(loop.Outcome{RequeueAfter: report.RecheckAfter}, err)
}

// report returns a report whose conditions include Active, and the number of pools.
func (r *Reconciler[R]) report(ctx context.Context, resource R) (report Report, pools *int32, err error) {
	selected, err := r.counter.count(ctx, resource, func(cluster client.ObjectKey) ([]string, error) {
		if r.Flag == nil {
			return nil, nil
		}
		return r.Flag(ctx, resource, cluster)
	})
	if err != nil {
		return report, nil, err
	}
	if errs := r.validate(resource); len(errs) > 0 {
		report.Reason, report.Message = v1alpha1.InvalidSelectorReason, errs[0].Error()
	} else if r.Describe != nil {
		if report, err = r.Describe(ctx, resource, selected); err != nil {
			return report, nil, err
		}
	}
	active := metav1.Condition{Type: v1alpha1.ActiveCondition, Status: metav1.ConditionTrue, Reason: v1alpha1.ActiveReason}
	if report.Reason != "" {
		active.Status, active.Reason, active.Message = metav1.ConditionFalse, report.Reason, report.Message
	}
	report.Conditions = append(report.Conditions, active)
	return report, new(int32(selected.Pools)), nil
}

func (r *Reconciler[R]) validate(resource R) field.ErrorList {
	return append(resource.GetSelection().Validate(), resource.GetSelection().ValidateScope(resource.GetNamespace(), r.View.Options.FleetNamespace)...)
}
