package hook

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// ledger is an object's hook annotations and runs, being changed in memory.
type ledger struct {
	annotations map[string]string
	runs        preflight.Runs
}

func open(obj client.Object) *ledger {
	l := &ledger{annotations: map[string]string{}, runs: observe.Runs(obj)}
	maps.Copy(l.annotations, obj.GetAnnotations())
	// An annotation of ours whose record was lost is still ours to run or release.
	for _, point := range v1alpha1.Points() {
		for key, value := range l.annotations {
			if name, at := strings.CutPrefix(key, point.Annotation("")); at && value == v1alpha1.HookOwner && l.runs.Find(point, name) == nil {
				l.runs = append(l.runs, &preflight.Run{Point: point, Hook: name})
			}
		}
	}
	return l
}

// save writes the ledger into an object. A Machine's taint and readiness gate go with their hooks.
func (l *ledger) save(obj client.Object) {
	l.runs.Sort()
	l.set(v1alpha1.HookRunsAnnotation, l.runs.String())
	obj.SetAnnotations(l.annotations)
	m, isMachine := obj.(*clusterv1.Machine)
	if isMachine && !l.waitsAt(v1alpha1.PreSchedule) {
		m.Spec.Taints = slices.DeleteFunc(m.Spec.Taints, func(t clusterv1.MachineTaint) bool { return t.Key == taint.Key })
		if !l.waitsAt(v1alpha1.PostSchedule) {
			m.Spec.ReadinessGates = slices.DeleteFunc(m.Spec.ReadinessGates, func(g clusterv1.MachineReadinessGate) bool { return g == observe.HookGate })
		}
	}
}

var taint = clusterv1.MachineTaint{Key: v1alpha1.PreScheduleTaint, Effect: corev1.TaintEffectNoSchedule, Propagation: clusterv1.MachineTaintPropagationAlways}

// set sets an annotation, or removes it if the value is empty.
func (l *ledger) set(key, value string) {
	if l.annotations[key] = value; value == "" {
		delete(l.annotations, key)
	}
}

// arm makes a step wait for a hook, unless that has had its run or another owner has its name.
func (l *ledger) arm(run preflight.Run) {
	if _, taken := l.annotations[run.Annotation()]; !taken && l.runs.Find(run.Point, run.Hook) == nil {
		l.runs = append(l.runs, &run)
		l.annotations[run.Annotation()] = v1alpha1.HookOwner
	}
}

// waits reports whether the run's annotation is there, and ours.
func (l *ledger) waits(run *preflight.Run) bool {
	return l.annotations[run.Annotation()] == v1alpha1.HookOwner
}

func (l *ledger) waitsAt(point v1alpha1.Point) bool {
	return slices.ContainsFunc(l.runs, func(run *preflight.Run) bool { return run.Point == point && l.waits(run) })
}

// release lets the step go on. The record stays, so that the hook is not armed again.
func (l *ledger) release(run *preflight.Run) {
	if l.waits(run) {
		delete(l.annotations, run.Annotation())
	}
}

// drop releases and forgets the runs that are over.
func (l *ledger) drop(over func(*preflight.Run) bool) {
	l.runs = slices.DeleteFunc(l.runs, func(run *preflight.Run) bool {
		if !over(run) {
			return false
		}
		l.release(run)
		return true
	})
}

// traced reports whether hooks may have left anything on an object. Most Machines have nothing, and
// every change to one of them is a pass over them all, so they are not even copied.
func traced(obj fleet.Conditioned) bool {
	for key, value := range obj.GetAnnotations() {
		if value == v1alpha1.HookOwner || strings.Contains(key, v1alpha1.Group) {
			return true
		}
	}
	m, isMachine := obj.(*clusterv1.Machine)
	return isMachine && (slices.Contains(m.Spec.Taints, taint) || slices.Contains(m.Spec.ReadinessGates, observe.HookGate)) ||
		conditions.Has(obj, v1alpha1.LifecycleHooksSucceededCondition)
}

// Erase releases every hook of ours on an object, and removes all that hooks have put on it but
// their condition. Other owners' hooks stay.
func Erase(obj client.Object) {
	l := open(obj)
	l.drop(func(*preflight.Run) bool { return true })
	maps.DeleteFunc(l.annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, v1alpha1.RetryAnnotationPrefix) || slices.Contains([]string{
			v1alpha1.CreateCauseAnnotation, v1alpha1.DeleteCauseAnnotation, v1alpha1.LastRemovalAnnotation, v1alpha1.WasPausedAnnotation,
		}, key)
	})
	l.save(obj)
}

// ClearStatus removes the hooks' condition.
func ClearStatus(obj fleet.Conditioned) {
	conditions.Delete(obj, v1alpha1.LifecycleHooksSucceededCondition)
}
