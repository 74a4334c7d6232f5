package rollout

import (
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// delayForStages keeps a member waiting until the stages before its own have passed. If one of them gets a change, a member that
// rolls stops at its next Machine.
func delayForStages(c *candidate, in placement, now time.Time) *wait {
	if c.unordered {
		return nil
	}
	if ahead := in.ofClusters.ahead(c.record.Granted); ahead != nil {
		return ahead.waitFor(v1alpha1.WaitingForClustersReason, now)
	}
	if ahead := in.ofPools.ahead(c.record.Granted); ahead != nil {
		return ahead.waitFor(v1alpha1.WaitingForPoolsReason, now)
	}
	return nil
}

// waitFor words the wait once, since most of a fleet has the same.
func (s *stage) waitFor(reason string, now time.Time) *wait {
	if s.wait == nil {
		s.wait = waitf(reason, "It waits until %s", s.describe(now))
	}
	return s.wait
}

// delayForEarlierMinor keeps a member from a minor that an earlier stage does not run yet. Its edit may only be late.
func delayForEarlierMinor(c *candidate, in placement, _ time.Time) *wait {
	if c.asked() {
		return waitForEarlierVersion(c, in)
	}
	if len(in.ofClusters.earlier) == 0 || !preflight.CrossesMinor(c.Ran.Version, c.To.Version) {
		return nil
	}
	to, _ := preflight.ParseVersion(c.To.Version) // CrossesMinor has read it.
	for _, stage := range in.ofClusters.earlier {
		if behind := stage.Behind(to); behind != "" && !preflight.Ahead(c.Ran.Version, to) {
			return waitf(v1alpha1.EarlierStageBehindReason, "It may not take %s yet: %s", to.MinorString(), behind)
		}
	}
	return nil
}
