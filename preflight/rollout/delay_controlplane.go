package rollout

import (
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// delayForControlPlane has a control plane go before the pools of its cluster, and keeps them still while it rolls for any reason.
func delayForControlPlane(c *candidate, _ placement, _ time.Time) *wait {
	if !c.followsControlPlane() {
		return nil
	}
	return waitf(v1alpha1.WaitingForControlPlaneReason, "It waits until the control plane of its cluster has rolled")
}

func (c *candidate) followsControlPlane() bool {
	cp := c.cluster.controlPlane
	switch {
	case c == cp || c.cluster.AwaitsPools:
		return false
	case c.waits() && c.cluster.Upgrading:
		return true
	case cp == nil || cp.released() || cp.record.OptedOut:
		return false
	}
	return cp.Outdated || cp.Unstoppable.Rolls && !cp.Paused
}
