package hook

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// State is an object's annotations, with the record of its runs parsed.
type State struct {
	Annotations map[string]string
	Runs        preflight.Runs
}

// pausedPoolRun is the built-in hook that keeps a paused pool's Machines from being drained.
var pausedPoolRun = preflight.Run{Point: v1alpha1.PreDrain, Hook: v1alpha1.PausedPoolHook}

// Read returns the state in some annotations, and shares nothing with them.
func Read(annotations map[string]string) *State {
	s := &State{Annotations: map[string]string{}, Runs: preflight.ParseRuns(annotations[v1alpha1.HookRunsAnnotation])}
	maps.Copy(s.Annotations, annotations)
	// An annotation of ours whose record was lost is still ours to run or release.
	for key, value := range annotations {
		if value != v1alpha1.HookOwner {
			continue
		}
		for _, point := range v1alpha1.Points() {
			if name, at := strings.CutPrefix(key, point.Annotation("")); at && s.Runs.Find(point, name) == nil {
				s.Runs = append(s.Runs, &preflight.Run{Point: point, Hook: name})
			}
		}
	}
	s.Runs.Sort()
	return s
}

// Write puts the state into an object. A Machine's taints and readiness gate go with their hooks. They are
// never added here to one that has none, as that would take a working Machine out of service.
func (s *State) Write(obj metav1.Object) {
	s.Runs.Sort()
	s.set(v1alpha1.HookRunsAnnotation, s.Runs.String())
	obj.SetAnnotations(s.Annotations)
	m, isMachine := obj.(*clusterv1.Machine)
	switch {
	case !isMachine:
	case s.waitsAt(v1alpha1.PreSchedule):
		// v0.1.0 set only the first taint.
		if Tainted(m) {
			addTaints(m)
		}
	default:
		m.Spec.Taints = slices.DeleteFunc(m.Spec.Taints, func(t clusterv1.MachineTaint) bool { return t.Key == Taints[0].Key || t.Key == Taints[1].Key })
		if !s.waitsAt(v1alpha1.PostSchedule) {
			m.Spec.ReadinessGates = slices.DeleteFunc(m.Spec.ReadinessGates, func(g clusterv1.MachineReadinessGate) bool { return g == observe.HookGate })
		}
	}
}

// Taints are on a Machine during its PreSchedule hooks. The first keeps Pods off. Without the second,
// cluster-autoscaler takes the Node for one that has arrived and is of no use, and asks for another.
var Taints = [2]clusterv1.MachineTaint{
	{Key: v1alpha1.PreScheduleTaint, Effect: corev1.TaintEffectNoSchedule, Propagation: clusterv1.MachineTaintPropagationAlways},
	{Key: v1alpha1.PreScheduleStartupTaint, Effect: corev1.TaintEffectPreferNoSchedule, Propagation: clusterv1.MachineTaintPropagationAlways},
}

// Tainted reports whether a Machine has the taint that keeps Pods off.
func Tainted(m *clusterv1.Machine) bool { return hasTaint(m, Taints[0]) }

func hasTaint(m *clusterv1.Machine, taint clusterv1.MachineTaint) bool {
	return slices.ContainsFunc(m.Spec.Taints, func(t clusterv1.MachineTaint) bool { return t.Key == taint.Key && t.Effect == taint.Effect })
}

func addTaints(m *clusterv1.Machine) {
	for _, taint := range Taints {
		if !hasTaint(m, taint) {
			m.Spec.Taints = append(m.Spec.Taints, taint)
		}
	}
}

// set sets an annotation, or removes it if the value is empty.
func (s *State) set(key, value string) {
	if value == "" {
		delete(s.Annotations, key)
	} else {
		s.Annotations[key] = value
	}
}

// add makes a step wait for a hook, unless that has had its run or another owner has its name.
func (s *State) add(run preflight.Run) {
	if _, taken := s.Annotations[run.Annotation()]; !taken && s.Runs.Find(run.Point, run.Hook) == nil {
		s.Runs = append(s.Runs, &run)
		s.Annotations[run.Annotation()] = v1alpha1.HookOwner
	}
}

// waits reports whether the run's annotation is there, and ours.
func (s *State) waits(run *preflight.Run) bool {
	return s.Annotations[run.Annotation()] == v1alpha1.HookOwner
}

func (s *State) waitsAt(point v1alpha1.Point) bool {
	return slices.ContainsFunc(s.Runs, func(run *preflight.Run) bool { return run.Point == point && s.waits(run) })
}

// release lets the step go on. The record stays, so that the hook is not added again.
func (s *State) release(run *preflight.Run) {
	if s.waits(run) {
		delete(s.Annotations, run.Annotation())
	}
}

// forget releases a run and removes its record.
func (s *State) forget(run *preflight.Run) {
	s.release(run)
	s.Runs = slices.DeleteFunc(s.Runs, func(r *preflight.Run) bool { return r == run })
}
