package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
)

// Plan is what Schedule has decided.
type Plan struct {
	// Members has a decision for each member, by its cluster.
	Members map[client.ObjectKey][]Decision
	// Policies has the status of each policy.
	Policies map[client.ObjectKey]v1alpha1.RolloutPolicyStatus
	// WakeAt is when the plan could change with nothing but the time, or zero.
	WakeAt time.Time
}

// Decision is what one pool is to record, and what its condition is to say.
type Decision struct {
	Member    *Member
	Record    Record
	Condition metav1.Condition
}

// schedule is one call of Schedule.
type schedule struct {
	now, wakeAt time.Time
	policies    map[client.ObjectKey]*policy
	candidates  []*candidate
}

// Schedule decides who may roll. It is given every policy, and every cluster that those select. It changes neither.
//
// A member stops counting against the limits only once that is stored. So the decisions are safe to store in any order, or only in
// part, and the caller asks again after storing them.
func Schedule(policies []*v1alpha1.RolloutPolicy, fleet []*Cluster, now time.Time) Plan {
	s := &schedule{now: now, policies: map[client.ObjectKey]*policy{}}
	for _, p := range policies {
		s.addPolicy(p)
	}
	for _, c := range fleet {
		s.addCluster(c)
	}
	// A pool that was interrupted goes on before another begins.
	slices.SortFunc(s.candidates, func(a, b *candidate) int {
		return cmp.Or(cmp.Compare(rank(a.record.Started.IsZero()), rank(b.record.Started.IsZero())), byName(a, b))
	})
	for _, t := range s.candidates {
		t.joinStages()
	}
	var disagreements map[*policy]string
	if canDisagree(s.candidates) {
		s.breakCycles()
		disagreements = s.disagreements()
	}

	plan := Plan{Members: map[client.ObjectKey][]Decision{}, Policies: map[client.ObjectKey]v1alpha1.RolloutPolicyStatus{}}
	for _, t := range s.candidates {
		record := s.decide(t)
		if t.Audited {
			record = Record{}
		}
		if t.ReadOnly {
			record = t.Record
		}
		plan.Members[t.cluster.Key] = append(plan.Members[t.cluster.Key], Decision{t.Member, record, t.condition()})
	}
	for key, p := range s.policies {
		plan.Policies[key] = p.status(disagreements[p])
	}
	plan.WakeAt = s.wakeAt
	return plan
}

func rank(later bool) int {
	if later {
		return 1
	}
	return 0
}

func byName(a, b *candidate) int {
	return cmp.Or(cmp.Compare(a.cluster.Key.Namespace, b.cluster.Key.Namespace), cmp.Compare(a.cluster.Key.Name, b.cluster.Key.Name), cmp.Compare(a.Name, b.Name))
}

func (s *schedule) wake(at time.Time) {
	if at.After(s.now) {
		s.wakeAt = preflight.Earliest(s.wakeAt, at)
	}
}

func (s *schedule) addPolicy(stored *v1alpha1.RolloutPolicy) {
	p := &policy{RolloutPolicy: stored, poolStages: map[*Cluster][]*stage{}, rolling: map[*Cluster]int{}}
	p.clusterStages = newStages(p, p.Spec.ClusterStages)
	if times, errs := calendar.New(&p.Spec); len(errs) > 0 {
		p.invalid = errs[0]
	} else {
		p.calendar = times.At(s.now)
	}
	s.wake(p.calendar.Recheck)
	s.policies[client.ObjectKeyFromObject(stored)] = p
}

func (s *schedule) addCluster(c *Cluster) {
	stages := map[*policy]*stage{}
	for _, place := range c.Stages {
		p := s.policies[client.ObjectKeyFromObject(place.Policy)]
		stages[p], p.poolStages[c] = p.clusterStages[place.Stage], newStages(p, p.Spec.PoolStages)
		if c.Upgrading {
			stages[p].busy, stages[p].upgrading = true, append(stages[p].upgrading, c)
		}
	}
	for _, pool := range c.Members {
		record, deadline := progress(pool, s.now)
		s.wake(deadline)
		t := &candidate{Member: pool, cluster: c, record: record}
		for _, place := range pool.Stages {
			p := s.policies[client.ObjectKeyFromObject(place.Policy)]
			t.placements = append(t.placements, placement{p, stages[p], p.poolStages[c][place.Stage]})
		}
		s.candidates = append(s.candidates, t)
	}
}

