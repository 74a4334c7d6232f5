package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Selector is one of our resources, which all select pools.
type Selector interface {
	Conditioned
	GetSelection() *v1alpha1.Selection
	GetSelectionStatus() *v1alpha1.SelectionStatus
}

// SelectorController returns a controller for one of our kinds, which wakes when a selection may
// have changed.
func (f *Fleet) SelectorController(name string, kind Selector, list client.ObjectList) *builder.Builder {
	inNamespace := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, obj client.Object) []ctrl.Request {
		var requests []ctrl.Request
		items := list.DeepCopyObject().(client.ObjectList)
		if err := errors.Join(
			f.Client.List(ctx, items, client.InNamespace(obj.GetNamespace()), client.UnsafeDisableDeepCopy),
			meta.EachListItem(items, func(item runtime.Object) error {
				requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(item.(client.Object))})
				return nil
			}),
		); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Could not list what may select an object", "object", klog.KObj(obj))
		}
		return requests
	})
	b := ctrl.NewControllerManagedBy(f.manager).Named(name).For(kind, builder.WithPredicates(Changed))
	for _, selectable := range []client.Object{&clusterv1.Cluster{}, &clusterv1.MachineDeployment{}, &clusterv1.MachineSet{}} {
		b = b.Watches(selectable, inNamespace, builder.WithPredicates(predicate.LabelChangedPredicate{}))
	}
	return b
}

// SelectedPools returns the MachineDeployments and standalone MachineSets that a resource selects.
func (f *Fleet) SelectedPools(ctx context.Context, s Selector) ([]client.Object, error) {
	var (
		clusters    clusterv1.ClusterList
		deployments clusterv1.MachineDeploymentList
		sets        clusterv1.MachineSetList
	)
	for _, list := range []client.ObjectList{&clusters, &deployments, &sets} {
		if err := f.Client.List(ctx, list, client.InNamespace(s.GetNamespace()), client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing the pools in %s: %w", s.GetNamespace(), err)
		}
	}
	clusterLabels := map[string]map[string]string{}
	for _, c := range clusters.Items {
		clusterLabels[c.Name] = c.Labels
	}
	var pools []client.Object
	for i := range deployments.Items {
		pools = append(pools, &deployments.Items[i])
	}
	for i := range sets.Items {
		if observe.ControllerName(&sets.Items[i], "MachineDeployment") == "" {
			pools = append(pools, &sets.Items[i])
		}
	}
	return slices.DeleteFunc(pools, func(pool client.Object) bool {
		return !s.GetSelection().Selects(clusterLabels[observe.ClusterName(pool)], pool.GetLabels())
	}), nil
}

// ReportSelection writes the status of one of our resources, or clears it if its gate is off. An
// obstacle, if it has a reason, is what keeps the resource from having its effect.
func (f *Fleet) ReportSelection(ctx context.Context, s Selector, on bool, pools int, obstacle metav1.Condition) error {
	if observe.Frozen(s) {
		return nil
	}
	if errs := s.GetSelection().Validate(); len(errs) > 0 {
		obstacle = metav1.Condition{Reason: v1alpha1.InvalidSelectorReason, Message: errs[0].Error()}
	}
	active := metav1.Condition{Type: v1alpha1.ActiveCondition, Status: metav1.ConditionTrue, Reason: v1alpha1.ActiveReason}
	if obstacle.Reason != "" {
		active.Status, active.Reason, active.Message = metav1.ConditionFalse, obstacle.Reason, obstacle.Message
	}
	_, err := PatchStatus(ctx, f, s, func(s Selector) {
		if !on {
			ClearSelection(s)
			return
		}
		s.GetSelectionStatus().SelectedPools = new(int32(pools))
		conditions.Set(s, active)
	})
	return err
}

// ClearSelection empties the status of one of our resources.
func ClearSelection(s Selector) { *s.GetSelectionStatus() = v1alpha1.SelectionStatus{} }
