package gate

import (
	"strconv"

	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

func measure(pool *observe.Pool, outcome *fleet.Outcome) {
	s := poolSituation(pool)
	if !s.verdict.Held() {
		return
	}
	for _, r := range s.verdict.Results {
		if r.Holds() {
			outcome.Measure(metrics.PoolHeld.Is(1, fleet.PoolLabels(pool, string(r.Check), strconv.FormatBool(r.Lasting))...))
		}
	}
	// The condition's time outlives a restart. If it has yet to be written, that write brings us back.
	if obj := pool.Object.(fleet.Conditioned); conditions.IsFalse(obj, v1alpha1.PreflightChecksPassedCondition) {
		since := conditions.GetLastTransitionTime(obj, v1alpha1.PreflightChecksPassedCondition)
		outcome.Measure(metrics.HoldAge.Since(since.Time, fleet.PoolLabels(pool, strconv.FormatBool(s.missing))...))
	}
	if n := len(s.awaitingRemediation); n > 0 {
		outcome.Measure(metrics.RemediationsWaiting.Is(n, fleet.PoolLabels(pool)...))
	}
}
