package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/halt"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/member"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/revision"
)

// applyHalts brings each member's progress and the halts up to date, and finds whom those stop.
func (s *schedule) applyHalts() {
	for _, c := range s.candidates {
		c.endHalts()
	}
	for _, c := range s.candidates {
		c.resume()
		if c.Template != "" {
			c.NoteProgress(c.cluster.Cluster)
			c.Advance()
			c.ReplaceLeftBehind()
		}
	}
	for _, c := range s.candidates {
		c.recordFailures()
		c.wants, c.needsTurn = c.Wants(), c.Template != "" && c.NeedsTurn()
	}
	for _, p := range s.policies {
		p.strike()
	}
	for _, c := range s.candidates {
		c.findHalts()
		c.letGo()
	}
	for _, p := range s.policies {
		if !p.missing {
			p.halts.Forget()
		}
	}
}

// endHalts ends those that stop an edit which someone has resumed since.
func (c *candidate) endHalts() {
	for _, in := range c.places() {
		for _, e := range c.wants {
			if d := in.policy.decisions.covering(v1alpha1.ResumeAction, "", e); d != nil {
				in.policy.halts.Resume(in.Subject, e, d.Time.Time)
			}
		}
	}
}

// resume lets a member go on, if someone has asked for that on the member or in a run.
func (c *candidate) resume() {
	for _, in := range c.places() {
		var at time.Time
		if c.ResumeAsked {
			at = c.Now
		}
		wasHalted := len(in.Under.HaltedValues) > 0 || slices.ContainsFunc(in.Under.Failures, func(f v1alpha1.Failure) bool { return f.Halts })
		for _, e := range c.wants {
			if d := in.policy.decisions.covering(v1alpha1.ResumeAction, "", e); d != nil && (len(d.Edits) > 0 || wasHalted) {
				at = preflight.Latest(at, d.Time.Add(time.Millisecond-1).Truncate(time.Millisecond))
			}
		}
		if at.After(in.Under.Resumed.Time) {
			c.Resume(in.Under, at)
		}
	}
	c.ForgetReplaced()
}

func (c *candidate) recordFailures() {
	if c.Audited || c.Template == "" {
		return
	}
	for _, in := range c.placements {
		for _, set := range c.CountFailures(in.At, in.Under) {
			f := halt.Failure{Subject: in.Subject, Current: set.Newest && !c.Unwritten(), Siblings: in.siblings}
			var values []v1alpha1.FieldValue
			for i := range c.State.Edits {
				if e := &c.State.Edits[i]; !e.Final && member.Carries(set, e) {
					f.Edits, values = append(f.Edits, revision.EntryOf(e)), append(values, e.FieldValue)
				}
			}
			change := "the new " + revision.Describe(values)
			if set.Newest {
				change += " (" + member.DescribeChange(c.State.From, c.State.To) + ")"
			}
			failures := slices.DeleteFunc(slices.Clone(in.Under.Failures), func(f v1alpha1.Failure) bool { return f.Template != set.Template })
			f.Message = preflight.Truncate(fmt.Sprintf("The rollout of %s is halted, because %s with %s%s", member.Describe(c.Ref), member.DescribeFailures(failures), change, c.Findings), 4096)
			if c.failed = c.failed || set.Newest; !c.Stale {
				in.policy.halts.Record(f)
			}
		}
	}
}

