package rollout

import (
	"fmt"
	"time"
)

// A delay returns why a member may not replace Machines now under one of its policies, or nil. It changes nothing.
type delay func(c *candidate, in placement, now time.Time) *wait

// delays is all that may delay a rollout. The first that does gives the member's condition its reason.
var delays = []delay{
	delayForHalt,
	delayForSettling,
	delayForFreeze,
	delayForWindow,
	delayForStages,
	delayForHold,
	delayForLimits,
}

// wait is a delay's answer. Its message holds no count and no countdown, since each change of one is a write.
type wait struct {
	reason, message string
	// ends is when it could end with nothing but the time, or zero.
	ends time.Time
	// runsHooks says that the member's PreUpgrade hooks may run meanwhile.
	runsHooks bool
}

func waitf(reason, format string, args ...any) *wait {
	return &wait{reason: reason, message: fmt.Sprintf(format, args...)}
}

func (w *wait) until(ends time.Time) *wait {
	w.ends = ends
	return w
}

// firstWait asks each delay about each of a member's policies.
func (c *candidate) firstWait(now time.Time) *wait {
	for _, delay := range delays {
		for _, in := range c.placements {
			if w := delay(c, in, now); w != nil {
				return w
			}
		}
	}
	return nil
}
