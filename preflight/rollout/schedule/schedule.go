// Package schedule decides which members may roll: it applies the halts, the order of the stages, the delays and the limits.
package schedule

import (
	"cmp"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/halt"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/member"
)

// Fleet is all that Schedule decides from.
type Fleet struct {
	Policies []*v1alpha1.RolloutPolicy
	// Runs has those that are kept of each policy, the oldest first. They may outlast their policy.
	Runs map[client.ObjectKey][]*v1alpha1.RolloutRun
	// Clusters has every one that a policy selects, or that has a state.
	Clusters []*member.Cluster
}

// FleetOf gathers some clusters, with their policies and the runs of those.
func FleetOf(clusters ...*observe.Cluster) Fleet {
	fleet := Fleet{Runs: map[client.ObjectKey][]*v1alpha1.RolloutRun{}}
	for _, c := range clusters {
		fleet.Add(c)
	}
	return fleet
}

// Add gathers one more cluster, and keeps none of its other objects.
func (f *Fleet) Add(c *observe.Cluster) {
	if facts := member.Gather(c); facts != nil {
		f.Clusters = append(f.Clusters, facts)
	}
	for _, policy := range c.RolloutPolicies {
		key := client.ObjectKeyFromObject(policy)
		if _, known := f.Runs[key]; !known {
			f.Policies, f.Runs[key] = append(f.Policies, policy), c.Runs[key]
		}
	}
}

// schedule is one call of Schedule.
type schedule struct {
	now, wakeAt time.Time
	runs        map[client.ObjectKey][]*v1alpha1.RolloutRun
	policies    map[client.ObjectKey]*policy
	clusters    []*cluster
	candidates  []*candidate
}

// Schedule decides who may roll. It changes nothing that it is given.
//
// A member stops counting against the limits only once that is stored. So the decisions are safe to store in any order, or only in
// part, and the caller asks again after storing them.
func Schedule(fleet Fleet, now time.Time) Plan {
	s := &schedule{now: v1alpha1.At(now).Time, runs: fleet.Runs, policies: map[client.ObjectKey]*policy{}}
	for _, p := range fleet.Policies {
		s.addPolicy(p)
	}
	for _, c := range slices.SortedFunc(slices.Values(fleet.Clusters), byKey) {
		s.addCluster(c)
	}
	s.applyHalts()
	s.settleDisagreements()
	s.applyOrder()
	queue := s.queue()
	for _, c := range queue {
		s.decide(c)
	}
	for _, c := range queue {
		c.foresee()
	}
	return s.plan(MinorsOf(fleet.Clusters))
}

func byKey(a, b *member.Cluster) int {
	return cmp.Or(cmp.Compare(a.Key.Namespace, b.Key.Namespace), cmp.Compare(a.Key.Name, b.Key.Name))
}

func (s *schedule) wake(at time.Time) {
	if at.After(s.now) {
		s.wakeAt = preflight.Earliest(s.wakeAt, at)
	}
}

func (s *schedule) addPolicy(stored *v1alpha1.RolloutPolicy) *policy {
	key := client.ObjectKeyFromObject(stored)
	p := &policy{
		RolloutPolicy: stored, key: key.String(), stored: s.runs[key], rolling: map[*cluster]int{}, failed: map[*halt.Halt]*candidate{},
		calendars: map[calendarKey]calendar.State{},
	}
	p.clusterStages = newStages(p, "cluster", 0, p.Spec.ClusterStages)
	if times, errs := calendar.New(&p.Spec); len(errs) > 0 {
		p.invalid = errs[0]
	} else {
		p.calendar = times.At(s.now)
	}
	s.wake(p.calendar.Recheck)
	p.readRuns(s.now)
	s.policies[key] = p
	return p
}

func (s *schedule) addCluster(facts *member.Cluster) {
	in := &cluster{Cluster: facts, candidates: make([]*candidate, len(facts.Members)), poolStages: make([][]stage, len(facts.Stages))}
	for i, place := range facts.Stages {
		p := s.policies[client.ObjectKeyFromObject(place.Policy)]
		p.clusterStages[place.Stage].clusters = append(p.clusterStages[place.Stage].clusters, in)
		in.poolStages[i] = newStages(p, "pool", member.ControlPlaneStage, p.Spec.PoolStages)
	}
	candidates := make([]candidate, len(facts.Members))
	for i, m := range facts.Members {
		c := &candidates[i]
		c.Tracker, c.cluster, in.candidates[i] = facts.Track(m, s.now), in, c
		if m.IsControlPlane() {
			in.controlPlane = c
		}
		// A control plane that cannot be read has no template.
		if m.Template != "" {
			c.Follow()
		}
		s.place(c)
		c.expedite()
		if c.wants = c.Wants(); c.wasRolling() && !c.Paused {
			c.takePlace()
		}
		in.promised += c.promised()
	}
	slices.SortStableFunc(in.candidates, func(a, b *candidate) int { return cmp.Compare(a.Entry, b.Entry) })
	s.clusters, s.candidates = append(s.clusters, in), append(s.candidates, in.candidates...)
}

// queue returns the members in the order in which they are offered a place. One that rolls keeps its own, and a cluster that has one
// uses it. Then comes whoever has waited longest.
func (s *schedule) queue() []*candidate {
	var ranks [4][]*candidate
	for _, c := range s.candidates {
		s.keepPlace(c)
	}
	for _, c := range s.candidates {
		rank := 3
		switch {
		case !c.needsTurn:
			rank, c.State.WaitingSince = 0, v1alpha1.Time{}
		case c.wasRolling():
			rank = 1
		case c.cluster.hasPlace:
			rank = 2
		}
		if c.needsTurn {
			c.State.WaitingSince = cmp.Or(c.State.WaitingSince, c.State.Changed, v1alpha1.At(s.now))
		}
		ranks[rank] = append(ranks[rank], c)
	}
	for _, rank := range ranks[1:] {
		slices.SortStableFunc(rank, func(a, b *candidate) int { return a.State.WaitingSince.Compare(b.State.WaitingSince.Time) })
	}
	return slices.Concat(ranks[:]...)
}
