package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// arrivalTime is how long the members of a policy that was created anew are given to follow it, as in a move.
const arrivalTime = 10 * time.Minute

// RunName returns the name of one of a policy's runs.
func RunName(policy string, number int32) string { return fmt.Sprintf("%.240s-%d", policy, number) }

// LastRun returns that of a policy among some runs, or nil.
func LastRun(runs []v1alpha1.RolloutRun, policy metav1.Object) (last *v1alpha1.RolloutRun) {
	for i := range runs {
		if run := &runs[i]; run.Namespace == policy.GetNamespace() && run.Spec.PolicyName == policy.GetName() && (last == nil || run.Spec.Number > last.Spec.Number) {
			last = run
		}
	}
	return last
}

// HistoryLimit returns how many runs of a policy are kept.
func HistoryLimit(p *v1alpha1.RolloutPolicy) int32 {
	return cmp.Or(p.Spec.HistoryLimit, defaultHistoryLimit)
}

// continueRun begins from the policy's last run if that is open, and else from one that is stored only if it turns out to be needed.
func (p *policy) continueRun(last *v1alpha1.RolloutRun) {
	if p.stored = last != nil && last.Spec.Ended.IsZero(); p.stored {
		p.run = last.Spec.DeepCopy()
	} else {
		p.run = NextRun(p.RolloutPolicy, last)
	}
	p.unstarted = p.run.Started.IsZero()
	for _, d := range p.run.Decisions {
		stop := v1alpha1.RunHalt{Time: d.Time, ChangesUntil: d.Time, Reason: v1alpha1.StoppedReason}
		if d.Action == v1alpha1.StopAction && p.resumedAt(&stop).IsZero() && !slices.ContainsFunc(p.run.Halts, func(h v1alpha1.RunHalt) bool { return sameHalt(&h, &stop) }) {
			stop.Message = fmt.Sprintf("%s was stopped by %s (%s). To go on: clusterctl preflight rollout resume -n %s", p, d.By, preflight.Quote(d.Reason), p.Namespace)
			p.run.Halts = append(p.run.Halts, stop)
		}
	}
}

// NextRun returns the run that follows one which has ended, or nil. The last approval of a version for each stage is carried over, since
// a run may end while the edits that were approved are still being refused.
func NextRun(policy *v1alpha1.RolloutPolicy, last *v1alpha1.RolloutRun) *v1alpha1.RolloutRunSpec {
	before := &cmp.Or(last, &v1alpha1.RolloutRun{}).Spec
	run := &v1alpha1.RolloutRunSpec{PolicyName: policy.Name, PolicyUID: string(policy.UID), Number: before.Number + 1}
	for _, d := range before.Decisions {
		if d.Version != "" {
			run.Decisions = append(slices.DeleteFunc(run.Decisions, func(earlier v1alpha1.RunDecision) bool { return earlier.Stage == d.Stage }), d)
		}
	}
	return run
}

// openRun dates a new run from its first change, which may be older than the run if an earlier record of it was lost.
func (s *schedule) openRun(p *policy) {
	if p.run.Started.IsZero() {
		first := stamp(s.now)
		for _, c := range p.candidates {
			if c.hasChange() && !c.record.OptedOut && c.record.Ended.IsZero() {
				first = preflight.Earliest(first, c.changed())
			}
		}
		p.run.Started = micro(first)
	}
	complete := len(p.candidates) > 0 && !slices.ContainsFunc(p.candidates, func(c *candidate) bool { return c.cluster.Paused })
	if ends := p.CreationTimestamp.Add(arrivalTime); complete || !s.now.Before(ends) {
		p.run.PolicyUID = string(p.UID)
	} else if p.arriving = !p.unstarted && p.run.PolicyUID != string(p.UID); p.arriving {
		s.wake(ends)
	}
}

// tally is what the members of one stage, in all clusters, have done in this run.
type tally struct {
	// started is when the first began, and newest when the last change that one has begun arrived.
	started, newest time.Time
	// unfinished counts those that have yet to pass with their change.
	unfinished int
}

// changedIn reports whether the member has had a change during a policy's run.
func (c *candidate) changedIn(p *policy) bool { return !c.Audited && (c.hasChange() || c.rolledIn(p)) }

