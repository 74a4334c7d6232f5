package hold

import (
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout"
)

// JudgeCreation answers Cluster API's creation of a Machine in a MachineSet.
func JudgeCreation(set *observe.Set) preflight.Decision {
	if verdict := set.Verdict(); verdict.Blocks(preflight.Create) {
		return preflight.Refuse("MachineSet %s is held: %s", set.Object.Name, verdict.Why(preflight.Create))
	}
	return preflight.Decision{}
}

// JudgeRemediation answers Cluster API's deletion of an unhealthy Machine. A scale-down or a teardown
// picks unhealthy Machines too, and is never held.
func JudgeRemediation(set *observe.Set, m *clusterv1.Machine) preflight.Decision {
	switch verdict := set.Verdict(); {
	case set.Deleting() || HasSurplus(set):
	case set.Pool.Cluster.Gates().Holds && verdict.Blocks(preflight.Remediate):
		return preflight.Refuse("remediation of Machine %s waits, because its replacement would be held: %s", m.Name, verdict.Why(preflight.Remediate))
	case rollout.KeptByHalt(set, m):
		return preflight.Refuse("Machine %s is kept for diagnosis, as it never became available and the rollout of %s is halted; to try again: %s",
			m.Name, set.Pool.Ref(), rollout.ResumeCommand(set.Pool.Ref()))
	}
	return preflight.Decision{}
}

// HasSurplus reports whether a MachineSet has more Machines than it wants.
func HasSurplus(set *observe.Set) bool {
	size := set.Size()
	return size.Alive > size.Replicas
}
