package hook

import (
	"slices"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// updatePoolHooks adds and removes the hooks of a MachineDeployment.
func (s *step) updatePoolHooks() {
	p, state := s.Pool, s.State
	for _, run := range slices.Clone(state.Runs) {
		if run.Point == v1alpha1.PreUpgrade && (p.From == "" || run.To != p.To) {
			s.callOff(run, "the rollout was changed or reverted")
		}
	}
	for _, h := range s.Hooks {
		run := preflight.Run{Point: h.Spec.Point, Hook: h.Name, From: p.From, To: p.To, On: p.UID}
		if run.Point == v1alpha1.PreUpgrade && p.BeforeUpgrade {
			state.add(run)
		} else if run.Point == v1alpha1.PostUpgrade {
			s.addPostUpgrade(run)
		}
	}

	s.takeApprovals()
	_, wasPaused := state.Annotations[v1alpha1.WasPausedAnnotation]
	unfinished := !p.RolledOut || p.Behind || state.waitsAt(v1alpha1.PostUpgrade)
	if p.HasPausedHooks && (p.Paused || wasPaused && unfinished) {
		state.set(v1alpha1.WasPausedAnnotation, "true")
	} else {
		state.set(v1alpha1.WasPausedAnnotation, "")
	}
}

// addPostUpgrade adds a hook when the pool's version is not the one that its last run recorded. Going
// by the record, it also notices an upgrade that came and went while we were down.
func (s *step) addPostUpgrade(run preflight.Run) {
	if last := s.State.Runs.Find(run.Point, run.Hook); last != nil {
		if last.To == run.To {
			return
		}
		// An upgrade that was changed before its hook could run still comes from where it began.
		run.From = last.To
		if s.State.waits(last) && last.Started.IsZero() {
			run.From = last.From
		}
		s.callOff(last, "the pool's version was changed again")
	}
	if run.From == "" || run.From == run.To || s.Pool.Empty {
		s.State.Runs = append(s.State.Runs, &preflight.Run{Point: run.Point, Hook: run.Hook, To: run.To, Outcome: preflight.NotDue})
		return
	}
	s.State.add(run)
}
