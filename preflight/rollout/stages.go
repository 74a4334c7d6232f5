package rollout

import (
	"cmp"
	"slices"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
)

// candidate is one member during a Schedule.
type candidate struct {
	*Member
	cluster    *clusterState
	record     Record
	placements []placement
	// missing has the policies that no longer govern it, and for which it still waits.
	missing []string
	// unordered says that the member goes first in a cycle of members that wait for each other.
	unordered bool
	// wait is the delay that it waits for, if any.
	wait *wait
	// stalled says what has taken longer than the deadline, if anything.
	stalled string
	// reason and message are those of its condition.
	reason, message string
}

// clusterState is one cluster during a Schedule.
type clusterState struct {
	*Cluster
	candidates []*candidate
	// controlPlane is nil if that is no member.
	controlPlane *candidate
	// begun says that one of its members has begun a change that has yet to pass.
	begun bool
}

// hasChange reports whether the member has a change that has yet to pass, or is about to get one.
func (c *candidate) hasChange() bool {
	return c.Intended != "" || c.record.pending() && (!c.Audited || c.Outdated)
}

// changed returns when that change arrived.
func (c *candidate) changed() time.Time {
	if c.record.pending() {
		return c.record.Changed
	}
	return c.record.IntendedSince
}

// rolledIn reports whether the member has rolled to a change during a policy's run.
func (c *candidate) rolledIn(p *policy) bool {
	return !c.record.Revert && !c.record.Ended.Before(p.run.Started.Time)
}

// unfinished reports whether the member has a rollout that waits, runs or is halted.
func (c *candidate) unfinished() bool {
	r := &c.record
	return c.hasChange() && !r.OptedOut && (c.Imminent || r.pending() && (r.Ended.IsZero() || r.Halt != nil))
}

func (c *candidate) governedBy(policy string) bool {
	return slices.ContainsFunc(c.placements, func(in placement) bool { return in.policy.key == policy })
}

func (c *candidate) longestSoak() (soak time.Duration) {
	for _, in := range c.placements {
		soak = max(soak, in.longestSoak())
	}
	return soak
}

// placement is a member's place in one policy.
type placement struct {
	policy *policy
	// ofClusters is its cluster's stage, and ofPools its own stage within that cluster.
	ofClusters, ofPools *stage
}

func (in placement) position() v1alpha1.StagePosition {
	return v1alpha1.StagePosition{ClusterStage: in.ofClusters.Name, PoolStage: in.ofPools.Name}
}

func (in placement) order() [2]int { return [2]int{in.ofClusters.index, in.ofPools.index} }

func (in placement) stages() [2]*stage { return [2]*stage{in.ofPools, in.ofClusters} }

func (in placement) longestSoak() time.Duration { return max(in.ofClusters.soak(), in.ofPools.soak()) }

// policy is one RolloutPolicy during a Schedule.
type policy struct {
	*v1alpha1.RolloutPolicy
	// key is its namespace and name.
	key      string
	calendar calendar.State
	// invalid is set if its windows cannot be read.
	invalid error

	run *v1alpha1.RolloutRunSpec
	// stored says that the run exists already, and arriving that its members may be yet to come.
	stored, arriving bool
	// unstarted says that it has only been given decisions so far.
	unstarted bool
	halts     []halt

	clusterStages []*stage
	candidates    []*candidate
	// rolling has each cluster with a member that is admitted, and counts its pools.
	rolling map[*clusterState]int
}

func (p *policy) String() string { return "RolloutPolicy " + p.Name }

func (p *policy) settle() time.Duration { return seconds(settleSeconds(p.RolloutPolicy)) }

// orderOf returns the indexes of a stage, and whether the policy has it.
func (p *policy) orderOf(at v1alpha1.StagePosition) (order [2]int, found bool) {
	index := func(stages []v1alpha1.Stage, name string) int {
		return slices.IndexFunc(append(slices.Clip(stages), v1alpha1.Stage{}), func(s v1alpha1.Stage) bool { return s.Name == name })
	}
	order = [2]int{index(p.Spec.ClusterStages, at.ClusterStage), index(p.Spec.PoolStages, at.PoolStage)}
	switch {
	case order[0] < 0:
		return [2]int{0, controlPlaneIndex}, false
	case at.PoolStage == v1alpha1.ControlPlaneStage:
		return [2]int{order[0], controlPlaneIndex}, true
	}
	return [2]int{order[0], max(0, order[1])}, order[1] >= 0
}

// stage is a cluster stage, or a pool stage in one cluster.
type stage struct {
	*v1alpha1.Stage
	// kind is "cluster" or "pool".
	kind     string
	policy   *policy
	index    int
	previous *stage
	last     bool

	clusters []*clusterState
	// earlier has the minors of the cluster stages before this one.
	earlier []preflight.EarlierStage
	evidence
	// wait is that of the members of later stages, once one has asked.
	wait *wait
}

var unnamed, ofControlPlane = &v1alpha1.Stage{}, &v1alpha1.Stage{Name: v1alpha1.ControlPlaneStage}

// newStages adds one at the end, with no name, for all that match no other.
func newStages(p *policy, kind string, specs []v1alpha1.Stage) []*stage {
	stages := make([]*stage, len(specs)+1)
	for i := range stages {
		stages[i] = &stage{Stage: unnamed, kind: kind, policy: p, index: i, last: i == len(specs)}
		if i < len(specs) {
			stages[i].Stage = &specs[i]
		}
		if i > 0 {
			stages[i].previous = stages[i-1]
		}
	}
	return stages
}

func (s *stage) soak() time.Duration { return seconds(s.SoakSeconds) }

func (c *candidate) placementIn(p *policy) placement {
	return c.placements[slices.IndexFunc(c.placements, func(s placement) bool { return s.policy == p })]
}

// compareStages orders two members by the first policy that puts one before the other.
func compareStages(a, b *candidate) int {
	for _, mine := range a.placements {
		for _, theirs := range b.placements {
			order := cmp.Or(cmp.Compare(mine.ofClusters.index, theirs.ofClusters.index), cmp.Compare(mine.ofPools.index, theirs.ofPools.index))
			if mine.policy == theirs.policy && order != 0 {
				return order
			}
		}
	}
	return 0
}
