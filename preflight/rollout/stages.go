package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
)

// candidate is one member during a Schedule.
type candidate struct {
	*Member
	cluster    *Cluster
	record     Record
	placements []placement
	// unordered says that the pool goes first in a cycle of pools that wait for each other.
	unordered bool
	// reason and message are those of its condition.
	reason, message string
}

// unfinished reports whether the pool has a rollout that waits or runs.
func (c *candidate) unfinished() bool {
	return c.Outdated || !c.record.Started.IsZero() && c.record.Ended.IsZero()
}

// placement is a member's place in one policy.
type placement struct {
	policy *policy
	// ofClusters is its cluster's stage, and ofPools its own stage within that cluster.
	ofClusters, ofPools *stage
}

// policy is one RolloutPolicy during a Schedule.
type policy struct {
	*v1alpha1.RolloutPolicy
	calendar calendar.State
	// invalid is set if its windows cannot be read.
	invalid error

	clusterStages []*stage
	poolStages    map[*Cluster][]*stage
	candidates    []*candidate
	halted        []*candidate
	// rolling counts the members that are admitted, in each cluster that has any.
	rolling map[*Cluster]int
}

func (p *policy) String() string { return "RolloutPolicy " + p.Name }

// stage is a cluster stage, or a pool stage in one cluster.
type stage struct {
	v1alpha1.Stage
	policy   *policy
	index    int
	previous *stage

	members   []*candidate
	upgrading []*Cluster
	// busy says that a member has a rollout waiting, running or halted. If none has, soakEnds is when the soak does.
	busy     bool
	soakEnds time.Time
}

// newStages adds one at the end, with no name, for all that match no other.
func newStages(p *policy, specs []v1alpha1.Stage) (stages []*stage) {
	for i, spec := range append(slices.Clone(specs), v1alpha1.Stage{}) {
		stages = append(stages, &stage{Stage: spec, policy: p, index: i})
		if i > 0 {
			stages[i].previous = stages[i-1]
		}
	}
	return stages
}

// add counts a pool. One that is paused delays nobody, but a pause does not end a halt.
func (s *stage) add(c *candidate) {
	s.members = append(s.members, c)
	switch ends := c.record.Ended.Add(seconds(s.SoakSeconds)); {
	case c.record.Halted || !c.Paused && c.unfinished():
		s.busy = true
	case !c.Paused && !c.record.Ended.IsZero() && s.SoakSeconds > 0 && ends.After(s.soakEnds):
		s.soakEnds = ends
	}
}

func (s *stage) over(now time.Time) bool { return !s.busy && !now.Before(s.soakEnds) }

// ahead returns the first of the earlier stages that is not over, or nil.
func (s *stage) ahead(now time.Time) (first *stage) {
	for earlier := s.previous; earlier != nil; earlier = earlier.previous {
		if !earlier.over(now) {
			first = earlier
		}
	}
	return first
}

// describe names no pool and no count, since every change of a message is a write to each pool that waits.
func (s *stage) describe(kind string) string {
	text := fmt.Sprintf("the %s stage %s of %s", kind, s.Name, s.policy)
	if s.busy {
		return text + " has rolled"
	}
	return text + " has soaked, at " + s.soakEnds.Format(time.RFC3339)
}

func (c *candidate) placementIn(p *policy) placement {
	return c.placements[slices.IndexFunc(c.placements, func(s placement) bool { return s.policy == p })]
}

// compareStages orders two pools by the first policy that puts one before the other.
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
