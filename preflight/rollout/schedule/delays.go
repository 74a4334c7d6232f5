package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/revision"
)

// A delay returns why a member may not replace Machines now under one of its policies, or nil. It changes nothing.
type delay func(c *candidate, in placement) *wait

// delays is all that may delay a rollout which no halt stops. The first that does gives the member's condition its reason.
var delays = []delay{
	delayForSettling,
	delayForStuck,
	delayForApproval,
	delayForCalendar,
	delayForStages,
	delayForControlPlane,
	delayForHold,
	delayForTopology,
	delayForLimits,
	delayForDeadMachines,
}

// wait is a delay's answer. Its message holds no count and no countdown, since each change of one is a write.
type wait struct {
	reason, message string
	// runsHooks says that the member's PreUpgrade hooks may run meanwhile.
	runsHooks bool
	// settles says that it is the settle time.
	settles bool
	// needs is set if only a person can end it, under the policy that it names.
	needs *policy
	// stage is the one to approve.
	stage string
}

func waitf(reason, format string, args ...any) *wait {
	return &wait{reason: reason, message: fmt.Sprintf(format, args...)}
}

// firstWait asks each delay about each of a member's policies. Going back to what has passed needs no turn, and a member that no policy
// selects keeps only to the order of its topology.
func (c *candidate) firstWait() *wait {
	if c.NeedsNoTurn() {
		return delayForHold(c, placement{})
	}
	if w := c.waitForPolicies(); w != nil || len(c.placements) == 0 {
		return cmp.Or(w, delayForHold(c, placement{}), delayForTopology(c, placement{}))
	}
	return c.firstOf(delays)
}

func (c *candidate) firstOf(delays []delay) *wait {
	for _, delay := range delays {
		for _, in := range c.placements {
			if w := delay(c, in); w != nil {
				return w
			}
		}
	}
	return nil
}

// certainReasons are those of the waits that are as true in the settle time as after it. Any that needs a person may only be for an
// edit that has yet to arrive.
var certainReasons = []string{
	v1alpha1.OutsideWindowReason, v1alpha1.InFreezeReason, v1alpha1.WaitingForClustersReason, v1alpha1.WaitingForPoolsReason, v1alpha1.WaitingForControlPlaneReason,
}

// foresee has a member that settles say what it will wait for next, so that most of a fleet is written once for a commit, and not twice.
// It comes after every decision, since the places that it counts have yet to be granted.
func (c *candidate) foresee() {
	if c.wait == nil || !c.wait.settles {
		return
	}
	switch next := c.firstOf(delays[1:]); {
	case next == nil && !c.wasRolling() && c.recorded():
		c.takePlace()
	case next != nil && slices.Contains(certainReasons, next.reason):
		c.reason, c.message = next.reason, next.message
	}
}

// waitUnderOverride asks only what an override does not lift.
func (c *candidate) waitUnderOverride() *wait {
	w := cmp.Or(delayForHold(c, placement{}), delayForTopology(c, placement{}))
	for _, in := range c.placements {
		w = cmp.Or(w, delayForLimits(c, in), delayForDeadMachines(c, in))
	}
	return w
}

// delayForSettling gives the other edits of a commit the time to arrive.
func delayForSettling(c *candidate, in placement) *wait {
	var ends time.Time
	for e := range c.unpassed {
		ends = preflight.Latest(ends, e.Arrived.Add(in.policy.Spec.Settle()))
	}
	if !c.Now.Before(ends) {
		return nil
	}
	c.Wake(ends)
	w := waitf(v1alpha1.SettlingReason, "The change waits until %s, so that %s can put edits that are applied together in order", ends.Format(time.RFC3339), in.policy)
	w.settles = true
	return w
}

// delayForStuck leaves a pool that lacks its minor to the check which holds it.
func delayForStuck(c *candidate, _ placement) *wait {
	if c.stuck == nil || c.stuck.reason == v1alpha1.HeldReason {
		return nil
	}
	return c.stuck
}

// delayForControlPlane keeps the pools of a cluster still while its control plane rolls, and until that has their version.
func delayForControlPlane(c *candidate, _ placement) *wait {
	if !c.followsControlPlane() {
		return nil
	}
	if c.followsNote() {
		return waitForNoteOfControlPlane
	}
	return waitf(v1alpha1.WaitingForControlPlaneReason, "It waits until the control plane of its cluster has rolled")
}

func (c *candidate) followsControlPlane() bool {
	cp := c.cluster.controlPlane
	switch {
	case c == cp || c.cluster.AwaitsPools:
		return false
	case c.Waits() && c.cluster.Upgrading:
		return true
	case cp == nil || cp.released():
		return false
	case c.followsNote():
		return true
	}
	own, theirs := revision.Current(c.State, revision.Version), revision.Current(cp.State, revision.Version)
	sameUpgrade := own != nil && own.Open() && theirs != nil && theirs.Replaced.IsZero() && !theirs.Final && preflight.SameVersion(own.Value, theirs.Value)
	return sameUpgrade || (cp.Unstoppable.Rolls || cp.UnderWay()) && !cp.Paused
}

// delayForHold keeps a member that could not roll from counting against the limits. Whatever holds it may be waiting for another.
func delayForHold(c *candidate, _ placement) *wait {
	if !c.Held && (!c.AwaitsApproval || c.IsControlPlane() && c.NeedsNoTurn()) || c.admitted() && c.Replacing {
		return nil
	}
	if c.IsControlPlane() && c.Held {
		return waitf(v1alpha1.HeldReason, "Its turn has come, but %s. Meanwhile it counts against no limit", c.Unstoppable.Note.Obstacle)
	}
	w := waitf(v1alpha1.HeldReason, "Its turn has come, but a check or a PreUpgrade hook holds it. Meanwhile it counts against no limit")
	w.runsHooks = !c.Held
	return w
}
