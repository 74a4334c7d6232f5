package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// evidence is what the members of a stage have shown of their change.
type evidence struct {
	// poolPassed and controlPlanePassed say that one has passed with it in this run. Neither shows anything of the other.
	poolPassed, controlPlanePassed bool
	// busy says that one has yet to roll, or is halted. obstacle names the first that only a person can help on.
	busy     bool
	obstacle string
	// soaking says that one has rolled, and has yet to be seen healthy after its soak. The last soak ends at soakEnds.
	soaking  bool
	soakEnds time.Time
	// unwell says that one which has passed has since had a Machine become unavailable.
	unwell bool
}

// passed reports whether every member that got a change has run it, soaked, and was then seen healthy.
func (e *evidence) passed() bool { return !e.busy && !e.soaking }

// verify looks at a member whose soak is over. One whose failed Machine keeps it from passing halts.
func (s *schedule) verify(c *candidate) {
	r := &c.record
	if !r.pending() || r.Ended.IsZero() || r.Halted {
		return
	}
	var due time.Time
	for _, in := range c.placements {
		for _, stage := range in.stages() {
			if ends := r.Ended.Add(stage.soak()); ends.After(s.now) {
				s.wake(ends)
			} else {
				due = latest(due, ends)
			}
		}
	}
	switch {
	case !r.Healthy.Before(due):
	case r.stuck(c.Member):
		r.Halted = true
	case c.wellAt(due) && (!c.AwaitsHooks || !c.HooksPassed.Before(due)):
		r.Healthy = stamp(s.now)
	}
}

func (e *evidence) provenFor(c *candidate) *bool {
	if c.IsControlPlane() {
		return &e.controlPlanePassed
	}
	return &e.poolPassed
}

// prove notes the stages in which a member has passed.
func (c *candidate) prove() {
	for _, in := range c.placements {
		for _, stage := range in.stages() {
			if c.rolledIn(in.policy) && c.record.Halt == nil && c.record.soaked(stage.soak()) {
				*stage.provenFor(c) = true
			}
		}
	}
}

// idle reports whether the member's change cannot be tried, because it is paused or has no Machine.
func (c *candidate) idle() bool {
	return c.Empty || c.Paused && (c.Outdated || c.Intended != "")
}

// optOut lets later stages go on without an idle member, if it was idle before the run opened. One that had not begun, or that has
// only been emptied since, is also left out once another member of its stage has passed.
func (c *candidate) optOut() {
	r := &c.record
	if !c.hasChange() || !c.idle() {
		r.OptedOut = r.OptedOut && !r.begun()
		return
	}
	unharmed := !r.begun() || c.Empty && len(r.Failures) == 0
	r.OptedOut = r.OptedOut || len(c.missing) == 0 && !slices.ContainsFunc(c.placements, func(in placement) bool {
		covered := unharmed && *in.ofClusters.provenFor(c) && (*in.ofPools.provenFor(c) || in.ofPools.last)
		return r.Idle.After(in.policy.run.Started.Time) && !covered
	})
}

// add counts a member.
func (s *stage) add(c *candidate) {
	r := &c.record
	switch {
	case !c.hasChange() || r.OptedOut:
	// Within a cluster, a version that is still to come does not count: the control plane may take it only once the others have rolled.
	case c.unfinished() || c.Intended != "" && s.kind == "cluster":
		s.busy, s.obstacle = true, cmp.Or(s.obstacle, c.obstacle())
	case !r.pending():
	case !r.soaked(s.soak()):
		s.soaking, s.soakEnds, s.obstacle = true, latest(s.soakEnds, r.Ended.Add(s.soak())), cmp.Or(s.obstacle, c.obstacle())
	default:
		s.unwell = s.unwell || slices.ContainsFunc(c.Unhealthy, func(u Unhealthy) bool {
			return !u.Replaced && u.Created.Before(r.Ended.Add(s.soak()))
		})
	}
}

func (c *candidate) obstacle() string {
	switch {
	case c.cluster.Paused:
		return fmt.Sprintf("Cluster %s is paused", c.cluster.Key)
	case c.Empty:
		return c.describe() + " has no Machine"
	case c.idle():
		return c.describe() + " is paused"
	}
	return ""
}

// ahead returns the first of the earlier stages that a member waits for, or nil. One that has yet to begin also waits while an
// earlier stage is unwell.
func (s *stage) ahead(begun bool) (first *stage) {
	for earlier := s.previous; earlier != nil; earlier = earlier.previous {
		if !earlier.passed() || earlier.unwell && !begun {
			first = earlier
		}
	}
	return first
}

// describe names no count, since every change of a message is a write to each member that waits.
func (s *stage) describe(now time.Time) string {
	text := fmt.Sprintf("the %s stage %s of %s", s.kind, s.Name, s.policy)
	switch {
	case s.obstacle != "":
		return text + " has passed, and " + s.obstacle
	case s.busy:
		return text + " has rolled"
	case s.soaking && now.Before(s.soakEnds):
		return text + " has soaked, at " + s.soakEnds.Format(time.RFC3339)
	}
	return text + " has all its Machines available, and has passed its PostUpgrade hooks"
}
