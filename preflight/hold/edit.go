package hold

import (
	"fmt"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// JudgeEdit shows a mistake to whoever creates or resumes a pool, or changes its version or its skip
// annotation. It never refuses, since people apply the control plane and the workers together.
func JudgeEdit(pool *observe.Pool) preflight.Decision {
	facts := pool.Staged().Facts()
	// The MachineSets have yet to be given the pool's new annotation.
	if value := pool.Object.GetAnnotations()[clusterv1.MachineSetSkipPreflightChecksAnnotation]; value != "" {
		facts.Skip = preflight.ParseSkip(pool.Ref(), value)
	}
	// The advice is about this version, so it must not be to resume the pool onto it.
	facts.Pool.Paused = false
	verdict := preflight.Evaluate(facts)
	staging := pool.Staged() != pool.Target()

	d := preflight.Decision{Warnings: verdict.Notes}
	for _, r := range verdict.Results {
		switch {
		case r.Reason != preflight.WorkersAheadReason && r.Reason != preflight.WorkersBehindReason:
		case !staging:
			d.Warnings = append(d.Warnings, fmt.Sprintf("%s fails %s", pool.Ref(), r))
		// To stage a version ahead of the control plane is what a pause is for.
		case r.Reason == preflight.WorkersBehindReason:
			d.Warnings = append(d.Warnings, fmt.Sprintf("once it is resumed, %s will fail %s", pool.Ref(), r))
		}
	}
	return d
}