func (p *policy) tallies() map[v1alpha1.StagePosition]*tally {
	tallies := map[v1alpha1.StagePosition]*tally{}
	for _, c := range p.candidates {
		if !c.changedIn(p) {
			continue
		}
		in, r := c.placementIn(p), &c.record
		t := tallies[in.position()]
		if t == nil {
			t = &tally{}
			tallies[in.position()] = t
		}
		if c.hasChange() && !r.OptedOut && (r.Halt != nil || !r.soaked(in.longestSoak())) {
			t.unfinished++
		}
		if !r.Started.Before(p.run.Started.Time) && !r.Revert {
			t.started, t.newest = preflight.Earliest(t.started, r.Started), latest(t.newest, r.Changed)
		}
	}
	return tallies
}

// haltAbandonedStages halts the run if a stage that had begun has no member with a change left. This needs no record on a member,
// and so holds for one that was deleted while no manager ran.
func (s *schedule) haltAbandonedStages(p *policy) {
	if p.arriving {
		return
	}
	for i := range p.run.Stages {
		stage := &p.run.Stages[i]
		if _, exists := p.orderOf(stage.StagePosition); stage.Result != "" || !exists || slices.ContainsFunc(p.candidates, func(c *candidate) bool {
			return c.changedIn(p) && c.placementIn(p).position() == stage.StagePosition
		}) {
			continue
		}
		stage.Result, stage.Ended = v1alpha1.AbandonedReason, micro(s.now)
		p.add(v1alpha1.RunHalt{
			Time: micro(s.now), ChangesUntil: micro(preflight.Earliest(s.now, stage.Changed.Add(p.settle()))), Reason: v1alpha1.AbandonedReason,
			Message: fmt.Sprintf("The run is halted, because the stage %s of %s began a change, and no longer has a member with it. %s",
				cmp.Or(stageName(&p.Spec, stage.StagePosition), "(all)"), p, p.wayOut()),
		}, stage.StagePosition, stage.Changed.Time)
	}
}

// finishRun records how the stages stand, and returns the run to store, or nil if there is none.
func (s *schedule) finishRun(p *policy) *v1alpha1.RolloutRunSpec {
	open := p.arriving || slices.ContainsFunc(p.candidates, (*candidate).keepsRunOpen)
	if !open && !p.stored {
		return nil
	} else if !open && p.unstarted {
		p.run.Started = metav1.MicroTime{}
		return p.run
	}
	for position, t := range p.tallies() {
		i := slices.IndexFunc(p.run.Stages, func(stage v1alpha1.RunStage) bool { return stage.StagePosition == position })
		if i < 0 && t.started.IsZero() {
			continue
		} else if i < 0 {
			i, p.run.Stages = len(p.run.Stages), append(p.run.Stages, v1alpha1.RunStage{StagePosition: position, Started: micro(t.started)})
		}
		stage := &p.run.Stages[i]
		if t.newest.After(stage.Changed.Add(p.settle())) {
			stage.Changed = micro(t.newest)
		}
		switch {
		case t.unfinished > 0 && t.started.IsZero():
		case t.unfinished > 0:
			stage.Result, stage.Ended = "", metav1.MicroTime{}
		case stage.Result == "":
			stage.Result, stage.Ended = v1alpha1.PassedReason, micro(s.now)
		}
	}
	slices.SortFunc(p.run.Stages, func(a, b v1alpha1.RunStage) int {
		return cmp.Or(a.Started.Compare(b.Started.Time), cmp.Compare(a.ClusterStage, b.ClusterStage), cmp.Compare(a.PoolStage, b.PoolStage))
	})
	if !open && !slices.ContainsFunc(p.halts, halt.byHand) {
		p.run.Ended = micro(s.now)
	}
	return p.run
}

// keepsRunOpen goes by the stored halt too. Were the run ended first, that would open the next one.
func (c *candidate) keepsRunOpen() bool {
	done := c.reason == v1alpha1.UpToDateReason || c.reason == v1alpha1.PausedReason && c.record.OptedOut
	return !c.Audited && (!done || c.Record.Halt != nil)
}
