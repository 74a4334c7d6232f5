package schedule

import (
	"slices"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/halt"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/member"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/revision"
)

// candidate is one member during a Schedule.
type candidate struct {
	member.Tracker
	cluster *cluster
	// placements has its policies, and lost those that no longer govern it and still count.
	placements, lost []placement
	// wants is what a halt could stop.
	wants     []revision.Entry
	needsTurn bool

	// halt is the failure that stops it, haltedValues what that stops, and stop a person's.
	halt, stop   *halt.Halt
	haltedValues []v1alpha1.FieldValue
	// halts has what stops it under each of its policies.
	halts []*halt.Halt
	// failed says that its own Machines or hooks have failed with what it wants.
	failed bool
	// stuck is set if the earlier stages can never let it go as they are. It then holds nobody up.
	stuck *wait
	// wait is why it may not roll, if it may not. reason and message are those of its condition.
	wait            *wait
	reason, message string
}

// cluster is one cluster during a Schedule.
type cluster struct {
	*member.Cluster
	candidates []*candidate
	// controlPlane is nil if that is no member.
	controlPlane *candidate
	// poolStages has those of each of its policies, after a first one for the control plane.
	poolStages [][]stage
	// hasPlace says that it counts against some policy's limit.
	hasPlace bool
	// promised is how many more Machines its pools have been allowed to take away.
	promised int
}

// placement is a member's place in one policy.
type placement struct {
	halt.Subject
	policy *policy
	// stages has its cluster's stage, and its own within that cluster. Both are nil for a policy that it has lost.
	stages [2]*stage
	// unordered says, of each of those, that it does not wait for the ones before, as another policy's order counts.
	unordered [2]bool
}

// policy is one RolloutPolicy during a Schedule.
type policy struct {
	*v1alpha1.RolloutPolicy
	// key is its namespace and name. missing says that nothing else is left of it but its runs.
	key      string
	missing  bool
	calendar calendar.State
	// invalid is set if any of its windows cannot be read.
	invalid error
	// calendars has the state of each that a member has asked for.
	calendars map[calendarKey]calendar.State

	// stored are its runs as they were given, and runs as they are to be.
	stored, runs []*v1alpha1.RolloutRun
	halts        *halt.Book
	// failed remembers the member that each of those is of.
	failed    map[*halt.Halt]*candidate
	decisions decisions
	ledger    ledger

	clusterStages []stage
	// candidates are those that it governs, and held those that it has lost and still holds.
	candidates, held []*candidate
	// rolling has each cluster with a member that is admitted, and counts its pools.
	rolling      map[*cluster]int
	disagreement string
}

func (p *policy) String() string { return "RolloutPolicy " + p.Name }

// stage is a cluster stage, or a pool stage in one cluster.
type stage struct {
	name string
	// kind is "cluster" or "pool".
	kind     string
	policy   *policy
	index    int
	previous *stage
	last     bool

	// rolling counts those of its clusters that have a place under the limits.
	rolling    int
	clusters   []*cluster
	candidates []*candidate
	*evidence
	// byValue has the members that want each value, once someone has asked.
	byValue map[v1alpha1.FieldValue][]*candidate
}

// newStages adds one at the end, with no name, for all that match no other.
func newStages(p *policy, kind string, first int, specs []v1alpha1.Stage) []stage {
	stages := make([]stage, len(specs)+1-first)
	for i := range stages {
		s := &stages[i]
		*s = stage{kind: kind, policy: p, index: first + i, last: first+i == len(specs)}
		if s.index >= 0 && !s.last {
			s.name = specs[s.index].Name
		}
		if i > 0 {
			s.previous = &stages[i-1]
		}
	}
	return stages
}

// witnesses returns the members of the stage that have run a value for as long as it could fail, and are well.
func (s *stage) witnesses(value v1alpha1.FieldValue) []*candidate {
	if s.byValue == nil {
		s.byValue = map[v1alpha1.FieldValue][]*candidate{}
		for _, c := range s.candidates {
			for v := range revision.Values(&c.State.Wanted) {
				s.byValue[v] = append(s.byValue[v], c)
			}
		}
		for v, all := range s.byValue {
			s.byValue[v] = slices.DeleteFunc(all, func(c *candidate) bool { return !c.Proves(v.Field, c.placementIn(s.policy).At.Watch()) })
		}
	}
	return s.byValue[value]
}

func (c *candidate) placementIn(p *policy) *placement {
	return &c.placements[slices.IndexFunc(c.placements, func(in placement) bool { return in.policy == p })]
}

// places returns those in the policies that it has lost too.
func (c *candidate) places() []placement { return append(slices.Clip(c.placements), c.lost...) }

func (c *candidate) wasRolling() bool {
	return c.Stored != nil && c.Stored.Phase == v1alpha1.RollingPhase
}

// recorded reports whether what is decided about the member will be stored.
func (c *candidate) recorded() bool { return !c.Audited && !c.Stale && !c.cluster.ReadOnly }

// released reports whether the scheduler has no more say in a member.
func (c *candidate) released() bool { return !c.Selected && len(c.lost) == 0 }

// idle reports whether the member cannot go on, and so holds nobody up.
func (c *candidate) idle() bool {
	return c.Paused || c.Empty || c.OnDelete || revision.Any(c.State, c.Unmade) || (c.halt != nil || c.stuck != nil) && !c.UnderWay()
}

// unpassed yields the edits that have yet to pass some soak.
func (c *candidate) unpassed(yield func(*v1alpha1.Edit) bool) {
	soak := member.LongestSoak(c.Positions)
	for i := range c.State.Edits {
		if e := &c.State.Edits[i]; e.Open() && !e.Passed(soak) && !yield(e) {
			return
		}
	}
}

// subject is enough to tell whether a halt is the member's own.
func (c *candidate) subject() halt.Subject { return halt.Subject{Cluster: c.cluster.Key, Ref: c.Ref} }
