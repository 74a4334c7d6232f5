package hook

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// wait is one hook that holds up a step.
type wait struct {
	on      preflight.Ref
	run     preflight.Run
	reason  string
	message string
}

// urgency orders the reasons of waits, from the one that needs nobody's attention.
var urgency = []string{v1alpha1.HookWaitingReason, v1alpha1.HookJobCannotStartReason, v1alpha1.HookTimedOutReason, v1alpha1.HookFailedReason}

// describeWait explains a run whose annotation is there. A deletion hook is on its Machine for life,
// and is no wait until that is deleted.
func describeWait(s *subject, run *preflight.Run, h *v1alpha1.MachineHook, obstacle string) (w wait, due bool) {
	ref := observe.RefTo(s.obj)
	w = wait{on: ref, run: *run, reason: v1alpha1.HookWaitingReason}
	remove := preflight.Mark{On: ref, Key: run.Annotation()}.Removal()
	remedy := fmt.Sprintf("to retry: %s; to skip: %s", ref.Kubectl("annotate", v1alpha1.RetryAnnotationPrefix+run.Hook+"="), remove)
	until := deadline(run, h).Format(time.RFC3339)

	switch {
	case run.Outcome == preflight.Failed:
		w.reason, w.message = v1alpha1.HookFailedReason, fmt.Sprintf("failed in Job %s; %s", jobName(s.obj, run), remedy)
	case run.Outcome == preflight.TimedOut:
		w.reason, w.message = v1alpha1.HookTimedOutReason, fmt.Sprintf("timed out at %s; %s", until, remedy)
	case run.Started.IsZero():
		w.message = "waits for its turn"
	case obstacle != "":
		w.reason, w.message = v1alpha1.HookJobCannotStartReason, fmt.Sprintf("has until %s, but Job %s cannot start: %s", until, jobName(s.obj, run), preflight.Quote(obstacle))
	case h.Spec.Job != nil:
		w.message = fmt.Sprintf("runs in Job %s, and has until %s", jobName(s.obj, run), until)
	default:
		w.message = fmt.Sprintf("has until %s; to complete it: %s", until, remove)
	}
	w.message = fmt.Sprintf("%s hook %s %s", run.Point, run.Hook, w.message)
	return w, !onDeletion(run.Point) || observe.Deleting(s.obj)
}

// condition sums up waits, the most urgent first. Those of another object than on carry its name.
func condition(on preflight.Ref, waits []wait) metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.LifecycleHooksSucceededCondition, Status: metav1.ConditionTrue, Reason: v1alpha1.HooksSucceededReason}
	if len(waits) == 0 {
		return c
	}
	waits = slices.Clone(waits)
	slices.SortStableFunc(waits, func(a, b wait) int { return slices.Index(urgency, b.reason) - slices.Index(urgency, a.reason) })
	lines := make([]string, len(waits))
	for i, w := range waits {
		if lines[i] = w.message; w.on != on {
			lines[i] = w.on.String() + ": " + w.message
		}
	}
	c.Status, c.Reason, c.Message = metav1.ConditionFalse, waits[0].reason, preflight.Bullets(lines)
	return c
}

func (p pass) measure(pool *observe.Pool, waits []wait) {
	counts := map[[3]string]int{}
	for _, w := range waits {
		counts[[3]string{w.run.Hook, string(w.run.Point), w.reason}]++
	}
	for labels, n := range counts {
		p.outcome.Measure(metrics.HooksWaiting.Is(n, fleet.PoolLabels(pool, labels[:]...)...))
	}
}
