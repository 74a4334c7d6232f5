package rollout

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
)

// Fleet is all that Schedule decides from.
type Fleet struct {
	Policies []*v1alpha1.RolloutPolicy
	// Runs has the last run of each policy that has had one.
	Runs map[client.ObjectKey]*v1alpha1.RolloutRun
	// Clusters has every one that a policy selects, or that has a member with a record.
	Clusters []*Cluster
}

// FleetOf gathers some clusters and their policies. The runs are left for the caller.
func FleetOf(clusters ...*observe.Cluster) Fleet {
	fleet := Fleet{Runs: map[client.ObjectKey]*v1alpha1.RolloutRun{}}
	for _, c := range clusters {
		fleet.Add(c)
	}
	return fleet
}

// Add gathers one more cluster, and keeps none of its objects but its policies.
func (f *Fleet) Add(c *observe.Cluster) {
	if facts := Gather(c); facts != nil {
		f.Clusters = append(f.Clusters, facts)
	}
	for _, policy := range c.RolloutPolicies {
		if !slices.ContainsFunc(f.Policies, func(p *v1alpha1.RolloutPolicy) bool { return p.Name == policy.Name && p.Namespace == policy.Namespace }) {
			f.Policies = append(f.Policies, policy)
		}
	}
}

// Plan is what Schedule has decided.
type Plan struct {
	// Members has a decision for each member, by its cluster.
	Members map[client.ObjectKey][]Decision
	// Policies has the status of each policy, and Runs the run of each that has one open, or has just ended it.
	Policies map[client.ObjectKey]v1alpha1.RolloutPolicyStatus
	Runs     map[client.ObjectKey]*v1alpha1.RolloutRunSpec
	// Attention has what waits for a person in each policy.
	Attention map[client.ObjectKey][]Attention
	Minors    Minors
	// WakeAt is when the plan could change with nothing but the time, or zero.
	WakeAt time.Time
}

// Decision is what one member is to record, and what its condition is to say.
type Decision struct {
	Member    *Member
	Record    *Record
	Condition metav1.Condition
}

// schedule is one call of Schedule.
type schedule struct {
	now, wakeAt time.Time
	policies    map[client.ObjectKey]*policy
	byKey       map[string]*policy
	clusters    []*clusterState
	candidates  []*candidate
}

// Schedule decides who may roll. It changes nothing that it is given.
//
// A member stops counting against the limits only once that is stored. So the decisions are safe to store in any order, or only in
// part, and the caller asks again after storing them.
func Schedule(fleet Fleet, now time.Time) Plan {
	s := &schedule{now: now, policies: map[client.ObjectKey]*policy{}, byKey: map[string]*policy{}}
	plan := Plan{
		Members: make(map[client.ObjectKey][]Decision, len(fleet.Clusters)), Minors: MinorsOf(fleet.Clusters),
		Policies: map[client.ObjectKey]v1alpha1.RolloutPolicyStatus{}, Runs: map[client.ObjectKey]*v1alpha1.RolloutRunSpec{},
		Attention: map[client.ObjectKey][]Attention{},
	}
	for _, p := range fleet.Policies {
		s.addPolicy(p, fleet.Runs[client.ObjectKeyFromObject(p)], plan.Minors)
	}
	for _, c := range slices.SortedFunc(slices.Values(fleet.Clusters), byKey) {
		s.addCluster(c)
	}
	s.applyHalts()
	s.weighEvidence()
	var disagreements map[*policy]string
	if len(s.policies) > 1 && canDisagree(s.candidates) {
		s.breakCycles()
		disagreements = s.disagreements()
	}

	// A member that was interrupted goes on before another begins, and so does a cluster.
	for _, pass := range []func(*candidate) bool{
		func(c *candidate) bool { return c.record.begun() }, func(c *candidate) bool { return c.cluster.begun }, func(*candidate) bool { return true },
	} {
		for _, c := range s.candidates {
			if c.reason == "" && pass(c) {
				s.decide(c)
			}
		}
	}
	for _, cluster := range s.clusters {
		decisions := make([]Decision, len(cluster.candidates))
		for i, c := range cluster.candidates {
			decisions[i] = c.decision()
		}
		plan.Members[cluster.Key] = decisions
	}
	for key, p := range s.policies {
		status := p.status(disagreements[p])
		if plan.Attention[key], status.Halt = p.attention(); status.Halt != "" {
			status.State = v1alpha1.HaltedReason
		}
		plan.Policies[key] = status
		if run := s.finishRun(p); run != nil {
			plan.Runs[key] = run
		}
	}
	plan.WakeAt = s.wakeAt
	return plan
}

func byKey(a, b *Cluster) int {
	return cmp.Or(cmp.Compare(a.Key.Namespace, b.Key.Namespace), cmp.Compare(a.Key.Name, b.Key.Name))
}

