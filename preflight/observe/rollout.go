package observe

import (
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// RolloutPolicies returns the policies whose consent the pool needs, by name.
func (p *Pool) RolloutPolicies() (policies []*v1alpha1.RolloutPolicy) {
	for _, policy := range p.Cluster.RolloutPolicies {
		if p.rolls() && policy.Spec.SelectsPool(p.Object.GetLabels()) {
			policies = append(policies, policy)
		}
	}
	return policies
}

// rolls reports whether Cluster API replaces the pool's outdated Machines by itself.
func (p *Pool) rolls() bool { return p.Deployment != nil && !p.OnDelete() && !p.Deleting() }

// Governed reports whether the pool replaces Machines only once the scheduler has admitted it.
func (p *Pool) Governed() bool {
	return len(p.RolloutPolicies()) > 0 || p.Cluster.options.Gates.Rollouts && p.rolls() && p.Managed() &&
		slices.ContainsFunc(p.Cluster.Object.Spec.Topology.Workers.MachineDeployments, func(entry clusterv1.MachineDeploymentTopology) bool {
			return entry.Name == p.TopologyName() && entry.Metadata.Annotations[clusterv1.ClusterTopologyDeferUpgradeAnnotation] == v1alpha1.StopRollout
		})
}

// Outdated reports whether the pool has, or asks for, Machines of another template than its own.
func (p *Pool) Outdated() bool {
	staged := p.Staged()
	return slices.ContainsFunc(p.Sets, func(s *Set) bool { return s != staged && (len(s.Machines) > 0 || s.Size().Replicas > 0) })
}
