package hook

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// TaintGate is Cluster API's feature gate, without which it refuses a Machine that has a taint.
const TaintGate = "MachineTaintPropagation"

// Inactive returns why a MachineHook cannot have its effect on any pool, as the reason and message of
// its Active condition. The reason is empty if it can.
func Inactive(h *v1alpha1.MachineHook, gates feature.Gates, authorChecked bool) (reason, message string) {
	if gate := observe.MissingGate(h.Spec.Point, gates); gate != "" {
		return v1alpha1.NotEnforceableReason, NeedsGate(h, "the add-on's "+gate)
	}
	if err := h.Spec.Job.Validate(); err != nil {
		return v1alpha1.InvalidJobReason, "Its Jobs cannot start: " + preflight.Quote(err.Error())
	}
	if !authorChecked {
		return v1alpha1.AuthorNotCheckedReason, "Its Jobs cannot start: " + NotChecked(h)
	}
	if problem := neverRuns(h); problem != "" {
		return v1alpha1.NoPossibleCauseReason, problem
	}
	return "", ""
}

// NeedsGate says that a hook is not in force for want of a feature gate.
func NeedsGate(h *v1alpha1.MachineHook, gate string) string {
	return fmt.Sprintf("The hook is not enforceable, so nothing waits for it: a %s hook needs %s feature gate", h.Spec.Point, gate)
}

// NotChecked says what is wrong with a hook that was stored past our webhook, and what clears that.
func NotChecked(h *v1alpha1.MachineHook) string {
	return "its author's right to create Jobs was never checked; review it, and then: " +
		observe.RefTo(h).Annotate(v1alpha1.AuthorCheckedAnnotation, "again")
}

func neverRuns(h *v1alpha1.MachineHook) string {
	if possible := CausesAt(h.Spec.Point); !slices.ContainsFunc(possible, h.Spec.RunsFor) {
		return fmt.Sprintf("The hook never runs: spec.causes is %v, and only %v can occur at %s", h.Spec.Causes, possible, h.Spec.Point)
	}
	return ""
}

// JudgeHook refuses a MachineHook that is malformed, and warns of what its writer may not expect. Old is
// nil for a new one.
func JudgeHook(old, h *v1alpha1.MachineHook) (d preflight.Decision) {
	if err := errors.Join(h.Spec.Job.Validate(), h.Spec.Validate().ToAggregate()); err != nil {
		return preflight.Refuse("%v", err)
	}
	if problem := neverRuns(h); problem != "" {
		d.Warnings = append(d.Warnings, problem)
	}
	if old != nil && old.Spec.Point != h.Spec.Point {
		d.Warnings = append(d.Warnings, fmt.Sprintf("steps that already wait at %s go on waiting until the hook has ended there", old.Spec.Point))
	}
	return d
}

// RegistrationCondition reports the pools of a PreSchedule hook whose Nodes take Pods as they register.
func RegistrationCondition(openPools []string) metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.NodesRegisterTaintedCondition, Status: metav1.ConditionTrue, Reason: v1alpha1.NodesRegisterTaintedReason}
	if len(openPools) > 0 {
		c.Status, c.Reason = metav1.ConditionFalse, v1alpha1.NoRegistrationTaintReason
		c.Message = fmt.Sprintf("A Pod can land on a new Node of %s before the hook has run. To prevent that, have the bootstrap template register Nodes with the taint %s",
			preflight.List(openPools, ", "), clusterv1.NodeUninitializedTaint.ToString())
	}
	return c
}
