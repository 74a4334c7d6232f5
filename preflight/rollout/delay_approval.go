package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// delayForApproval asks once the earlier stages have passed, so that there is something to approve on. It comes before the calendar, so
// that nobody has to be awake when the window opens.
func delayForApproval(c *candidate, in placement, now time.Time) *wait {
	for _, stage := range []*stage{in.ofClusters, in.ofPools} {
		if stage.Approval != v1alpha1.ApprovalRequired || c.approvedIn(stage) || delayForStages(c, in, now) != nil {
			continue
		}
		command := ApproveCommand(in.policy.RolloutPolicy, stage.Name)
		if c.asked() {
			command += " --version " + c.To.Version
		}
		w := waitf(v1alpha1.AwaitingApprovalReason, "It waits until someone approves the stage %s: %s", stage.Name, command)
		w.unapproved = stage
		return w
	}
	return nil
}

// ApproveCommand returns the command that approves a stage.
func ApproveCommand(policy *v1alpha1.RolloutPolicy, stage string) string {
	return fmt.Sprintf("clusterctl preflight rollout approve -n %s %s %s", policy.Namespace, policy.Name, stage)
}

func (c *candidate) approvedIn(s *stage) bool {
	return slices.ContainsFunc(s.policy.run.Decisions, func(d v1alpha1.RunDecision) bool {
		return d.Action == v1alpha1.ApproveAction && d.Stage == s.Name && (!d.Time.Time.Before(c.record.Seen) && !c.asked() || c.cameWith(d.Version, s.policy))
	})
}

// cameWith reports whether the member's change is an edit that raises its control plane to a version, or has come along with that.
func (c *candidate) cameWith(version string, p *policy) bool {
	cp := c.cluster.controlPlane
	if version == "" || cp == nil || !preflight.SameVersion(cp.To.Version, version) || preflight.SameVersion(cp.record.Ran.Version, version) {
		return false
	}
	return c.asked() || cp.record.Previous == nil && !c.record.Seen.After(cp.record.Seen.Add(max(p.settle(), handoverTime)))
}

// StagesToApprove names the stages that need an approval.
func StagesToApprove(spec *v1alpha1.RolloutPolicySpec) (names []string) {
	for _, stage := range slices.Concat(spec.ClusterStages, spec.PoolStages) {
		if stage.Approval == v1alpha1.ApprovalRequired {
			names = append(names, stage.Name)
		}
	}
	return names
}
