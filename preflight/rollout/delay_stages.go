package rollout

import (
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// delayForStages keeps a member from beginning until the stages before its own are over.
func delayForStages(c *candidate, in placement, now time.Time) *wait {
	if c.record.Granted || c.unordered {
		return nil
	}
	if ahead := in.ofClusters.ahead(now); ahead != nil {
		return waitf(v1alpha1.WaitingForClustersReason, "The pool waits until %s", ahead.describe("cluster")).until(ahead.soakEnds)
	}
	if ahead := in.ofPools.ahead(now); ahead != nil {
		return waitf(v1alpha1.WaitingForPoolsReason, "The pool waits until %s", ahead.describe("pool")).until(ahead.soakEnds)
	}
	return nil
}
