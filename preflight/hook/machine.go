package hook

import (
	"fmt"
	"slices"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// updateMachineHooks adds and removes the hooks of a Machine.
func (s *step) updateMachineHooks() {
	m, state := s.Machine, s.State
	s.reviewPause()
	if m.Deletion == nil {
		state.set(v1alpha1.DeleteCauseAnnotation, "")
		state.addDeletionHooks(s.Hooks, m.PoolPaused)
		return
	}

	state.set(v1alpha1.DeleteCauseAnnotation, string(m.Deletion.Cause))
	for _, run := range slices.Clone(state.Runs) {
		switch h := s.hook(run); {
		case h == nil:
		case run.Point.OnNewMachine() && run.Outcome == "" && state.waits(run):
			run.Outcome = preflight.Removed
			s.Ended = append(s.Ended, *run)
			s.Events = append(s.Events, preflight.Event{Reason: v1alpha1.HookSkippedEvent, Hook: run.Hook, Message: describe(run) + " was cut short, as its Machine is being deleted"})
		case run.Point.OnNewMachine():
		// The hooks are picked once, in the write that stores the cause.
		case len(m.Deletion.Possible) > 0 && !slices.ContainsFunc(m.Deletion.Possible, h.Spec.RunsFor):
			state.forget(run)
		// So are the versions, since only that pass has read the pool fresh.
		case run.Started.IsZero() && (len(m.Deletion.Possible) > 0 || run.To == ""):
			run.From, run.To = m.Version, m.PoolVersion
		}
	}
}

// keepsTaint reports whether a run is of a Machine that was deleted before it had passed. Its Job stops,
// but its annotation and taint stay, as the Node may stand uncordoned for as long as PreDrain hooks take.
func (f Facts) keepsTaint(run *preflight.Run) bool {
	return f.Machine != nil && f.Machine.Deletion != nil && run.Point.OnNewMachine()
}

// reviewPause looks after the built-in hook of a paused pool. Its start is when a drain began to wait.
func (s *step) reviewPause() {
	m, run := s.Machine, s.State.Runs.Find(pausedPoolRun.Point, pausedPoolRun.Hook)
	switch {
	case run == nil:
	case !m.PoolPaused || m.Deletion != nil && (m.Deletion.PassesPause || !m.NodeReady):
		s.State.forget(run)
	case m.Deletion == nil:
		run.Started = time.Time{}
	case s.State.waits(run) && run.Started.IsZero():
		run.Started = s.now.UTC().Truncate(time.Second)
		s.Events = append(s.Events, preflight.Event{Reason: v1alpha1.DrainWaitingEvent, Message: s.pauseMessage()})
	}
}

func (f Facts) pauseMessage() string {
	return fmt.Sprintf("The drain waits until %s is resumed; to release this one Machine: %s",
		f.Machine.Pool, preflight.Annotation{On: f.On, Key: pausedPoolRun.Annotation()}.Removal())
}

// addDeletionHooks adds them whatever the cause, which is not known until the deletion.
func (s *State) addDeletionHooks(hooks []*v1alpha1.MachineHook, poolPaused bool) {
	if poolPaused {
		s.add(pausedPoolRun)
	}
	for _, h := range hooks {
		if h.Spec.Point.OnDeletingMachine() {
			s.add(preflight.Run{Point: h.Spec.Point, Hook: h.Name})
		}
	}
}
