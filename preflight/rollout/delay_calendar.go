package rollout

import (
	"cmp"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

func delayForFreeze(_ *candidate, in placement, _ time.Time) *wait {
	state := in.policy.calendar
	if state.Freeze == nil {
		return nil
	}
	return waitf(v1alpha1.InFreezeReason, "%s has a freeze (%s), so it waits until %s",
		in.policy, preflight.Quote(cmp.Or(state.Freeze.Reason, "no reason given")), state.Until.Format(time.RFC3339))
}

func delayForWindow(_ *candidate, in placement, _ time.Time) *wait {
	switch p := in.policy; {
	case p.invalid != nil:
		return waitf(v1alpha1.OutsideWindowReason, "%s has a window that cannot be read: %s", p, preflight.Quote(p.invalid.Error()))
	case !p.calendar.Open:
		return waitf(v1alpha1.OutsideWindowReason, "It waits until the next window of %s, at %s", p, p.calendar.Until.Format(time.RFC3339))
	}
	return nil
}
