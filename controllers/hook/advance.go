package hook

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// subject is a Machine or a pool, with the hooks that apply to it.
type subject struct {
	*ledger
	obj   fleet.Conditioned
	pool  *observe.Pool
	hooks []*v1alpha1.MachineHook
	// reached reports whether the object has come to a point.
	reached func(v1alpha1.Point) bool

	// news are the runs that this pass has started or ended.
	news []preflight.Run
}

// hook returns the MachineHook of a run, or nil if none applies any more.
func (s *subject) hook(run *preflight.Run) *v1alpha1.MachineHook { return hookOf(run, s.hooks) }

func hookOf(run *preflight.Run, hooks []*v1alpha1.MachineHook) *v1alpha1.MachineHook {
	for _, h := range hooks {
		if h.Name == run.Hook && h.Spec.Point == run.Point {
			return h
		}
	}
	return nil
}

func deadline(run *preflight.Run, h *v1alpha1.MachineHook) time.Time {
	return run.Started.Add(time.Duration(h.Spec.TimeoutSeconds) * time.Second)
}

// advance takes each run as far as it can go, in memory.
func (p pass) advance(s *subject) {
	s.takeRetries()
	s.runs.Sort()
	jobAhead := map[v1alpha1.Point]bool{}
	for _, run := range s.runs {
		h := s.hook(run)
		if h == nil {
			continue
		}
		if run.Outcome == "" {
			// The clock starts with the hook's own turn, or one behind a slow Job could time out unrun.
			if s.waits(run) && run.Started.IsZero() && s.reached(run.Point) && (h.Spec.Job == nil || !jobAhead[run.Point]) {
				run.Started = p.now.UTC().Truncate(time.Second)
				s.news = append(s.news, *run)
			} else if run.Outcome = p.outcomeOf(s, run, h); run.Outcome != "" {
				s.news = append(s.news, *run)
			}
		}
		if run.Outcome == preflight.Succeeded || run.Failed() && h.Spec.FailurePolicy == v1alpha1.Continue {
			s.release(run)
		}
		jobAhead[run.Point] = jobAhead[run.Point] || h.Spec.Job != nil && s.waits(run)
	}
}

// outcomeOf returns how a run has ended, or "" if it has not. A missing Job is never an outcome.
func (p pass) outcomeOf(s *subject, run *preflight.Run, h *v1alpha1.MachineHook) preflight.Outcome {
	switch ended := jobOutcome(p.jobs.of(s.obj, run)); {
	case ended != "":
		return ended
	case !s.waits(run) && h.Spec.Job == nil:
		return preflight.Succeeded
	case !s.waits(run):
		return preflight.Removed
	case !run.Started.IsZero() && !p.now.Before(deadline(run, h)):
		return preflight.TimedOut
	}
	return ""
}

// takeRetries starts afresh each waiting run that a retry annotation names, and removes them all.
func (s *subject) takeRetries() {
	for _, run := range s.runs {
		if _, asked := s.annotations[v1alpha1.RetryAnnotationPrefix+run.Hook]; asked && s.waits(run) && !run.Started.IsZero() {
			run.Started, run.Outcome = time.Time{}, ""
			run.Retries++
		}
	}
	maps.DeleteFunc(s.annotations, func(key, _ string) bool { return strings.HasPrefix(key, v1alpha1.RetryAnnotationPrefix) })
}

// settle advances a subject and writes the result. If nothing changed, what it recorded earlier is
// safely stored, and the Jobs of those runs can start. It returns what the subject waits on.
func (p pass) settle(ctx context.Context, s *subject) (waits []wait, written bool, err error) {
	p.advance(s)
	if written, err = fleet.Patch(ctx, p.Fleet, client.Object(s.obj), s.save); err != nil {
		return nil, false, err
	}
	if written {
		p.announce(ctx, s)
	}
	for _, run := range s.runs {
		h := s.hook(run)
		if h == nil || !s.waits(run) {
			continue
		}
		obstacle := ""
		if !run.Started.IsZero() && run.Outcome == "" {
			p.outcome.WakeAfter(deadline(run, h).Sub(p.now))
			if h.Spec.Job != nil && !written {
				if obstacle, err = p.ensureJob(ctx, s, run, h); err != nil {
					return nil, false, err
				}
			}
		}
		if w, due := describeWait(s, run, h, obstacle); due {
			waits = append(waits, w)
		}
	}
	return waits, written, nil
}

func (p pass) announce(ctx context.Context, s *subject) {
	for _, run := range s.news {
		name := fmt.Sprintf("%s hook %s", run.Point, run.Hook)
		then := "; its failurePolicy is " + string(s.hook(&run).Spec.FailurePolicy)
		if labels := []string{s.obj.GetNamespace(), run.Hook, string(run.Point), string(run.Outcome)}; run.Outcome != "" {
			metrics.HookRuns.WithLabelValues(labels...).Inc()
			if !run.Started.IsZero() {
				metrics.HookDuration.WithLabelValues(labels...).Observe(p.now.Sub(run.Started).Seconds())
			}
		}
		switch run.Outcome {
		case "":
			p.Inform(ctx, s.obj, v1alpha1.HookStartedEvent, name+" has its turn")
		case preflight.Succeeded:
			p.Inform(ctx, s.obj, v1alpha1.HookSucceededEvent, name+" succeeded")
		case preflight.Removed:
			p.Inform(ctx, s.obj, v1alpha1.HookSkippedEvent, name+" was skipped, as its annotation was removed")
		case preflight.Failed:
			p.Warn(ctx, s.obj, v1alpha1.HookFailedReason, fmt.Sprintf("%s failed in Job %s%s", name, jobName(s.obj, &run), then))
		case preflight.TimedOut:
			p.Warn(ctx, s.obj, v1alpha1.HookTimedOutReason, name+" timed out"+then)
		}
	}
}