// siblings returns the values that others got in place of one that has failed. They arrived together with it, or came later to a later
// stage and had nothing else to wait for.
func (in placement) siblings(failed revision.Entry) (values []v1alpha1.FieldValue) {
	p, settle := in.policy, in.policy.Spec.Settle()
	// The entries of each stage, and of all that came before it.
	entries := make([][]revision.Entry, len(p.clusterStages))
	var same, ahead revision.Index
	for _, known := range p.ledger.entries {
		stage := member.PositionNamed(p.RolloutPolicy, v1alpha1.StagePosition{ClusterStage: known.ClusterStage}).Cluster
		entries[stage] = append(entries[stage], entriesOf(known)...)
	}
	for _, c := range p.candidates {
		stage := c.placementIn(p).At.Cluster
		for i := range c.State.Edits {
			e := &c.State.Edits[i]
			if entries[stage] = append(entries[stage], revision.EntryOf(e)); e.FieldValue == failed.FieldValue && !e.Final {
				same.Add(revision.EntryOf(e))
			}
		}
	}
	for stage := range entries {
		for _, c := range p.clusterStages[stage].candidates {
			for e := range c.unpassed {
				entry := revision.EntryOf(e)
				if stage > in.At.Cluster && e.Arrived.After(failed.Arrived) && entry.Matches(failed) && !c.HasMachinesWith(e) && ahead.Alike(entry, settle) == nil {
					values = append(values, e.FieldValue)
				}
			}
		}
		for _, entry := range entries[stage] {
			if ahead.Add(entry); same.Alike(entry, settle) != nil {
				values = append(values, entry.FieldValue)
			}
		}
	}
	return values
}

func sameSort(c *candidate, h *halt.Halt) bool {
	return c.IsControlPlane() == (h.PoolStage == v1alpha1.ControlPlaneStage)
}

func (p *policy) strike() {
	p.halts.Strike(func(h *halt.Halt, value v1alpha1.FieldValue) (witnesses []*v1alpha1.Revision) {
		for _, c := range p.clusterStages[h.At.Cluster].witnesses(value) {
			if sameSort(c, h) {
				witnesses = append(witnesses, &c.State.Wanted)
			}
		}
		return witnesses
	}, func(h *halt.Halt, value v1alpha1.FieldValue) bool {
		c := p.failedIn(h)
		if c == nil || revision.Value(&c.State.Wanted, value.Field) != value.Value {
			return false
		}
		// Machines that recover by themselves must stay well for as long as they could fail. A new try need only pass.
		at, edit := c.placementIn(p).At, revision.Current(c.State, value.Field)
		return !c.failed && !c.Stale && edit != nil && edit.Passed(at.Soak()) || c.Proves(value.Field, at.Watch())
	}, func(h *halt.Halt, sibling v1alpha1.FieldValue) bool {
		return len(p.clusterStages[h.At.Cluster].witnesses(sibling)) > 0 && !slices.ContainsFunc(p.candidates, func(c *candidate) bool {
			return sameSort(c, h) && revision.Has(&c.State.Wanted, sibling)
		})
	})
}

// failedIn returns the member that a halt is of, or nil if that has gone.
func (p *policy) failedIn(h *halt.Halt) *candidate {
	c, known := p.failed[h]
	if !known {
		if i := slices.IndexFunc(p.candidates, func(c *candidate) bool { return h.IsOf(c.subject()) }); i >= 0 {
			c = p.candidates[i]
		}
		p.failed[h] = c
	}
	return c
}

// awaitsRetry returns the member that failed, if that is trying again all the values for which another is halted.
func (c *candidate) awaitsRetry() *candidate {
	for _, in := range c.placements {
		if in.policy.RolloutPolicy != c.halt.At.Policy {
			continue
		}
		other := in.policy.failedIn(c.halt)
		if other != nil && other.halt == nil && !other.idle() && !slices.ContainsFunc(c.haltedValues, func(v v1alpha1.FieldValue) bool {
			return !slices.ContainsFunc(other.wants, func(e revision.Entry) bool { return e.Field == v.Field && c.halt.Has(e.FieldValue) })
		}) {
			return other
		}
	}
	return nil
}

