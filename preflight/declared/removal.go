package declared

import (
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Removal is a Cluster or a pool that a change removes or renames. Its Machines go at once, and no RolloutPolicy delays that.
type Removal struct {
	preflight.Ref
	// Machines is nil if nothing says how many there are.
	Machines *int32 `json:"machines,omitempty"`
}

func (m member) removal() Removal { return Removal{m.facts.Pool.Ref, m.replicas} }

// Gone returns the step that removes a whole cluster.
func Gone(before Side) Step {
	step := Step{Cluster: observe.RefTo(before.Object)}
	if !before.Missing {
		step.Removals = []Removal{{Ref: step.Cluster}}
	}
	for _, m := range members(before.Cluster) {
		step.Removals = append(step.Removals, m.removal())
	}
	return step
}
