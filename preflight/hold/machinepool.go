package hold

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// MachinePoolCondition returns PreflightChecksPassed for a MachinePool.
func MachinePoolCondition(verdict preflight.Verdict) metav1.Condition {
	c := Report{Verdict: verdict}.checksPassed()
	if verdict.Held() {
		c.Message = "New workers may be unable to join. This is only a report, since Cluster API cannot make a MachinePool wait:\n" + c.Message
	}
	return c
}

// JudgeMachinePoolEdit answers a person who creates a MachinePool, or changes its version. No hold will make up for a mistake, so a
// policy may have one refused.
func JudgeMachinePoolEdit(pool observe.MachinePool) preflight.Decision {
	facts := pool.Facts()
	verdict := preflight.Evaluate(facts)
	d := preflight.Decision{Warnings: verdict.Notes}
	for _, r := range verdict.Results {
		switch by := facts.Policy.MachinePoolsRefusedBy; {
		case r.Reason == preflight.WorkersAheadReason && r.Holds() && by != "":
			return preflight.Refuse("%s may not go ahead of its control plane, under PreflightPolicy %s: %s", facts.Pool.Ref, by, r)
		case r.Reason == preflight.WorkersAheadReason || r.Reason == preflight.WorkersBehindReason:
			d.Warnings = append(d.Warnings, fmt.Sprintf("%s fails %s", facts.Pool.Ref, r))
		}
	}
	return d
}
