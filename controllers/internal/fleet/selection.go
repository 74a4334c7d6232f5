package fleet

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Selector is one of our resources, which all select pools.
type Selector interface {
	Conditioned
	GetSelection() *v1alpha1.Selection
	GetSelectionStatus() *v1alpha1.SelectionStatus
}

// Obstacle is what keeps a resource from having its effect. The zero value is none.
type Obstacle struct{ Reason, Message string }

// Selectors keeps the status of every resource of one of our kinds.
type Selectors[S Selector] struct {
	Kind S
	// On says whether the kind's gate is on. If not, the status is cleared.
	On bool
	// Obstacle, if set, is given a resource and one of the pools that it selects, or nil.
	Obstacle func(ctx context.Context, resource S, pool client.Object) (Obstacle, error)
	// Gone, if set, is told of a resource that no longer exists.
	Gone func(client.ObjectKey)
}

// Run starts the controller.
func (s Selectors[S]) Run(f *Fleet, name string) error {
	c := &census{cache: f.Client, tallies: map[client.ObjectKey]*tally{}}
	b := ctrl.NewControllerManagedBy(f.manager).Named(name).For(s.Kind, builder.WithPredicates(Changed))
	for _, selectable := range []client.Object{&clusterv1.Cluster{}, &clusterv1.MachineDeployment{}, &clusterv1.MachineSet{}} {
		b = b.Watches(selectable, handler.EnqueueRequestsFromMapFunc(c.changed), builder.WithPredicates(predicate.Or(predicate.LabelChangedPredicate{}, adopted)))
	}
	return b.Complete(reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		resource := blank(s.Kind)
		err := f.Client.Get(ctx, request.NamespacedName, resource)
		if apierrors.IsNotFound(err) {
			if c.forget(request.NamespacedName); s.Gone != nil {
				s.Gone(request.NamespacedName)
			}
			return ctrl.Result{}, nil
		}
		if err == nil && !observe.Frozen(resource) {
			err = s.report(ctx, f, c, resource)
		}
		return result(Outcome{}, err)
	}))
}

// adopted passes a MachineSet that stops being a pool of its own, or starts.
var adopted = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return observe.ControllerName(e.ObjectOld, "MachineDeployment") != observe.ControllerName(e.ObjectNew, "MachineDeployment")
}}

func (s Selectors[S]) report(ctx context.Context, f *Fleet, c *census, resource S) error {
	if !s.On {
		_, err := PatchStatus(ctx, f, Selector(resource), ClearSelection)
		return err
	}
	pools, example, err := c.count(ctx, resource)
	if err != nil {
		return err
	}
	var obstacle Obstacle
	if errs := resource.GetSelection().Validate(); len(errs) > 0 {
		obstacle = Obstacle{v1alpha1.InvalidSelectorReason, errs[0].Error()}
	} else if s.Obstacle != nil {
		if obstacle, err = s.Obstacle(ctx, resource, example); err != nil {
			return err
		}
	}
	active := metav1.Condition{Type: v1alpha1.ActiveCondition, Status: metav1.ConditionTrue, Reason: v1alpha1.ActiveReason}
	if obstacle.Reason != "" {
		active.Status, active.Reason, active.Message = metav1.ConditionFalse, obstacle.Reason, obstacle.Message
	}
	_, err = PatchStatus(ctx, f, resource, func(resource S) {
		resource.GetSelectionStatus().SelectedPools = new(int32(pools))
		conditions.Set(resource, active)
	})
	return err
}

// ClearSelection empties the status of one of our resources.
func ClearSelection(s Selector) { *s.GetSelectionStatus() = v1alpha1.SelectionStatus{} }
