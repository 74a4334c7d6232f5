package observe

import (
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels"
	"sigs.k8s.io/cluster-api/util/labels/format"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// Upgrade returns all that decides how far the control plane may move.
func (c *Cluster) Upgrade() preflight.Upgrade {
	u := preflight.Upgrade{
		Cluster: RefTo(c.Object), ControlPlane: c.ControlPlane, Topology: c.Topology(),
		Blockers: Marks(c.Object, v1alpha1.UpgradeBlockerAnnotationPrefix),
	}
	for _, pool := range c.Pools {
		u.Workers = append(u.Workers, pool.Workers())
		u.Blockers = append(u.Blockers, Marks(pool.Object, v1alpha1.UpgradeBlockerAnnotationPrefix)...)
		if c.options.Gates.Hooks {
			u.Blockers = append(u.Blockers, Marks(pool.Object, v1alpha1.PostUpgradeHookAnnotationPrefix)...)
		}
	}

	strays := slices.Clone(c.Strays)
	for _, mp := range c.MachinePools {
		w := c.machinePoolWorkers(mp)
		strays = slices.DeleteFunc(strays, func(m *clusterv1.Machine) bool {
			member := format.MustEqualValue(mp.Name, m.Labels[clusterv1.MachinePoolNameLabel])
			if member {
				w.Versions = append(w.Versions, KubeletVersion(m))
			}
			return member
		})
		u.Workers = append(u.Workers, w)
		u.Blockers = append(u.Blockers, Marks(mp, v1alpha1.UpgradeBlockerAnnotationPrefix)...)
	}
	for _, m := range strays {
		// In no pool, it has no pool's labels for a policy to match.
		u.Workers = append(u.Workers, preflight.Workers{
			Ref: RefTo(m), Versions: []string{KubeletVersion(m)}, Policy: c.policyFor(&clusterv1.Machine{}), Machines: 1,
		})
	}
	return u
}

// Workers returns the versions that the pool runs, or could come to run without an edit.
func (p *Pool) Workers() preflight.Workers {
	target := p.Target()
	w := preflight.Workers{
		Ref: p.Ref(), Policy: p.Policy, Versions: []string{p.Template().Version, target.Version()},
		Machines: int(p.Replicas()), Facts: new(target.Facts()),
	}
	for _, set := range p.Sets {
		if set.Size().Replicas > 0 {
			w.Versions = append(w.Versions, set.Version())
		}
		for _, m := range set.Machines {
			w.Versions = append(w.Versions, KubeletVersion(m))
		}
	}
	slices.Sort(w.Versions)
	w.Versions = slices.Compact(w.Versions)
	if p.Managed() {
		held := p.Cluster.options.Gates.Checks && preflight.Evaluate(*w.Facts).Result(v1alpha1.ExternalHold).Holds()
		w.Planned, w.Follows = p.Template().Version, !p.Deferred() && !p.RolloutsPaused() && !p.OnDelete() && !held
	}
	return w
}

func (c *Cluster) machinePoolWorkers(mp *clusterv1.MachinePool) preflight.Workers {
	w := preflight.Workers{
		Ref: RefTo(mp), Policy: c.policyFor(mp), Versions: []string{mp.Spec.Template.Spec.Version}, Machines: int(ptr.Deref(mp.Spec.Replicas, 0)),
	}
	for _, running := range mp.Status.Versions {
		w.Versions = append(w.Versions, running.Version)
	}
	if !c.Object.Spec.Topology.IsDefined() || !labels.IsTopologyOwned(mp) {
		return w
	}
	w.Planned = mp.Spec.Template.Spec.Version
	for _, entry := range c.Object.Spec.Topology.Workers.MachinePools {
		if deferred, decided := defers(entry.Metadata, entry.Name == mp.Labels[clusterv1.ClusterTopologyMachinePoolNameLabel]); decided {
			w.Follows = !deferred
			break
		}
	}
	return w
}

// KubeletVersion returns what a Machine's kubelet reports, or else what its spec asks for.
func KubeletVersion(m *clusterv1.Machine) string {
	if info := m.Status.NodeInfo; info != nil && info.KubeletVersion != "" {
		return info.KubeletVersion
	}
	return m.Spec.Version
}

// UndrainedFrom returns the version of Machines that Cluster API means to move in place across a
// minor, unless the pool declares that its updater drains. Cluster API marks both MachineSets of a
// move, one write after the other, so either mark counts.
func (p *Pool) UndrainedFrom() string {
	if p.Object.GetAnnotations()[v1alpha1.InPlaceDrainAnnotation] == "true" {
		return ""
	}
	target := p.Target()
	sources := strings.Split(target.Object.Annotations[clusterv1.MachineSetReceiveMachinesFromMachineSetsAnnotation], ",")
	for _, set := range p.Sets {
		moves := set.Object.Annotations[clusterv1.MachineSetMoveMachinesToMachineSetAnnotation] != "" || slices.Contains(sources, set.Object.Name)
		if moves && preflight.CrossesMinor(set.Version(), target.Version()) {
			return set.Version()
		}
	}
	return ""
}

// rollout returns what may hold the rollout into the MachineSet, if it is the pool's target.
func (s *Set) rollout() (r preflight.Rollout) {
	if s.Pool.Deployment == nil || s.Object.Name != s.Pool.Target().Object.Name {
		return r
	}
	if s.Pool.Cluster.options.Gates.UpgradeGuard {
		r.UndrainedFrom = s.Pool.UndrainedFrom()
	}
	if s.Pool.Cluster.options.Gates.Hooks {
		s.Pool.preUpgrade(&r)
	}
	return r
}
