package hook

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// missedButNew reports whether a Machine was created past our webhook, and can still be armed. A taint
// or a readiness gate would take a working Machine out of service, so it must have no host yet. That
// is read from the spec, since a move drops the status.
func missedButNew(m *clusterv1.Machine, hooks []*v1alpha1.MachineHook) bool {
	return m.Spec.ProviderID == "" && !m.Status.NodeRef.IsDefined() && !observe.Deleting(m) &&
		!metav1.HasAnnotation(m.ObjectMeta, v1alpha1.CreateCauseAnnotation) && slices.ContainsFunc(hooks, atCreation)
}

func (p pass) armLate(ctx context.Context, m *clusterv1.Machine, set *observe.Set) error {
	armed := m.DeepCopy()
	if err := p.armNew(ctx, armed, set); err != nil {
		return err
	}
	_, err := fleet.Patch(ctx, p.Fleet, m, armed.DeepCopyInto)
	return err
}

// armNew arms a new Machine, in memory. Its cause is stored even if no hook runs for that, so that
// it is judged once.
func (r *Reconciler) armNew(ctx context.Context, m *clusterv1.Machine, set *observe.Set) error {
	l, hooks := open(m), set.Pool.Hooks()
	l.armDeletionHooks(set.Pool, hooks)

	// Cluster API deletes the old MachineSets when a rollout is complete.
	from := m.Spec.Version
	previous := slices.Index(set.Pool.Sets, set) - 1
	if previous >= 0 {
		from = set.Pool.Sets[previous].Version()
	}
	var cause v1alpha1.Cause
	if slices.ContainsFunc(hooks, atCreation) {
		ms := r.latest(ctx, set.Object)
		cause = preflight.CreationCause(previous >= 0, ms.Annotations[v1alpha1.LastRemovalAnnotation], ptr.Deref(ms.Spec.Replicas, 0))
		l.set(v1alpha1.CreateCauseAnnotation, string(cause))
	}
	hooks = slices.DeleteFunc(hooks, func(h *v1alpha1.MachineHook) bool { return !atCreation(h) || !h.Spec.RunsFor(cause) })
	if slices.ContainsFunc(hooks, atPreSchedule) {
		// Only when Cluster API cannot be asked does its last yes count. An error would arm nothing.
		if can, err := r.coreTakesTaints(ctx, set.Object); err != nil && !slices.ContainsFunc(hooks, coreTookTaints) {
			return err
		} else if err == nil && !can {
			hooks = slices.DeleteFunc(hooks, atPreSchedule)
		}
	}
	for _, h := range hooks {
		l.arm(preflight.Run{Point: h.Spec.Point, Hook: h.Name, From: from, To: m.Spec.Version})
	}

	if l.waitsAt(v1alpha1.PreSchedule) && !slices.Contains(m.Spec.Taints, taint) {
		m.Spec.Taints = append(m.Spec.Taints, taint)
	}
	if len(hooks) > 0 && !slices.Contains(m.Spec.ReadinessGates, observe.HookGate) {
		m.Spec.ReadinessGates = append(m.Spec.ReadinessGates, observe.HookGate)
	}
	l.save(m)
	return nil
}

// latest reads a MachineSet live, since its Machines follow a scale-up faster than the cache may. If
// that fails, the cached one has to do: an error would arm nothing.
func (r *Reconciler) latest(ctx context.Context, cached *clusterv1.MachineSet) *clusterv1.MachineSet {
	ms, err := fleet.Latest(ctx, r.Fleet, cached)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Could not read a MachineSet, so a new Machine's cause comes from the cache")
		return cached
	}
	return ms
}

func atCreation(h *v1alpha1.MachineHook) bool { return onCreation(h.Spec.Point) }

func atPreSchedule(h *v1alpha1.MachineHook) bool { return h.Spec.Point == v1alpha1.PreSchedule }

// coreTaintGate is Cluster API's gate, without which it refuses a Machine that has a taint.
const coreTaintGate = "MachineTaintPropagation"

// coreTakesTaints asks Cluster API whether that gate is on, by a dry run of a taint on a pool's
// template. It is asked each time: a stale yes would stop every Machine from being created.
func (r *Reconciler) coreTakesTaints(ctx context.Context, pool client.Object) (bool, error) {
	patch := fmt.Appendf(nil, `{"spec":{"template":{"spec":{"taints":[{"key":%q,"effect":%q,"propagation":%q}]}}}}`, taint.Key, taint.Effect, taint.Propagation)
	err := r.Client.Patch(ctx, pool.DeepCopyObject().(client.Object), client.RawPatch(types.MergePatchType, patch), client.DryRunAll)
	if apierrors.IsInvalid(err) && strings.Contains(err.Error(), coreTaintGate) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("asking whether Cluster API takes taints: %w", err)
	}
	return true, nil
}

// coreTookTaints reports whether a hook's status shows a yes from Cluster API. With no pool, it was not asked.
func coreTookTaints(h *v1alpha1.MachineHook) bool {
	return atPreSchedule(h) && conditions.IsTrue(h, v1alpha1.ActiveCondition) && ptr.Deref(h.Status.SelectedPools, 0) > 0
}