func (t *candidate) joinStages() {
	for _, s := range t.placements {
		s.ofClusters.add(t)
		s.ofPools.add(t)
		s.policy.candidates = append(s.policy.candidates, t)
		if t.record.Halted {
			s.policy.halted = append(s.policy.halted, t)
		}
		if t.Record.Granted {
			s.policy.rolling[t.cluster]++
		}
	}
}

func (t *candidate) say(reason, format string, args ...any) {
	t.reason, t.message = reason, fmt.Sprintf(format, args...)
}

func (t *candidate) condition() metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.RolloutAdmittedCondition, Status: metav1.ConditionFalse, Reason: t.reason, Message: t.message}
	if t.reason == v1alpha1.UpToDateReason || t.reason == v1alpha1.RollingReason || t.reason == v1alpha1.SoakingReason {
		c.Status = metav1.ConditionTrue
	} else if t.Audited {
		c.Message = "Audit mode, or this would hold: " + c.Message
	}
	return c
}

// decide sets a pool's reason, and returns its record.
func (s *schedule) decide(t *candidate) Record {
	r := t.record
	r.Granted, r.Approving, r.Until = false, false, time.Time{}
	switch {
	// It need not be admitted, but its failures count and its stage soaks as usual.
	case t.Override != "" && t.Outdated && !t.Paused:
		t.say(v1alpha1.RollingReason, "The pool rolls out of turn, under %s", t.Override)
		r.Template, r.From, r.Started = t.Template, cmp.Or(r.From, t.From), cmp.Or(r.Started, stamp(s.now))
	case r.Halted:
		t.say(v1alpha1.HaltedReason, "%s", haltMessage(t.Ref, r))
	case t.Paused && t.unfinished():
		t.say(v1alpha1.PausedReason, "The pool is paused, and delays no other. To let it roll: %s", t.Resume())
	case t.Outdated:
		r = s.admit(t, r)
	case t.unfinished():
		t.say(v1alpha1.RollingReason, "Its last Machines are on their way%s", t.failures())
		r.Granted = t.record.Granted && !t.Held
	case r.Ended.IsZero() || !s.soaks(t):
		t.say(v1alpha1.UpToDateReason, "")
		// The end is stored first, so that it is announced.
		if t.Record.Granted && !r.Ended.IsZero() {
			return r
		}
		return Record{}
	}
	if r.Started.IsZero() && !r.Approving {
		return Record{}
	}
	return r
}

// soaks reports whether a pool that has rolled is still watched for failures: until each of its stages that soaks is over.
func (s *schedule) soaks(t *candidate) bool {
	for _, in := range t.placements {
		for i, stage := range []*stage{in.ofPools, in.ofClusters} {
			if stage.SoakSeconds > 0 && !stage.over(s.now) {
				s.wake(stage.soakEnds)
				t.say(v1alpha1.SoakingReason, "The pool has rolled, and its failures count until %s%s", stage.describe([]string{"pool", "cluster"}[i]), t.failures())
				return true
			}
		}
	}
	return false
}

func (t *candidate) failures() string {
	if len(t.record.Failures) == 0 {
		return ""
	}
	limit, _ := haltLimits(t.Member)
	return fmt.Sprintf(". Machine %s failed, and the rollout halts at %s", preflight.List(t.record.Failures, ", "), preflight.Count(limit, "failure"))
}

// admit decides on a pool that has Machines to replace. It is given the pool's record as if it had not been admitted.
func (s *schedule) admit(t *candidate, r Record) Record {
	if r.Template == "" {
		r = Record{Template: t.Template, From: t.From}
	}
	if w := t.firstWait(s.now); w != nil && !r.Revert {
		s.wake(w.ends)
		t.reason, t.message, r.Approving = w.reason, w.message, w.runsHooks
		return r
	}
	if !t.record.Granted && !t.ReadOnly && !t.Audited {
		for _, in := range t.placements {
			in.policy.rolling[t.cluster]++
		}
	}
	r.Granted, r.Started = true, cmp.Or(r.Started, stamp(s.now))
	if r.Revert {
		t.say(v1alpha1.RollingReason, "The pool goes back to its earlier template, which needs no turn%s", t.failures())
		return r
	}
	var until string
	for _, in := range t.placements {
		if r.Until = preflight.Earliest(r.Until, in.policy.calendar.Until); !r.Until.IsZero() {
			until = " until " + r.Until.Format(time.RFC3339)
		}
	}
	t.say(v1alpha1.RollingReason, "The pool may replace Machines%s%s", until, t.failures())
	return r
}
