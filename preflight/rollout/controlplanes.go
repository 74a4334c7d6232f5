package rollout

import (
	"cmp"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Guards reports whether a policy keeps the cluster's control plane behind those of other clusters.
func Guards(c *observe.Cluster) bool {
	return slices.ContainsFunc(c.RolloutPolicies, func(p *v1alpha1.RolloutPolicy) bool {
		return p.Spec.GuardControlPlanes && stageOf(p.Spec.ClusterStages, c.Object.Labels) > 0
	})
}

// Minors holds the oldest minor that a control plane runs, for each cluster stage of each policy that guards control planes.
type Minors map[stageKey]preflight.Version

type stageKey struct {
	policy client.ObjectKey
	stage  int
}

// MinorsOf sums up a fleet, in which a cluster may be nil.
func MinorsOf(fleet []*Cluster) Minors {
	minors := Minors{}
	for _, c := range fleet {
		for _, place := range cmp.Or(c, &Cluster{}).Stages {
			if !place.Policy.Spec.GuardControlPlanes {
				continue
			}
			key := stageKey{client.ObjectKeyFromObject(place.Policy), place.Stage}
			oldest, known := minors[key]
			if minor, err := preflight.ParseVersion(c.Minor); err == nil && (!known || minor.CompareMinor(oldest) < 0) {
				minors[key] = minor
			}
		}
	}
	return minors
}

// Before returns the stages whose minor a cluster's control plane may not pass. The cluster may be nil.
func (m Minors) Before(c *Cluster) (earlier []preflight.EarlierStage) {
	if c == nil {
		return nil
	}
	for _, place := range c.Stages {
		for i, stage := range place.Policy.Spec.ClusterStages[:place.Stage] {
			if oldest, known := m[stageKey{client.ObjectKeyFromObject(place.Policy), i}]; known {
				earlier = append(earlier, preflight.EarlierStage{Policy: observe.RefTo(place.Policy), Name: stage.Name, Oldest: oldest.String()})
			}
		}
	}
	return earlier
}
