package rollout

import (
	"cmp"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// delayForHalt stops a member that comes after a halted one. Within a stage, all come after it that are not rolling yet.
func delayForHalt(c *candidate, in placement, _ time.Time) *wait {
	for _, halted := range in.policy.halted {
		other := halted.placementIn(in.policy)
		order := cmp.Compare(in.ofClusters.index, other.ofClusters.index)
		if halted.cluster == c.cluster {
			order = cmp.Compare(in.ofPools.index, other.ofPools.index)
		}
		if order > 0 || order == 0 && !c.record.Granted {
			return waitf(v1alpha1.HaltedReason, "The rollout of %s %s/%s is halted, and this pool comes after it in %s. It waits until that pool is reverted, changed or resumed",
				halted.Kind, halted.Namespace, halted.Name, in.policy)
		}
	}
	return nil
}
