package rollout

import (
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
)

// Waits says what each policy would have a pool wait for, if it were changed now.
func Waits(pool *observe.Pool) (waits []string) {
	for _, policy := range pool.RolloutPolicies() {
		waits = append(waits, describeTurn(pool.Cluster, policy, stageOf(policy.Spec.PoolStages, pool.Object.GetLabels())))
	}
	return waits
}

// ControlPlaneWaits does the same for a control plane.
func ControlPlaneWaits(c *observe.Cluster) (waits []string) {
	for _, policy := range c.ControlPlanePolicies() {
		waits = append(waits, describeTurn(c, policy, controlPlaneIndex))
	}
	return waits
}

func describeTurn(c *observe.Cluster, policy *v1alpha1.RolloutPolicy, poolStage int) string {
	spec := &policy.Spec
	text := "It waits for its turn under RolloutPolicy " + policy.Name
	if stage := stageName(spec, v1alpha1.StagePosition{
		ClusterStage: nameAt(spec.ClusterStages, stageOf(spec.ClusterStages, c.Object.Labels)), PoolStage: nameAt(spec.PoolStages, poolStage),
	}); stage != "" {
		text += ", in the stage " + stage
	}
	if clusters, pools := stageAt(spec.ClusterStages, stageOf(spec.ClusterStages, c.Object.Labels)), stageAt(spec.PoolStages, poolStage); clusters.Approval != "" || pools.Approval != "" {
		text += ", which needs an approval"
	}
	if times, errs := calendar.New(spec); len(errs) == 0 && !times.At(c.Now).Open {
		text += ", and not before " + times.At(c.Now).Until.Format(time.RFC3339)
	}
	return text
}
