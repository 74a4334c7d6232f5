package rollout

import (
	"cmp"
	"fmt"
	"time"
)

// A delay returns why a member may not replace Machines now under one of its policies, or nil. It changes nothing.
type delay func(c *candidate, in placement, now time.Time) *wait

// delays is all that may delay a rollout which no halt stops. The first that does gives the member's condition its reason.
var delays = []delay{
	delayForSettling,
	delayForApproval,
	delayForFreeze,
	delayForWindow,
	delayForStages,
	delayForEarlierMinor,
	delayForControlPlane,
	delayForHold,
	delayForTopology,
	delayForLimits,
}

// wait is a delay's answer. Its message holds no count and no countdown, since each change of one is a write.
type wait struct {
	reason, message string
	// ends is when it could end with nothing but the time, or zero.
	ends time.Time
	// runsHooks says that the member's PreUpgrade hooks may run meanwhile.
	runsHooks bool
	// unapproved is the stage whose approval would end it, if any.
	unapproved *stage
}

func waitf(reason, format string, args ...any) *wait {
	return &wait{reason: reason, message: fmt.Sprintf(format, args...)}
}

func (w *wait) until(ends time.Time) *wait {
	w.ends = ends
	return w
}

// firstWait asks each delay about each of a member's policies. A revert needs no turn, and a member that no policy selects keeps only
// to the order of its topology.
func (c *candidate) firstWait(now time.Time) *wait {
	switch {
	case c.record.Revert:
		return delayForHold(c, placement{}, now)
	case len(c.missing) > 0:
		return c.waitForPolicies()
	case len(c.placements) == 0:
		return cmp.Or(delayForHold(c, placement{}, now), delayForTopology(c, placement{}, now))
	}
	for _, delay := range delays {
		for _, in := range c.placements {
			if w := delay(c, in, now); w != nil {
				return w
			}
		}
	}
	return nil
}
