package rollout

import (
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// delayForLimits applies maxConcurrentPools and maxConcurrentClusters.
func delayForLimits(c *candidate, in placement, _ time.Time) *wait {
	p := in.policy
	rolling, hasPlace := p.rolling[c.cluster]
	switch pools, clusters := p.Spec.MaxConcurrentPools, p.Spec.MaxConcurrentClusters; {
	case c.record.Granted:
	case pools != nil && !c.IsControlPlane() && rolling >= int(*pools):
		return waitf(v1alpha1.WaitingForPoolsReason, "It waits until another of its cluster has rolled, as %s allows %d at a time", p, *pools)
	case clusters != nil && !hasPlace && len(p.rolling) >= int(*clusters):
		return waitf(v1alpha1.WaitingForClustersReason, "It waits until another cluster has rolled, as %s allows %d at a time", p, *clusters)
	}
	return nil
}

// takePlace counts a member against the limits. A control plane counts only as its cluster, since a chained upgrade waits for its pools.
func (c *candidate) takePlace() {
	pools := 1
	if c.IsControlPlane() {
		pools = 0
	}
	for _, in := range c.placements {
		in.policy.rolling[c.cluster] += pools
	}
}
