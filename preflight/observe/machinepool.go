package observe

import (
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels"
	"sigs.k8s.io/cluster-api/util/labels/format"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// MachinePool is one of a cluster's MachinePools. Cluster API has no means to hold those, so its verdict is only a report.
type MachinePool struct {
	Object  *clusterv1.MachinePool
	Cluster *Cluster
}

// MachinePool returns a MachinePool as part of the cluster.
func (c *Cluster) MachinePool(mp *clusterv1.MachinePool) MachinePool { return MachinePool{mp, c} }

// Version returns the version in its template.
func (p MachinePool) Version() string { return p.Object.Spec.Template.Spec.Version }

// Audited reports whether no edit of it may be refused.
func (p MachinePool) Audited() bool { return p.Cluster.modeFor(p.Object.Labels) == v1alpha1.AuditMode }

// Managed reports whether a ClusterClass topology sets its version.
func (p MachinePool) Managed() bool {
	return p.Cluster.HasTopology() && labels.IsTopologyOwned(p.Object)
}

// Entry returns a managed pool's entry in the topology of some version of its Cluster, or an empty one.
func (p MachinePool) Entry(cluster *clusterv1.Cluster) *clusterv1.MachinePoolTopology {
	entries := cluster.Spec.Topology.Workers.MachinePools
	for i := range entries {
		if p.Managed() && entries[i].Name == p.Object.Labels[clusterv1.ClusterTopologyMachinePoolNameLabel] {
			return &entries[i]
		}
	}
	return &clusterv1.MachinePoolTopology{}
}

// Behind reports whether a managed pool has yet to receive the topology's version.
func (p MachinePool) Behind() bool {
	return p.Managed() && !preflight.SameVersion(p.Version(), p.Cluster.Object.Spec.Topology.Version)
}

// Upgrading reports whether it runs another version than that in its template.
func (p MachinePool) Upgrading() bool {
	return slices.ContainsFunc(p.Object.Status.Versions, func(running clusterv1.StatusVersion) bool {
		return !preflight.SameVersion(running.Version, p.Version())
	}) ||
		slices.ContainsFunc(p.Cluster.MachinesWithoutPool, func(m *clusterv1.Machine) bool {
			return format.MustEqualValue(p.Object.Name, m.Labels[clusterv1.MachinePoolNameLabel]) && KubeletVersion(m) != "" && !preflight.SameVersion(KubeletVersion(m), p.Version())
		})
}

// Deferred reports whether its owner has told the topology to keep new versions from it.
func (p MachinePool) Deferred() bool {
	for _, entry := range p.Cluster.Object.Spec.Topology.Workers.MachinePools {
		if deferred, decided := defers(entry.Metadata, entry.Name == p.Object.Labels[clusterv1.ClusterTopologyMachinePoolNameLabel]); decided {
			return deferred && p.Managed()
		}
	}
	return false
}

// Verdict runs the checks. No hold annotation applies.
func (p MachinePool) Verdict() preflight.Verdict { return preflight.Evaluate(p.Facts()) }

// Facts returns all that decides whether its new workers could join.
func (p MachinePool) Facts() preflight.Facts {
	c, ref, bootstrap := p.Cluster, RefTo(p.Object), p.Object.Spec.Template.Spec.Bootstrap.ConfigRef
	return preflight.Facts{
		ControlPlane: c.ControlPlane,
		Topology:     c.Topology(),
		Pool: preflight.Pool{
			Ref: ref, Version: p.Version(), Managed: p.Managed(), Paused: p.Deferred() && !preflight.SameVersion(p.Version(), c.Object.Spec.Topology.Version),
		},
		Version: p.Version(),
		// A MachinePool refers to the config itself, and a ClusterClass to its template.
		Kubeadm: bootstrap.APIGroup == bootstrapv1.GroupVersion.Group && strings.TrimSuffix(bootstrap.Kind, clusterv1.TemplateSuffix) == "KubeadmConfig",
		Skip:    preflight.ParseSkip(ref, p.Object.Annotations[clusterv1.MachineSetSkipPreflightChecksAnnotation]),
		Policy:  c.policyFor(p.Object),
	}
}

// workers leaves out its Machines, which only some providers have.
func (p MachinePool) workers() preflight.Workers {
	facts := p.Facts()
	w := preflight.Workers{Ref: facts.Pool.Ref, Policy: facts.Policy, Machines: int(ptr.Deref(p.Object.Spec.Replicas, 0)), Facts: &facts}
	if !Deleting(p.Object) {
		w.Versions = append(w.Versions, p.Version())
	}
	for _, running := range p.Object.Status.Versions {
		w.Versions = append(w.Versions, running.Version)
	}
	if p.Managed() {
		w.Planned, w.Follows = p.Version(), !p.Deferred() && !Paused(p.Object)
	}
	return w
}
