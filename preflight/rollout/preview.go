package rollout

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
)

// Position is a stage of a policy.
type Position struct {
	Policy client.ObjectKey
	// Order is the index of the cluster stage, and that of the pool stage.
	Order [2]int
	// Stage is empty for a pool of a policy that has no stages.
	Stage         string
	NeedsApproval bool
}

// Positions returns the stage, in each of some policies, of a pool with some labels.
func Positions(c *observe.Cluster, policies []*v1alpha1.RolloutPolicy, labels map[string]string) (all []Position) {
	for _, policy := range policies {
		all = append(all, positionIn(c, policy, stageOf(policy.Spec.PoolStages, labels)))
	}
	return all
}

// ControlPlanePositions does the same for a control plane.
func ControlPlanePositions(c *observe.Cluster) (all []Position) {
	for _, policy := range c.ControlPlanePolicies() {
		all = append(all, positionIn(c, policy, controlPlaneIndex))
	}
	return all
}

func positionIn(c *observe.Cluster, policy *v1alpha1.RolloutPolicy, poolStage int) Position {
	spec := &policy.Spec
	clusterStage := stageOf(spec.ClusterStages, c.Object.Labels)
	return Position{
		Policy: client.ObjectKeyFromObject(policy), Order: [2]int{clusterStage, poolStage},
		Stage:         stageName(spec, v1alpha1.StagePosition{ClusterStage: nameAt(spec.ClusterStages, clusterStage), PoolStage: nameAt(spec.PoolStages, poolStage)}),
		NeedsApproval: stageAt(spec.ClusterStages, clusterStage).Approval != "" || stageAt(spec.PoolStages, poolStage).Approval != "",
	}
}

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
	position, text := positionIn(c, policy, poolStage), "It waits for its turn under RolloutPolicy "+policy.Name
	if position.Stage != "" {
		text += ", in the stage " + position.Stage
	}
	if position.NeedsApproval {
		text += ", which needs an approval"
	}
	if times, errs := calendar.New(&policy.Spec); len(errs) == 0 && !times.At(c.Now).Open {
		text += ", and not before " + times.At(c.Now).Until.Format(time.RFC3339)
	}
	return text
}
