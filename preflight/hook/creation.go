package hook

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hold"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// NewMachineHooks returns the hooks that wait on a new Machine of a MachineSet, and why it is created.
// The cause is empty if no hook of the pool could ask.
func NewMachineHooks(set *observe.Set) (hooks []*v1alpha1.MachineHook, cause v1alpha1.Cause) {
	hooks = slices.DeleteFunc(set.Pool.Hooks(), func(h *v1alpha1.MachineHook) bool { return !h.Spec.Point.OnNewMachine() })
	if len(hooks) == 0 {
		return nil, ""
	}
	// Cluster API deletes the old MachineSets when a rollout is complete.
	rollingOut := set.Pool.Sets[0] != set && (set == set.Pool.Target() || !hold.Waits(set.Pool))
	cause = preflight.CreationCause(rollingOut, set.Object.Annotations[v1alpha1.LastRemovalAnnotation], set.Size().Replicas)
	return slices.DeleteFunc(hooks, func(h *v1alpha1.MachineHook) bool { return !h.Spec.RunsFor(cause) }), cause
}

// AddToNewMachine gives a new Machine of a MachineSet its hooks. Its cause is stored even if no hook runs for that, so that
// it is judged once. PreSchedule hooks are left out unless Cluster API takes taints.
func AddToNewMachine(m *clusterv1.Machine, set *observe.Set, takesTaints bool) {
	s := Read(m.Annotations)
	s.addDeletionHooks(set.Pool.Hooks(), set.Pool.Paused())

	from := m.Spec.Version
	if i := slices.Index(set.Pool.Sets, set); i > 0 {
		from = set.Pool.Sets[i-1].Version()
	}
	hooks, cause := NewMachineHooks(set)
	s.set(v1alpha1.CreateCauseAnnotation, string(cause))
	for _, h := range hooks {
		if takesTaints || h.Spec.Point != v1alpha1.PreSchedule {
			s.add(preflight.Run{Point: h.Spec.Point, Hook: h.Name, From: from, To: m.Spec.Version})
		}
	}
	if s.waitsAt(v1alpha1.PreSchedule) {
		addTaints(m)
	}
	if !slices.Contains(m.Spec.ReadinessGates, observe.HookGate) {
		m.Spec.ReadinessGates = append(m.Spec.ReadinessGates, observe.HookGate)
	}
	// This takes the readiness gate off again if no hook needs it.
	s.Write(m)
}

// JudgeNewMachine refuses a new Machine that lacks its hooks. The call that adds them fails open if the
// replica that has it dies, and the API server asks no other. Cluster API tries a refused Machine again.
func JudgeNewMachine(m *clusterv1.Machine, set *observe.Set) preflight.Decision {
	s := Read(m.Annotations)
	s.addDeletionHooks(set.Pool.Hooks(), set.Pool.Paused())
	if set.Deleting() || set.Pool.Audited || len(s.Annotations) == len(m.Annotations) && !lacksCause(m, set) {
		return preflight.Decision{}
	}
	return preflight.Refuse("the hooks of Machine %s were not added, as the call that does that failed; it is safe to try again", m.Name)
}

func lacksCause(m *clusterv1.Machine, set *observe.Set) bool {
	if metav1.HasAnnotation(m.ObjectMeta, v1alpha1.CreateCauseAnnotation) {
		return false
	}
	_, cause := NewMachineHooks(set)
	return cause != ""
}

// CanAddLate reports whether a Machine was created past our webhooks, and can still be given its hooks. A taint or a
// readiness gate would take a working Machine out of service, so it must have no host yet. That is read
// from the spec, since a move drops the status.
func CanAddLate(m *clusterv1.Machine, set *observe.Set) bool {
	return m.Spec.ProviderID == "" && !m.Status.NodeRef.IsDefined() && !observe.Deleting(m) &&
		!set.Deleting() && !set.Pool.Audited && !OwnerMissing(set.Pool.Cluster, set.Pool) && lacksCause(m, set)
}

// DropsTaint reports whether a write would open a Node to Pods before its PreSchedule hooks have passed.
// Cluster API makes such a write when it resets a deleting Machine's taints to its template's.
func DropsTaint(old, m *clusterv1.Machine) bool {
	return Tainted(old) && !Tainted(m) && Read(m.Annotations).waitsAt(v1alpha1.PreSchedule)
}

// KeepTaints undoes such a write.
func KeepTaints(old, m *clusterv1.Machine) {
	if DropsTaint(old, m) {
		addTaints(m)
	}
}
