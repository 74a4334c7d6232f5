package rollout

import (
	"fmt"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// keptHalts is how many halts that were resumed a run remembers.
const keptHalts = 32

// halt is one that is in force, during a Schedule.
type halt struct {
	*v1alpha1.RunHalt
	// order is the index of its cluster stage and of its pool stage.
	order [2]int
	// proving is the stage in which a fix must pass: its own, or the next if that has no member left. fixed is when that got a new
	// change, and is zero until then.
	proving [2]int
	fixed   time.Time
}

func micro(t time.Time) metav1.MicroTime { return metav1.NewMicroTime(stamp(t)) }

func sameHalt(a, b *v1alpha1.RunHalt) bool {
	return a.Time.Equal(&b.Time) && a.Cluster == b.Cluster && a.Member == b.Member
}

// resumedAt returns when someone ended a halt, or zero.
func (p *policy) resumedAt(h *v1alpha1.RunHalt) time.Time {
	for i := range p.run.Halts {
		if known := &p.run.Halts[i]; sameHalt(known, h) && !known.Resumed.IsZero() {
			return known.Resumed.Time
		}
	}
	for _, d := range p.run.Decisions {
		if d.Action == v1alpha1.ResumeAction && d.Time.After(h.Time.Time) {
			return d.Time.Time
		}
	}
	return time.Time{}
}

// resumedAt returns when someone ended the halt in a member's record, or zero.
func (c *candidate) resumedAt() (at time.Time) {
	for _, in := range c.placements {
		if h := c.Record.Halt; h != nil {
			at = latest(at, in.policy.resumedAt(&h.RunHalt))
		}
	}
	return at
}

// newHalt returns a halt that begins at a member. Its stage is for each policy to fill in.
func (c *candidate) newHalt(reason string, of *Change, changesUntil, now time.Time, cause string) *RecordedHalt {
	return &RecordedHalt{RunHalt: v1alpha1.RunHalt{
		Time: micro(now), ChangesUntil: micro(changesUntil), Cluster: c.cluster.Key.String(), Member: c.String(), Template: string(of.Template.Hash()), Reason: reason,
		Message: preflight.Truncate(cause, 4096),
	}}
}

// findHalts adds to the runs what a member has to say: that it has failed, that it has given up a change which may be bad, or that it
// remembers a halt.
func (s *schedule) findHalts(c *candidate) {
	r := &c.record
	if stored := &c.Record; stored.Halted && stored.Halt != nil && r.Template == stored.Template && !r.Halted {
		for _, in := range c.placements {
			in.policy.end(&stored.Halt.RunHalt, r.Resumed)
		}
	}
	if r.Halted && (r.Halt == nil || r.Halt.Policy != "") {
		r.Halt = c.newHalt(v1alpha1.FailedReason, &r.Change, s.now, s.now, fmt.Sprintf("The rollout of %s is halted, because %s. %s. To try again as it is: %s",
			c.describe(), describeFailures(r.Failures)+c.Findings, c.WayOut, ResumeCommand(c.Ref)))
		c.adoptHalt()
	}
	for _, in := range c.placements {
		switch h := r.Halt; {
		case h == nil:
		case h.Policy == "":
			in.policy.add(h.RunHalt, in.position(), r.Changed)
		case h.Policy == in.policy.key || !c.governedBy(h.Policy):
			in.policy.add(h.RunHalt, h.StagePosition, h.Time.Time)
		}
	}
	s.findAbandoned(c)
}

// adoptHalt gives a member's new halt the times that a run already has for it. The run is stored first, and so may be a plan ahead.
func (c *candidate) adoptHalt() {
	h := &c.record.Halt.RunHalt
	for _, in := range c.placements {
		for _, known := range in.policy.run.Halts {
			if known.Cluster == h.Cluster && known.Member == h.Member && known.Template == h.Template && known.Reason == h.Reason &&
				known.Time.After(c.record.Resumed) && !known.Time.Time.Before(stamp(c.record.Seen)) && in.policy.resumedAt(&known).IsZero() {
				h.Time, h.ChangesUntil = known.Time, known.ChangesUntil
			}
		}
	}
}

// findAbandoned halts the runs in which a member has left its stage, or its change, while that was in doubt. Otherwise any way
// of making a failing member disappear would let the later stages go on.
func (s *schedule) findAbandoned(c *candidate) {
	r := &c.record
	change, movedOn := &r.Change, !r.Started.IsZero() || r.Revert
	if r.Previous != nil {
		change = r.Previous
	}
	wentBack := change != &r.Change && r.Template.Hash() == change.From && !change.soaked(c.longestSoak())
	doubtful := len(change.Failures) > 0 && !change.soaked(c.longestSoak()) || change.Doubted ||
		change == &r.Change && (c.Available == 0 || len(c.Unhealthy) > 0)
	for _, place := range c.Record.Policies {
		p := s.byKey[place.Policy]
		if p == nil || !change.begun() || change.Halt != nil || !wentBack && !doubtful || c.ReadOnly {
			continue
		}
		i := slices.IndexFunc(c.placements, func(in placement) bool { return in.policy == p })
		left := i < 0 && r.Lost.IsZero() || i >= 0 && c.placements[i].position() != place.StagePosition
		if left || movedOn && change != &r.Change {
			p.add(c.newHalt(v1alpha1.AbandonedReason, change, change.Started, s.now, fmt.Sprintf(
				"The run is halted, because %s gave up its change before that had passed. %s", c.describe(), p.wayOut())).RunHalt,
				place.StagePosition, change.Changed)
		}
	}
	if movedOn {
		r.Previous = nil
	}
}

func (p *policy) wayOut() string {
	return "Revert or fix that change in every pool that got it. To let it go on as it is: clusterctl preflight rollout resume -n " + p.Namespace
}

// add records a halt of a stage, unless the run has one there that already stops the changes of that time.
func (p *policy) add(h v1alpha1.RunHalt, at v1alpha1.StagePosition, changed time.Time) {
	h.StagePosition = at
	if !slices.ContainsFunc(p.run.Halts, func(known v1alpha1.RunHalt) bool {
		return sameHalt(&known, &h) || known.StagePosition == at && (known.Reason == v1alpha1.StoppedReason) == (h.Reason == v1alpha1.StoppedReason) && known.Resumed.IsZero() && !known.ChangesUntil.Time.Before(changed)
	}) {
		p.run.Halts = append(p.run.Halts, h)
	}
}

func (p *policy) end(h *v1alpha1.RunHalt, at time.Time) {
	for i := range p.run.Halts {
		if known := &p.run.Halts[i]; sameHalt(known, h) && known.Resumed.IsZero() {
			known.Resumed = micro(at)
		}
	}
}

// settleHalts works out which of the run's halts are in force, and whose stage has a fix.
func (p *policy) settleHalts() {
	resumed := 0
	for i := len(p.run.Halts) - 1; i >= 0; i-- {
		if at := p.resumedAt(&p.run.Halts[i]); !at.IsZero() {
			p.run.Halts[i].Resumed = micro(at)
			if resumed++; resumed > keptHalts {
				p.run.Halts = slices.Delete(p.run.Halts, i, i+1)
			}
		}
	}
	for i := range p.run.Halts {
		if h := (halt{RunHalt: &p.run.Halts[i]}); h.Resumed.IsZero() {
			// A stage that the policy no longer has could have been the first.
			h.order, _ = p.orderOf(h.StagePosition)
			h.proving = p.firstFrom(h.order)
			h.fixed = p.fixOf(h)
			p.halts = append(p.halts, h)
		}
	}
}

// firstFrom returns the first stage that has a member, from some stage on.
func (p *policy) firstFrom(from [2]int) [2]int {
	first := [2]int{math.MaxInt}
	for _, c := range p.candidates {
		if order := c.placementIn(p).order(); !c.record.OptedOut && slices.Compare(order[:], from[:]) >= 0 && slices.Compare(order[:], first[:]) < 0 {
			first = order
		}
	}
	return first
}

// fixOf returns when the stage of a halt got a new change, or zero. While the member that failed carries the halted change, it has none.
func (p *policy) fixOf(h halt) (fixed time.Time) {
	for _, c := range p.candidates {
		r := &c.record
		switch {
		case r.Halted && r.Halt != nil && sameHalt(&r.Halt.RunHalt, h.RunHalt):
			return time.Time{}
		case c.placementIn(p).order() == h.proving && h.isNew(&r.Change) && !r.Revert && !r.OptedOut && !c.Audited:
			fixed = latest(fixed, r.Changed)
		}
	}
	return fixed
}

func (h halt) byHand() bool { return h.Reason == v1alpha1.StoppedReason }

func (h halt) isNew(c *Change) bool {
	return c.Changed.After(h.ChangesUntil.Time) && string(c.Template.Hash()) != h.Template
}

// isAfter reports whether a halt is in a later stage than a member. Pool stages give an order only within a cluster.
func (h halt) isAfter(cluster client.ObjectKey, order [2]int) bool {
	return order[0] < h.order[0] || order[0] == h.order[0] && cluster.String() == h.Cluster && order[1] < h.order[1]
}

// newHaltOf returns a halt that is certain to stop a pool, and that its record has yet to show.
func newHaltOf(pool *observe.Pool, r *Record) *v1alpha1.RunHalt {
	for _, known := range pool.Cluster.NewHalts {
		if !r.pending() || !r.Resumed.Before(known.Time.Time) || !r.Started.Before(known.Time.Time) || !slices.Contains(pool.RolloutPolicies(), known.Policy) {
			continue
		}
		h := halt{RunHalt: &known.RunHalt}
		h.order, _ = (&policy{RolloutPolicy: known.Policy}).orderOf(h.StagePosition)
		order := positionIn(pool.Cluster, known.Policy, stageOf(known.Policy.Spec.PoolStages, pool.Object.GetLabels())).Order
		if h.byHand() || !h.isAfter(pool.Cluster.Key, order) && !h.isNew(&r.Change) {
			return h.RunHalt
		}
	}
	return nil
}

// stops reports whether a halt stops a member. One that came with the fix, or after it, waits for the earlier stages as usual.
func (h halt) stops(c *candidate, in placement) bool {
	r := &c.record
	marked := r.Halt != nil && sameHalt(&r.Halt.RunHalt, h.RunHalt)
	switch {
	case !r.pending() || !r.Resumed.Before(h.Time.Time):
		return false
	case h.byHand():
		return true
	case h.isAfter(c.cluster.Key, in.order()) && !marked:
		return false
	case !h.isNew(&r.Change) || h.fixed.IsZero():
		return true
	}
	return in.order() != h.proving && r.Changed.Before(h.fixed.Add(-in.policy.settle()))
}

// stop notes in a member's record which halt stops it, if any.
func (c *candidate) stop() {
	var (
		found   *RecordedHalt
		stopped time.Time
	)
	for _, in := range c.placements {
		for _, h := range in.policy.halts {
			if !h.stops(c, in) {
				continue
			}
			if found == nil || h.Time.After(found.Time.Time) {
				found = &RecordedHalt{*h.RunHalt, in.policy.key}
			}
			if h.byHand() {
				stopped = latest(stopped, stamp(h.Time.Time))
			}
		}
	}
	// Without its policy there is no telling whether the halt is over.
	if len(c.missing) == 0 || found != nil {
		if c.record.Stopped = stopped; !c.record.Halted {
			c.record.Halt = found
		}
	}
}

// outranks reports whether a member's halt is newer than an override, which was then not meant for it. An override's time is in whole
// seconds, and where that leaves doubt a stop wins.
func (c *Change) outranks(o *preflight.Override) bool {
	return c.Halt != nil && o.Since.Before(c.Halt.Time.Truncate(time.Second)) || !c.Stopped.IsZero() && !o.Since.After(c.Stopped)
}
