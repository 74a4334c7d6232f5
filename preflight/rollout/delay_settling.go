package rollout

import (
	"time"

	"k8s.io/utils/ptr"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// delayForSettling gives the other edits of a commit the time to arrive.
func delayForSettling(c *candidate, in placement, now time.Time) *wait {
	settle := seconds(ptr.Deref(in.policy.Spec.SettleSeconds, defaultSettleSeconds))
	ends := c.Changed.Add(settle)
	if settle == 0 || !c.record.Started.IsZero() || !now.Before(ends) {
		return nil
	}
	return waitf(v1alpha1.SettlingReason, "The change waits until %s, so that %s can put edits that are applied together in order", stamp(ends).Format(time.RFC3339), in.policy).until(ends)
}
