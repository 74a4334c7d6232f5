package rollout

import (
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// delayForSettling gives the other edits of a commit the time to arrive.
func delayForSettling(c *candidate, in placement, now time.Time) *wait {
	settle := in.policy.settle()
	ends := c.record.Changed.Add(settle)
	if settle == 0 || c.asked() || c.record.Granted || !now.Before(ends) {
		return nil
	}
	return waitf(v1alpha1.SettlingReason, "The change waits until %s, so that %s can put edits that are applied together in order", stamp(ends).Format(time.RFC3339), in.policy).until(ends)
}
