package preflight

// SetSize is how many Machines a MachineSet asks for, and how many it has that are not deleting.
type SetSize struct {
	Replicas, Alive int32
}

// KeptReplicas returns the replicas to give one MachineSet of a pool that cannot grow, when a
// rollout wants to lower it from current to wanted. The pool may come down to its own replicas and
// no further. Its other MachineSets count only for the Machines that they have and will keep.
func KeptReplicas(poolReplicas int32, others []SetSize, current, wanted int32) int32 {
	needed := poolReplicas
	for _, s := range others {
		needed -= min(s.Replicas, s.Alive)
	}
	return max(wanted, min(current, needed))
}
