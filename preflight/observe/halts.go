package observe

import (
	"context"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// PolicyField is the field selector by which a Reader lists the RolloutRuns of a policy.
const PolicyField = "spec.policyName"

// haltIsNew is how long a halt is read from its run. By then it is in the record of each member that it stops.
const haltIsNew = 2 * time.Minute

// NewHalt is a halt that may have yet to reach the records of a policy's members.
type NewHalt struct {
	v1alpha1.RunHalt
	Policy *v1alpha1.RolloutPolicy
}

// readNewHalts lets one write stop a whole fleet. It reads nothing for a cluster with no rollout.
func (r Reader) readNewHalts(ctx context.Context, c *Cluster) error {
	if len(c.RolloutPolicies) == 0 || !slices.ContainsFunc(c.Pools, (*Pool).Outdated) {
		return nil
	}
	for _, policy := range c.RolloutPolicies {
		var runs v1alpha1.RolloutRunList
		if err := r.Client.List(ctx, &runs, client.InNamespace(policy.Namespace), client.MatchingFields{PolicyField: policy.Name}, client.UnsafeDisableDeepCopy); err != nil {
			return fmt.Errorf("listing the runs of RolloutPolicy %s: %w", policy.Name, err)
		}
		for _, run := range runs.Items {
			for _, h := range run.Spec.Halts {
				if run.Spec.PolicyName == policy.Name && run.Spec.Ended.IsZero() && h.Resumed.IsZero() && c.Now.Sub(h.Time.Time) < haltIsNew {
					c.NewHalts = append(c.NewHalts, NewHalt{h, policy})
				}
			}
		}
	}
	return nil
}