// findHalts notes in a member's state what stops it. Another's failure does not stop one that has rolled: it goes on running what it runs.
func (c *candidate) findHalts() {
	if len(c.wants) == 0 && len(c.State.HaltedTemplates) == 0 && !slices.ContainsFunc(c.State.Policies, func(under v1alpha1.MemberPolicy) bool {
		return len(under.HaltedValues) > 0 || !under.Stop.IsZero() || len(under.Failures) > 0
	}) {
		return
	}
	for _, in := range c.places() {
		found, values := c.haltIn(in)
		switch {
		case found == nil:
			in.Under.Halt = v1alpha1.Time{}
		// The time of one that is not stored changes with every plan.
		case found.Run > 0 || in.Under.Halt.IsZero():
			in.Under.Halt = v1alpha1.At(found.Time.Time)
		}
		if found != nil && (c.halt == nil || found.IsOf(in.Subject)) {
			c.halt = found
		}
		c.halts = append(c.halts, found)
		in.Under.HaltedValues, c.haltedValues = values, append(c.haltedValues, values...)

		stop := in.policy.halts.Stop(in.Subject)
		if in.Under.Stop = (v1alpha1.Time{}); stop != nil && c.needsTurn && len(c.Unpassed()) > 0 {
			c.stop, c.halts, in.Under.Stop = stop, append(c.halts, stop), v1alpha1.At(stop.Time.Time)
		}
	}
	c.failed = c.halt != nil && (c.failed || c.halt.IsOf(c.subject()))
	c.HaltTemplates(c.haltedValues)
}

func (c *candidate) haltIn(in placement) (found *halt.Halt, values []v1alpha1.FieldValue) {
	for _, e := range c.wants {
		h, edit := in.policy.halts.Stopping(in.Subject, e), revision.Current(c.State, e.Field)
		switch {
		case h == nil:
			continue
		case h.IsOf(in.Subject):
			found = h
		// It would make nothing that its stage does not run already.
		case (c.State.New || c.OnDelete) && in.stages[0] != nil && len(in.stages[0].witnesses(e.FieldValue)) > 0,
			!c.needsTurn && !c.failed && edit != nil && !edit.Rolled.IsZero():
			continue
		}
		found, values = cmp.Or(found, h), append(values, e.FieldValue)
	}
	if h := in.policy.halts.Remembered(in.Subject); found == nil && h != nil && (c.needsTurn || c.State.New) {
		return h, in.Under.HaltedValues
	}
	return found, values
}

// waitForHalt leaves the cause to the member that has failed, so that it is told once.
func (c *candidate) waitForHalt() *wait {
	h := c.halt
	switch {
	case h == nil && c.stop == nil:
		return nil
	case c.needsTurn && !c.failed && c.waitForPolicies() != nil:
		return c.waitForPolicies()
	case h == nil:
		return waitf(v1alpha1.HaltedReason, "%s", c.stop.Message)
	case c.failed && h.IsOf(c.subject()):
		return waitf(v1alpha1.HaltedReason, "%s. %s. To try again as it is: %s", h.Message, c.WayOut, member.ResumeCommand(c.Ref))
	}
	if other := c.awaitsRetry(); other != nil && c.stop == nil {
		reason := v1alpha1.WaitingForClustersReason
		if other.cluster == c.cluster {
			reason = v1alpha1.WaitingForPoolsReason
		}
		return waitf(reason, "Its change of %s waits until %s has passed that, as it failed there before", revision.Describe(c.haltedValues), member.Describe(other.Ref))
	}
	cause := "is halted, and the halt's RolloutRun is missing"
	if _, failed := h.Failed(); h.Member != "" {
		cause = "is like that with which " + member.Describe(failed) + " failed"
	} else if h.Run > 0 {
		cause = "is halted"
	}
	advice := "Revert or fix that here too"
	if c.KeepsVersion && slices.ContainsFunc(c.haltedValues, func(v v1alpha1.FieldValue) bool { return v.Field == revision.Version }) {
		advice = c.WayOut
	}
	return waitf(v1alpha1.HaltedReason, "Its change of %s %s. %s. To let it go on as it is: %s",
		revision.Describe(c.haltedValues), cause, advice, halt.ResumeCommand(h.At.Policy.Namespace))
}
