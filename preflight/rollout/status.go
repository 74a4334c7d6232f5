package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// states are those of a policy, the one that says most first.
var states = []string{v1alpha1.HaltedReason, v1alpha1.RollingReason, v1alpha1.SoakingReason, "Waiting", v1alpha1.UpToDateReason}

// count adds a pool to the counts of its stage, by the reason of its condition, and returns its state. Only a pool whose own
// Machines have failed counts as halted.
func count(stage *v1alpha1.StageStatus, reason string, halted bool) (state string) {
	switch {
	case halted:
		stage.Halted++
		return v1alpha1.HaltedReason
	case reason == v1alpha1.RollingReason:
		stage.Rolling++
	case reason == v1alpha1.SoakingReason:
		stage.Soaking++
	case reason == v1alpha1.UpToDateReason:
		stage.UpToDate++
	case reason == v1alpha1.PausedReason:
		stage.Paused++
		return v1alpha1.UpToDateReason
	default:
		stage.Waiting++
		return "Waiting"
	}
	return reason
}

// stageName names a cluster stage and a pool stage of a policy together. It is empty if the policy has no stages.
func stageName(spec *v1alpha1.RolloutPolicySpec, stage v1alpha1.StageStatus) string {
	const unmatched = "(other)"
	var parts []string
	if len(spec.ClusterStages) > 0 {
		parts = append(parts, cmp.Or(stage.ClusterStage, unmatched))
	}
	if len(spec.PoolStages) > 0 {
		parts = append(parts, cmp.Or(stage.PoolStage, unmatched))
	}
	return strings.Join(parts, "/")
}

// status is given what there is to say of other policies' orders, if anything.
func (p *policy) status(disagreement string) v1alpha1.RolloutPolicyStatus {
	status := v1alpha1.RolloutPolicyStatus{NextWindow: "open"}
	status.SelectedPools, status.Conditions = new(int32(len(p.candidates))), []metav1.Condition{p.active()}
	if len(p.Spec.ClusterStages)+len(p.Spec.PoolStages) > 0 {
		status.Conditions = append(status.Conditions, p.inOrder(disagreement))
	}
	if p.invalid != nil {
		status.NextWindow = ""
	} else if !p.calendar.Open {
		status.NextWindow = p.calendar.Until.Format(time.RFC3339)
	}

	counts, first := map[[2]int]*v1alpha1.StageStatus{}, len(states)-1
	for _, c := range p.candidates {
		in := c.placementIn(p)
		key := [2]int{in.ofClusters.index, in.ofPools.index}
		if counts[key] == nil {
			counts[key] = &v1alpha1.StageStatus{ClusterStage: in.ofClusters.Name, PoolStage: in.ofPools.Name}
		}
		first = min(first, slices.Index(states, count(counts[key], c.reason, c.record.Halted)))
	}
	var done int64
	for _, key := range slices.SortedFunc(maps.Keys(counts), func(a, b [2]int) int { return slices.Compare(a[:], b[:]) }) {
		stage := *counts[key]
		status.Stages, done = append(status.Stages, stage), done+stage.UpToDate+stage.Soaking
		if stage.Waiting+stage.Rolling+stage.Soaking+stage.Halted > 0 {
			status.Stage = cmp.Or(status.Stage, stageName(&p.Spec, stage))
		}
	}
	status.State, status.Progress = states[first], fmt.Sprintf("%d/%d", done, len(p.candidates))
	return status
}

func (p *policy) active() metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.ActiveCondition, Status: metav1.ConditionFalse}
	switch errs := validateSelectors(&p.Spec); {
	case len(errs) > 0:
		c.Reason, c.Message = v1alpha1.InvalidSelectorReason, errs[0].Error()
	case p.invalid != nil:
		c.Reason, c.Message = v1alpha1.InvalidWindowReason, "Its pools wait until this is put right: "+p.invalid.Error()
	case len(p.candidates) == 0:
		c.Reason, c.Message = v1alpha1.NothingSelectedReason, "The policy selects no MachineDeployment with the RollingUpdate strategy"
	default:
		c.Status, c.Reason = metav1.ConditionTrue, v1alpha1.ActiveReason
	}
	return c
}

func (p *policy) inOrder(disagreement string) metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.StagesInOrderCondition, Status: metav1.ConditionFalse}
	var clusters []string
	for cluster, stages := range p.poolStages {
		if topologyDisagrees(stages) {
			clusters = append(clusters, cluster.Key.String())
		}
	}
	slices.Sort(clusters)
	switch {
	case disagreement != "":
		c.Reason, c.Message = v1alpha1.PoliciesDisagreeReason, disagreement
	case len(clusters) > 0:
		c.Reason = v1alpha1.TopologyDisagreesReason
		c.Message = fmt.Sprintf("Cluster API gives a new version to the pools of Cluster %s in the order of its topology, which is not that of poolStages. "+
			"List the pools there in the order of their stages", preflight.List(clusters, ", "))
	default:
		c.Status, c.Reason = metav1.ConditionTrue, v1alpha1.InOrderReason
	}
	return c
}

// topologyDisagrees reports whether a topology lists a pool before one of an earlier stage.
func topologyDisagrees(stages []*stage) bool {
	last := 0
	for _, s := range stages {
		earlier := last
		for _, c := range s.members {
			if c.Entry > 0 && c.Entry < earlier {
				return true
			}
			last = max(last, c.Entry)
		}
	}
	return false
}

// WithGates notes on a policy's status what it cannot do for want of another gate.
func WithGates(status v1alpha1.RolloutPolicyStatus, spec *v1alpha1.RolloutPolicySpec, gates feature.Gates) v1alpha1.RolloutPolicyStatus {
	if spec.GuardControlPlanes && !gates.UpgradeGuard && meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ActiveCondition) {
		status.Conditions = slices.Clone(status.Conditions)
		active := meta.FindStatusCondition(status.Conditions, v1alpha1.ActiveCondition)
		active.Status, active.Reason = metav1.ConditionFalse, v1alpha1.NotEnforceableReason
		active.Message = "guardControlPlanes needs the add-on's UpgradeGuard feature gate. The rest of the policy is in force"
	}
	return status
}
