package rollout

import (
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// delayForLimits applies maxConcurrentPools and maxConcurrentClusters.
func delayForLimits(c *candidate, in placement, _ time.Time) *wait {
	p := in.policy
	switch pools, clusters, rolling := p.Spec.MaxConcurrentPools, p.Spec.MaxConcurrentClusters, p.rolling[c.cluster]; {
	case c.record.Granted:
	case pools != nil && rolling >= int(*pools):
		return waitf(v1alpha1.WaitingForPoolsReason, "It waits until another of its cluster has rolled, as %s allows %d at a time", p, *pools)
	case clusters != nil && rolling == 0 && len(p.rolling) >= int(*clusters):
		return waitf(v1alpha1.WaitingForClustersReason, "It waits until another cluster has rolled, as %s allows %d at a time", p, *clusters)
	}
	return nil
}
