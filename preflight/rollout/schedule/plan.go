package schedule

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/halt"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/member"
)

// Plan is what Schedule has decided.
type Plan struct {
	// Members has a decision for each member, by its cluster.
	Members  map[client.ObjectKey][]Decision
	Policies map[client.ObjectKey]*Standing
	// Runs are those to write, which is done first, and Expired those to delete.
	Runs, Expired []*v1alpha1.RolloutRun
	// States are the ClusterRollouts to write, the most urgent first.
	States []StateChange
	Minors Minors
	// WakeAt is when the plan could change with nothing but the time, or zero.
	WakeAt time.Time
}

// Decision is what one member's state is to be, and what its condition is to say.
type Decision struct {
	Member *member.Member
	// Before and State are empty where there is none.
	Before, State *v1alpha1.MemberRollout
	// Phase is that of State, and is also set where none is stored.
	Phase v1alpha1.Phase
	// Condition has no reason for a member that is to have none.
	Condition metav1.Condition
	// Approval is the last one of its edits, if they need any.
	Approval *v1alpha1.RunDecision
}

// Standing is how one policy stands.
type Standing struct {
	Policy *v1alpha1.RolloutPolicy
	// Run is the number of its last run.
	Run      int32
	Calendar calendar.State
	// Invalid is set if its windows cannot be read, and Disagreement if another policy has another order.
	Invalid      error
	Disagreement string
	// Members has those that it governs.
	Members []Placed
	// Halts says what stops any of them, once for each cause.
	Halts     []string
	Attention []Attention
}

// Placed is a member in a stage.
type Placed struct {
	*Decision
	At member.Position
}

// Attention is something that only a person can end.
type Attention struct {
	// Reason is that of a halt, UntriedReason, or AwaitingApprovalReason with the Stage to approve.
	Reason, Stage string
	// Cluster is the first that waits for it. It is empty for a stop that nothing waits for yet.
	Cluster client.ObjectKey
}

// StateChange is a ClusterRollout that has yet to be stored.
type StateChange struct {
	Cluster *member.Cluster
	Spec    *v1alpha1.ClusterRolloutSpec
	// Urgency is 2 if it stops a member, and else 1 if it lets one go.
	Urgency int
}

func (s *schedule) plan(minors Minors) Plan {
	plan := Plan{Members: make(map[client.ObjectKey][]Decision, len(s.clusters)), Policies: map[client.ObjectKey]*Standing{}, Minors: minors}
	for key, p := range s.policies {
		if !p.missing {
			plan.Policies[key] = p.standing()
		}
	}
	for _, in := range s.clusters {
		absent, decisions := s.forget(in), make([]Decision, len(in.candidates))
		for i, c := range in.candidates {
			decisions[i] = c.decision()
			for _, place := range c.placements {
				if standing := plan.Policies[client.ObjectKeyFromObject(place.policy)]; decisions[i].Condition.Reason != "" {
					standing.Members = append(standing.Members, Placed{&decisions[i], place.At})
				}
			}
			s.wake(c.WakeAt)
		}
		plan.Members[in.Key] = decisions
		if change, due := stateChange(in.Cluster, decisions, absent); due {
			plan.States = append(plan.States, change)
		}
	}
	slices.SortStableFunc(plan.States, func(a, b StateChange) int { return b.Urgency - a.Urgency })
	for key, p := range s.policies {
		s.finishRuns(p)
		changed, expired := p.changedRuns()
		plan.Runs, plan.Expired = append(plan.Runs, changed...), append(plan.Expired, expired...)
		if !p.missing && len(p.runs) > 0 {
			plan.Policies[key].Run = p.runs[len(p.runs)-1].Spec.Number
		}
	}
	plan.WakeAt = s.wakeAt
	return plan
}

var noState = &v1alpha1.MemberRollout{}

