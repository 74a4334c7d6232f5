package rollout

import (
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// delayForHold keeps a member that could not roll from counting against the limits. Whatever holds it may be waiting for another.
func delayForHold(c *candidate, _ placement, _ time.Time) *wait {
	if !c.Held && !c.AwaitsApproval || c.record.Granted && c.Replacing {
		return nil
	}
	if c.IsControlPlane() {
		return waitf(v1alpha1.HeldReason, "Its turn has come, but an upgrade blocker or a lifecycle hook holds it. Meanwhile it counts against no limit")
	}
	w := waitf(v1alpha1.HeldReason, "Its turn has come, but a check or a PreUpgrade hook holds it. Meanwhile it counts against no limit")
	w.runsHooks = !c.Held
	return w
}
