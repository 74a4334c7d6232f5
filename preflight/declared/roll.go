package declared

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Roll is a pool whose Machines a change replaces.
type Roll struct {
	preflight.Ref
	// Why names what has changed.
	Why string `json:"why"`
	// Machines is nil if nothing says how many the pool has, as with an autoscaled one in manifests.
	Machines *int32   `json:"machines,omitempty"`
	Hooks    []string `json:"hooks,omitempty"`
	Policies []string `json:"rolloutPolicies,omitempty"`
}

// addRoll notes whether a pool rolls.
func (s *Step) addRoll(old, m member, before, after Side) {
	version := m.template.Version
	if m.facts.Pool.Managed {
		version = after.Object.Spec.Topology.Version
	}
	runs := old.runs(before.Cluster)
	upgrades := version != "" && !preflight.SameVersion(runs, version)

	var why string
	switch {
	case upgrades && !old.runsUnknownVersion(before.Cluster):
		why = fmt.Sprintf("from %s to %s", runs, version)
	case old.paused && !m.paused && (old.declaredOnly || upgrades):
		why, upgrades = "it is resumed, and rolls to whatever was staged", true
	case m.facts.Pool.Managed && topologyEdited(before, after):
		why = "its ClusterClass or the topology's variables have changed, which may give it a new template"
	case m.facts.Pool.Managed:
		return
	case templateEdited(old, m):
		why = "it has a new template, or rollout.after"
	default:
		return
	}
	switch {
	// A deferral keeps back only the version, and only in a topology.
	case m.paused && (upgrades || m.pool != nil && m.pool.RolloutsPaused()):
		if !old.paused || old.template.Version != m.template.Version || s.To != "" && m.facts.Pool.Managed {
			s.Notes = append(s.Notes, fmt.Sprintf("%s is paused, and does not roll", m.facts.Pool.Ref))
		}
	case m.pool != nil && (m.pool.Deployment == nil || m.pool.OnDelete()):
		s.Notes = append(s.Notes, fmt.Sprintf("%s replaces a Machine only when someone deletes it (%s)", m.facts.Pool.Ref, why))
	default:
		roll := Roll{Ref: m.facts.Pool.Ref, Why: why, Machines: cmp.Or(old.replicas, m.replicas)}
		if m.replicas != nil && roll.Machines != nil {
			roll.Machines = new(min(*roll.Machines, *m.replicas))
		}
		roll.describe(m.pool, upgrades)
		s.Rolls = append(s.Rolls, roll)
	}
}

// templateEdited leaves the version out, which Cluster API writes in its own way.
func templateEdited(old, m member) bool {
	before, after := *old.template, *m.template
	before.Version, after.Version = "", ""
	if observe.HashTemplate(&before) != observe.HashTemplate(&after) {
		return true
	}
	was, wasDeployment := old.object.(*clusterv1.MachineDeployment)
	is, isDeployment := m.object.(*clusterv1.MachineDeployment)
	return wasDeployment && isDeployment && is.Spec.Rollout.After.After(was.Spec.Rollout.After.Time)
}

// topologyEdited can tell only between manifests, since a management cluster fills in defaults.
func topologyEdited(before, after Side) bool {
	was, is := before.Object.Spec.Topology, after.Object.Spec.Topology
	workersOf := func(c *clusterv1.ClusterClass) clusterv1.ClusterClassSpec {
		return clusterv1.ClusterClassSpec{Workers: c.Spec.Workers, Patches: c.Spec.Patches}
	}
	classEdited := before.Class != nil && after.Class != nil && !equality.Semantic.DeepEqual(workersOf(before.Class), workersOf(after.Class))
	return was.ClassRef.Name != is.ClassRef.Name || !before.Live && (classEdited || !equality.Semantic.DeepEqual(was.Variables, is.Variables))
}

// describe is given nil for a MachinePool, which has neither hooks nor a RolloutPolicy.
func (r *Roll) describe(pool *observe.Pool, upgrades bool) {
	if pool == nil {
		return
	}
	for _, point := range v1alpha1.Points() {
		for _, h := range pool.Hooks() {
			if h.Spec.Point == point && h.Spec.RunsFor(v1alpha1.Rollout) && (upgrades || !point.OnPool()) {
				r.Hooks = append(r.Hooks, fmt.Sprintf("%s (%s)", h.Name, point))
			}
		}
	}
	for _, policy := range pool.RolloutPolicies() {
		r.Policies = append(r.Policies, policy.Name)
	}
}
