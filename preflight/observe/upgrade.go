package observe

import (
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels/format"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// Upgrade returns all that decides how far the control plane may move.
func (c *Cluster) Upgrade() preflight.Upgrade {
	u := preflight.Upgrade{
		Cluster: RefTo(c.Object), ControlPlane: c.ControlPlane, Topology: c.Topology(), EarlierStages: c.EarlierStages,
		Blockers: AnnotationsWithPrefix(c.Object, v1alpha1.UpgradeBlockerAnnotationPrefix),
	}
	for _, pool := range c.Pools {
		if !pool.OfControlPlane() {
			u.Workers = append(u.Workers, pool.Workers())
		}
		u.Blockers = append(u.Blockers, AnnotationsWithPrefix(pool.Object, v1alpha1.UpgradeBlockerAnnotationPrefix)...)
		if c.options.Gates.Hooks && !pool.aheadOfControlPlane() {
			u.Blockers = append(u.Blockers, AnnotationsWithPrefix(pool.Object, v1alpha1.PostUpgradeHookAnnotationPrefix)...)
		}
	}

	withoutPool := slices.Clone(c.MachinesWithoutPool)
	for _, mp := range c.MachinePools {
		w := c.MachinePool(mp).workers()
		withoutPool = slices.DeleteFunc(withoutPool, func(m *clusterv1.Machine) bool {
			member := format.MustEqualValue(mp.Name, m.Labels[clusterv1.MachinePoolNameLabel])
			if member {
				addMachine(&w, m)
			}
			return member
		})
		u.Workers = append(u.Workers, w)
		u.Blockers = append(u.Blockers, AnnotationsWithPrefix(mp, v1alpha1.UpgradeBlockerAnnotationPrefix)...)
	}
	for _, m := range withoutPool {
		// In no pool, it has no pool's labels for a policy to match.
		w := preflight.Workers{Ref: RefTo(m), Policy: c.policyFor(&clusterv1.Machine{}), Machines: 1}
		addMachine(&w, m)
		u.Workers = append(u.Workers, w)
	}
	return u
}

// aheadOfControlPlane reports whether the pool's rollout needs a minor that the control plane has yet
// to be given. Its PostUpgrade hooks wait for that upgrade, and so must not block it.
func (p *Pool) aheadOfControlPlane() bool {
	span, err := p.Cluster.ControlPlane.Span()
	return err == nil && preflight.Ahead(p.Target().Version(), span.Goal())
}

// Workers returns the versions that the pool's kubelets run, and those of the Machines that it could
// create with no edit but one of its size.
func (p *Pool) Workers() preflight.Workers {
	target := p.Target()
	w := preflight.Workers{Ref: p.Ref(), Policy: p.Policy, Machines: int(p.Replicas()), Facts: new(target.Facts())}
	if !p.Deleting() && (!p.OnDelete() || target == p.Staged()) {
		w.Versions = append(w.Versions, target.Version())
	}
	for _, set := range p.Sets {
		// Under OnDelete, Cluster API lets no outdated MachineSet create a Machine.
		if set.Size().Replicas > 0 && !set.Deleting() && !p.OnDelete() && !set.rollout().Abandoned {
			w.Versions = append(w.Versions, set.Version())
		}
		for _, m := range set.Machines {
			addMachine(&w, m)
		}
	}
	w.RollingTo, w.Outdated = p.rollingTo()
	slices.Sort(w.Versions)
	w.Versions = slices.Compact(w.Versions)
	if p.Managed() {
		heldByHand := p.Cluster.options.Gates.Holds && slices.ContainsFunc(preflight.Evaluate(*w.Facts).Blocking(preflight.Replace),
			func(r preflight.Result) bool { return r.Reason == preflight.HoldAnnotationReason })
		w.Planned = p.Template().Version
		w.Follows = !p.Deferred() && !p.RolloutsPaused() && !p.OnDelete() && !Paused(p.Object) && !heldByHand
	}
	return w
}

// rollingTo returns the version of a rollout that Cluster API will finish by itself, and the Machines that it has yet to replace.
func (p *Pool) rollingTo() (version string, outdated int) {
	if !p.Rolls() || p.RolloutsPaused() || p.UpgradingFrom() == "" || p.aheadOfControlPlane() || p.Target().Verdict().Lasting() {
		return "", 0
	}
	return p.Target().Version(), int(p.Alive() - p.Target().Size().Alive)
}

// addMachine counts a Machine by its kubelet. One that is deleted before it has a Node never runs any.
func addMachine(w *preflight.Workers, m *clusterv1.Machine) {
	if Deleting(m) && !m.Status.NodeRef.IsDefined() {
		return
	}
	w.Versions = append(w.Versions, KubeletVersion(m))
	if kubelet, err := preflight.ParseVersion(KubeletVersion(m)); err == nil && preflight.Ahead(m.Spec.Version, kubelet) {
		w.LaggingKubelets = append(w.LaggingKubelets, m.Name)
	}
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

// rollout returns what may hold the rollout into the MachineSet. Whether it waits for a RolloutPolicy is for package rollout to add.
func (s *Set) rollout() (r preflight.Rollout) {
	pool, gates := s.Pool, s.Pool.Cluster.options.Gates
	if pool.Deployment == nil {
		return r
	}
	if s.Object.Name != pool.Target().Object.Name {
		r.Abandoned = gates.Hooks && s.Size().Replicas > 0 && s.Abandoned() && pool.hasPreUpgradeHooks()
		return r
	}
	if gates.UpgradeGuard {
		r.UndrainedFrom = pool.UndrainedFrom()
	}
	if gates.Hooks {
		pool.preUpgrade(&r)
		// A scale-down to zero ends the wait for the hooks too, and reaches the MachineSet a moment later.
		r.Abandoned = pool.Replicas() == 0 && s.Size().Replicas > 0 && !pool.runs(s.Version()) && pool.hasPreUpgradeHooks()
	}
	return r
}

// Forces reports whether an annotation admits the upgrade to a version whatever stands in its way.
func (c *Cluster) Forces(to preflight.Version) bool {
	return preflight.SameVersion(c.Object.Annotations[v1alpha1.ForceUpgradeAnnotation], to.String()) ||
		preflight.SameVersion(c.ControlPlane.ForcedTo, to.String())
}