func (s *schedule) wake(at time.Time) {
	if at.After(s.now) {
		s.wakeAt = preflight.Earliest(s.wakeAt, at)
	}
}

func (s *schedule) addPolicy(stored *v1alpha1.RolloutPolicy, lastRun *v1alpha1.RolloutRun, minors Minors) {
	key := client.ObjectKeyFromObject(stored)
	p := &policy{RolloutPolicy: stored, key: key.String(), rolling: map[*clusterState]int{}}
	p.clusterStages = newStages(p, "cluster", p.Spec.ClusterStages)
	for i, stage := range p.clusterStages {
		stage.earlier = minors.before(stored, i)
	}
	if times, errs := calendar.New(&p.Spec); len(errs) > 0 {
		p.invalid = errs[0]
	} else {
		p.calendar = times.At(s.now)
	}
	s.wake(p.calendar.Recheck)
	p.continueRun(lastRun)
	s.policies[key], s.byKey[p.key] = p, p
}

func (s *schedule) addCluster(facts *Cluster) {
	cluster := &clusterState{Cluster: facts, candidates: make([]*candidate, 0, len(facts.Members))}
	ofClusters, ofPools := make([]*stage, len(facts.Stages)), make([][]*stage, len(facts.Stages))
	for i, place := range facts.Stages {
		p := s.policies[client.ObjectKeyFromObject(place.Policy)]
		ofClusters[i], ofPools[i] = p.clusterStages[place.Stage], newStages(p, "pool", p.Spec.PoolStages)
		ofClusters[i].busy, ofClusters[i].clusters = ofClusters[i].busy || facts.Upgrading, append(ofClusters[i].clusters, cluster)
	}
	candidates := make([]candidate, len(facts.Members))
	for n, m := range facts.Members {
		c := &candidates[n]
		c.Member, c.cluster, c.stalled = m.forItsChange(), cluster, m.Slow.What
		c.record = m.Record
		for _, place := range m.Stages {
			i := slices.IndexFunc(facts.Stages, func(of Place) bool { return of.Policy == place.Policy })
			p := ofClusters[i].policy
			in := placement{policy: p, ofClusters: ofClusters[i]}
			if place.Stage == controlPlaneIndex {
				in.ofPools = &stage{Stage: ofControlPlane, kind: "pool", policy: p, index: controlPlaneIndex, last: true}
			} else {
				in.ofPools = ofPools[i][place.Stage]
			}
			c.placements, p.candidates = append(c.placements, in), append(p.candidates, c)
		}
		if m.Record.Granted {
			c.takePlace()
		}
		if m.IsControlPlane() {
			cluster.controlPlane = c
		}
		s.wake(c.record.progress(c.Member, c.resumedAt(), s.now))
		s.watchDeadline(c)
		s.verify(c)
		cluster.candidates, cluster.begun = append(cluster.candidates, c), cluster.begun || c.record.begun()
	}
	s.keepPlace(cluster)
	slices.SortStableFunc(cluster.candidates, func(a, b *candidate) int { return cmp.Compare(a.Entry, b.Entry) })
	s.clusters, s.candidates = append(s.clusters, cluster), append(s.candidates, cluster.candidates...)
}

// applyHalts brings the runs' halts up to date, and stops the members that those concern.
func (s *schedule) applyHalts() {
	for _, p := range s.policies {
		s.openRun(p)
	}
	for _, c := range s.candidates {
		if !c.Audited {
			s.findHalts(c)
			s.notePolicies(c)
		}
	}
	for _, p := range s.policies {
		s.haltAbandonedStages(p)
		p.settleHalts()
	}
	for _, c := range s.candidates {
		c.stop()
	}
}

// weighEvidence works out which stages have passed.
func (s *schedule) weighEvidence() {
	for _, c := range s.candidates {
		c.prove()
	}
	for _, c := range s.candidates {
		c.optOut()
		for _, in := range c.placements {
			in.ofClusters.add(c)
			in.ofPools.add(c)
		}
	}
}

func (c *candidate) decision() Decision {
	d := Decision{c.Member, &c.record, metav1.Condition{Type: v1alpha1.RolloutAdmittedCondition, Status: metav1.ConditionFalse, Reason: c.reason, Message: c.message}}
	if c.reason == v1alpha1.UpToDateReason || c.reason == v1alpha1.RollingReason || c.reason == v1alpha1.SoakingReason {
		d.Condition.Status = metav1.ConditionTrue
	} else if c.Audited {
		d.Condition.Message = "Audit mode, or this would hold: " + c.message
	}
	switch {
	case c.ReadOnly:
		d.Record = &c.Record
	case c.Audited || c.released():
		d.Record = &Record{}
	}
	return d
}