func (c *candidate) decision() Decision {
	d := Decision{Member: c.Member, Before: cmp.Or(c.Stored, noState), State: c.State, Phase: c.State.Phase, Approval: c.approval()}
	d.Condition = metav1.Condition{Type: v1alpha1.RolloutAdmittedCondition, Status: metav1.ConditionFalse, Reason: c.reason, Message: c.message}
	switch {
	case c.OnDelete && c.reason != v1alpha1.HaltedReason:
		d.Condition = metav1.Condition{}
	case c.wait == nil && c.reason != v1alpha1.StalledReason && c.reason != v1alpha1.StepSoakingReason:
		d.Condition.Status = metav1.ConditionTrue
	case c.Audited:
		d.Condition.Message = "Audit mode, or this would hold: " + c.message
	}
	// The placements point into the list, so it is left as it is.
	if dropped := func(under v1alpha1.MemberPolicy) bool { return under.Policy == "" }; slices.ContainsFunc(c.State.Policies, dropped) {
		c.State.Policies = slices.DeleteFunc(slices.Clone(c.State.Policies), dropped)
	}
	switch {
	case c.Audited || c.released():
		d.State = noState
	case !c.recorded():
		d.State = d.Before
	}
	return d
}

func stateChange(c *member.Cluster, decisions []Decision, absent []v1alpha1.MemberRollout) (change StateChange, due bool) {
	if c.ReadOnly {
		return change, false
	}
	kept := len(absent)
	for _, d := range decisions {
		if d.State != noState {
			kept++
		}
		due = due || d.Member.ResumeAsked && !d.Member.Stale || !reflect.DeepEqual(d.Before, d.State) && !equality.Semantic.DeepEqual(d.Before, d.State)
	}
	if !due && (c.State == nil && kept == 0 || c.State != nil && !c.Moved() && kept == len(c.State.Spec.Members)) {
		return change, false
	}
	change = StateChange{Cluster: c, Spec: &v1alpha1.ClusterRolloutSpec{ClusterUID: string(c.UID), Members: absent}}
	for _, d := range decisions {
		if change.Urgency = max(change.Urgency, d.urgency()); d.State != noState {
			change.Spec.Members = append(change.Spec.Members, *d.State)
		}
	}
	return change, true
}

func (d Decision) urgency() int {
	before, after := d.Before, d.State
	switch was, is := before.Phase == v1alpha1.RollingPhase, after.Phase == v1alpha1.RollingPhase; {
	case !is && (was || before.Finishing != after.Finishing) || after.Admitted.Before(before.Admitted.Time) || after.KeepsOld > before.KeepsOld || !slices.Equal(before.HaltedTemplates, after.HaltedTemplates):
		return 2
	case was != is || before.HooksMayRun != after.HooksMayRun || before.Admitted != after.Admitted || before.Step != after.Step || before.KeepsOld != after.KeepsOld:
		return 1
	}
	return 0
}

func (p *policy) standing() *Standing {
	standing := &Standing{Policy: p.RolloutPolicy, Calendar: p.calendar, Invalid: p.invalid, Disagreement: p.disagreement, Members: make([]Placed, 0, len(p.candidates))}
	attend := func(a Attention) {
		if !slices.ContainsFunc(standing.Attention, func(known Attention) bool { return known.Reason == a.Reason && known.Stage == a.Stage }) {
			standing.Attention = append(standing.Attention, a)
		}
	}
	var causes []*halt.Halt
	others := map[string][]string{}
	for _, c := range slices.Concat(p.candidates, p.held) {
		if c.wait == nil || c.Audited {
			continue
		} else if c.wait.needs == p {
			attend(Attention{c.reason, c.wait.stage, c.cluster.Key})
		}
		for _, h := range c.halts {
			if h == nil || h.At.Policy != p.RolloutPolicy || c.reason != v1alpha1.HaltedReason {
				continue
			}
			attend(Attention{Reason: h.Reason, Cluster: c.cluster.Key})
			if _, known := others[h.Message]; !known {
				causes, others[h.Message] = append(causes, h), nil
			}
			if !h.IsOf(c.subject()) {
				others[h.Message] = append(others[h.Message], c.Namespace+"/"+c.Name)
			}
		}
	}
	if stop := p.halts.List.Stop(halt.Subject{Under: &v1alpha1.MemberPolicy{}}); stop != nil && !slices.Contains(causes, stop) {
		attend(Attention{Reason: stop.Reason})
		causes = append(causes, stop)
	}
	for _, h := range causes {
		standing.Halts = append(standing.Halts, h.Describe(others[h.Message]))
	}
	return standing
}
