package rollout

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// The API server fills these in. They are here for a policy that has not passed through one.
const (
	defaultSettleSeconds   = 300
	defaultMaxFailures     = 2
	defaultDeadlineSeconds = 1800
	defaultHistoryLimit    = 10
)

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

func settleSeconds(p *v1alpha1.RolloutPolicy) int32 {
	return ptr.Deref(p.Spec.SettleSeconds, defaultSettleSeconds)
}

// stamp is a time as a record keeps it.
func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// progress brings a member's record up to date in all that depends on no other member. It is told when the member's halt was resumed,
// if it was. It returns the next deadline of a Machine.
func (r *Record) progress(m *Member, resumed, now time.Time) (wake time.Time) {
	if now = stamp(now); m.Gone {
		return wake
	}
	r.noteIdle(m, now)
	r.follow(m, now)
	if r.To = m.To; r.pending() {
		r.Ran, r.Seen = cmp.Or(r.Ran, m.Ran), cmp.Or(r.Seen, now)
	}
	if p := r.Previous; p != nil && p.begun() && !p.Doubted && slices.Contains(m.Doubtful, p.Template.Hash()) {
		r.Previous = new(*p)
		r.Previous.Doubted, r.Previous.Replaced, r.Previous.Ended, r.Previous.Healthy = true, time.Time{}, time.Time{}, time.Time{}
	}
	if r.Intended != m.Intended {
		r.Intended, r.IntendedSince = m.Intended, now
	}
	if r.Intended == "" {
		r.IntendedSince = time.Time{}
	}
	if m.ResumeAsked && (r.Halted || r.Halt != nil) {
		resumed = now
	}
	if !resumed.IsZero() {
		r.resume(resumed)
	}
	if !m.Outdated {
		r.Failed = nil
	}
	if r.Revert && !m.Outdated {
		r.Change = Change{Template: r.Template, From: r.From, To: r.To, Ran: r.Ran, Changed: r.Changed, Revert: true, Started: r.Started, Ended: cmp.Or(r.Ended, now), Passed: true}
	}
	if !r.pending() || r.Halted {
		return wake
	}
	r.advance(m, now)
	return r.countFailures(m, now)
}

func (r *Record) noteIdle(m *Member, now time.Time) {
	switch {
	case !m.Paused && !m.Empty:
		r.Idle, r.OptedOut = time.Time{}, false
	case r.Idle.IsZero():
		r.Idle, r.OptedOut = now, r.Template == ""
	}
	r.OptedOut = r.OptedOut || !r.Idle.IsZero() && m.ResumeAsked && r.Halt == nil
}

// follow turns the record to the member's template.
func (r *Record) follow(m *Member, now time.Time) {
	if r.Template == m.Template && (!r.Passed || !m.Outdated) {
		// v0.2.0 did not record when a change arrived.
		if r.Changed.IsZero() && r.pending() {
			r.Changed = preflight.Earliest(stamp(m.Changed), r.Started)
		}
		return
	}
	last := r.Change
	switch {
	// A rollout.after that leaves no Machine outdated is no change.
	case r.Template.Hash() == m.Template.Hash() && !m.Outdated, r.joins(m):
		r.Template = m.Template
		return
	case r.Template == "" && m.Unstoppable != nil && !m.Outdated:
		last = Change{Template: m.Template, Passed: true}
	case r.Template == "":
		last = Change{Template: cmp.Or(m.From, m.Template), Passed: true}
	case r.Previous != nil && r.Started.IsZero():
		last = *r.Previous
	}
	last.Granted, last.Until, last.Approving, last.Finishing = false, time.Time{}, false, false
	if last.Template == m.Template && (!last.Passed || !m.Outdated) {
		r.Change, r.Previous, r.Doubted = last, nil, false
		return
	}

	next := Change{Template: m.Template, From: last.Template.Hash(), Ran: cmp.Or(last.To, m.Ran), Changed: stamp(m.Changed)}
	switch {
	case last.Template == m.Template:
		// Machines of a template that was never recorded have come and gone unseen.
		next.From, next.Changed, next.Revert = m.From, now, m.Available > 0 || m.Unstoppable != nil
	case reverts(last, m.Template):
		next.Revert = true
	case last.pending() && (last.Ended.IsZero() || last.Halted):
		next.From, next.Ran = last.From, last.Ran
	}
	// What a topology meant to give it has come.
	if r.Intended != "" && (m.Intended == "" || m.Intended == r.Intended) {
		next.Changed, next.Seen = r.IntendedSince, r.IntendedSince
	}
	if (last.suspect() || last.Halted) && !slices.Contains(r.Failed, last.Template.Hash()) {
		r.Failed = append(slices.Clip(r.Failed), last.Template.Hash())
	}
	r.Change, r.Previous = next, new(last)
}

// reverts reports whether a template takes a member back from a rollout that it had not come through.
func reverts(c Change, to observe.Template) bool {
	unfinished := c.begun() && (c.Ended.IsZero() || len(c.Failures) > 0 || c.Halt != nil)
	return unfinished && to.Hash() == c.From && to.Hash() != c.Template.Hash()
}

// resume forgets the failures. If they were its own, the soak begins anew.
func (c *Change) resume(at time.Time) {
	if c.Halted {
		c.Failures, c.Replaced, c.Ended, c.Healthy = nil, time.Time{}, time.Time{}, time.Time{}
	}
	c.Halted, c.Halt, c.Stopped, c.Resumed = false, nil, time.Time{}, stamp(at)
}

// advance notes how far the Machines have come, however they came to be new.
func (c *Change) advance(m *Member, now time.Time) {
	if m.Machines > 0 {
		c.Started = cmp.Or(c.Started, now)
	}
	// A record from the future would soak for ever.
	if m.Outdated || c.Ended.After(now.Add(time.Minute)) {
		c.Replaced, c.Ended, c.Healthy = time.Time{}, time.Time{}, time.Time{}
	}
	if !m.Outdated && m.Machines > 0 && c.Ended.IsZero() {
		if c.Replaced = cmp.Or(c.Replaced, now); m.wellAt(c.Replaced) {
			c.Ended = now
		}
	}
}

// wellAt reports whether all Machines that were there at some time are available. Those that have come since do not count, or the
// churn of an autoscaler could keep a stage from ever passing.
func (h Health) wellAt(t time.Time) bool {
	return h.Available > 0 && !h.Short && !slices.ContainsFunc(h.Unhealthy, func(u Unhealthy) bool { return u.Failed || !u.Created.After(t) })
}
