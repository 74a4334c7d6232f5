package observe

import (
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/core/reconcilers/machinedeployment/mdutil"
	"sigs.k8s.io/cluster-api/util/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
)

// Pool is a MachineDeployment, or a MachineSet that none owns.
type Pool struct {
	// Object is the MachineDeployment or the MachineSet.
	Object client.Object
	// Deployment is nil for a standalone MachineSet.
	Deployment *clusterv1.MachineDeployment
	// Sets are the pool's MachineSets, from the lowest revision to the highest.
	Sets    []*Set
	Cluster *Cluster
	Policy  preflight.Policy
	// Audited says that nothing may be done to the pool. Its verdict is what it would be otherwise.
	Audited bool

	staged *Set
}

// Ref names the pool.
func (p *Pool) Ref() preflight.Ref { return RefTo(p.Object) }

// Template returns the spec that the pool gives, or has staged for, its Machines.
func (p *Pool) Template() *clusterv1.MachineSpec {
	if p.Deployment != nil {
		return &p.Deployment.Spec.Template.Spec
	}
	return &p.Sets[0].Object.Spec.Template.Spec
}

// Replicas returns how many Machines the pool asks for.
func (p *Pool) Replicas() int32 {
	if p.Deployment != nil {
		return ptr.Deref(p.Deployment.Spec.Replicas, 0)
	}
	return p.Sets[0].Size().Replicas
}

// Surge returns by how many Machines a rollout may exceed the replicas.
func (p *Pool) Surge() int32 {
	if p.Deployment == nil || p.Deployment.Spec.Replicas == nil || p.Deployment.Spec.Rollout.Strategy.RollingUpdate.MaxSurge == nil {
		return 1
	}
	return mdutil.MaxSurge(*p.Deployment)
}

// SourceFirst returns its MachineSets from the one that all its Machines last ran, if that is known, and else from the oldest.
func (p *Pool) SourceFirst() []*Set {
	sets := slices.Clone(p.Sets)
	if i := slices.IndexFunc(sets, (*Set).WasSource); i > 0 {
		sets = slices.Insert(slices.Delete(sets, i, i+1), 0, p.Sets[i])
	}
	return sets
}

// Machines returns those of all its MachineSets.
func (p *Pool) Machines() (machines []*clusterv1.Machine) {
	for _, set := range p.Sets {
		machines = append(machines, set.Machines...)
	}
	return machines
}

// Alive returns how many Machines the pool has that are not deleting.
func (p *Pool) Alive() (alive int32) {
	for _, set := range p.Sets {
		alive += set.Size().Alive
	}
	return alive
}

// runs reports whether the pool has a Machine of a version.
func (p *Pool) runs(version string) bool {
	return slices.ContainsFunc(p.Sets, func(s *Set) bool { return len(s.Machines) > 0 && s.Version() == version })
}

// Current returns the MachineSet with the highest revision, or nil if there is none yet.
func (p *Pool) Current() *Set {
	if len(p.Sets) == 0 {
		return nil
	}
	return p.Sets[len(p.Sets)-1]
}

// Target returns the MachineSet in which the pool would grow, and which therefore speaks for it.
// That is the current one, except between an edit of the template and Cluster API's answer to it.
func (p *Pool) Target() *Set {
	if current := p.Current(); current != nil && (p.Deployment == nil || p.RolloutsPaused()) {
		return current
	}
	return p.Staged()
}

// Staged returns the MachineSet that has the pool's template. If Cluster API has yet to create it,
// the result stands in for it and is in no API server.
func (p *Pool) Staged() *Set {
	if p.staged == nil {
		return p.findStaged()
	}
	return p.staged
}

// findStaged asks Cluster API's own code which MachineSet is up to date.
func (p *Pool) findStaged() *Set {
	md := p.Deployment
	if md == nil {
		return p.Sets[0]
	}
	now := metav1.NewTime(p.Cluster.Now)
	candidates := make([]*clusterv1.MachineSet, len(p.Sets))
	for i, s := range p.Sets {
		candidates[i] = s.Object
		// One that is being admitted has no time of creation yet.
		if s.Object.CreationTimestamp.IsZero() {
			candidates[i] = s.Object.DeepCopy()
			candidates[i].CreationTimestamp = now
		}
	}
	if found, _, _, _ := mdutil.FindNewAndOldMachineSets(md, candidates, now); found != nil {
		return p.Sets[slices.IndexFunc(p.Sets, func(s *Set) bool { return s.Object.Name == found.Name })]
	}
	return &Set{Pool: p, Object: &clusterv1.MachineSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: md.Namespace, Annotations: md.Annotations},
		Spec:       clusterv1.MachineSetSpec{ClusterName: md.Spec.ClusterName, Template: md.Spec.Template},
	}}
}

// MayBeStale reports whether the MachineDeployment may have been read before the edit that led to its
// current MachineSet. Cluster API gives a new revision to the MachineSet first, and then to its owner.
// A paused pool with a staged template may have none for weeks, and its target is not in doubt. Nor is
// that of a rolling pool which already has the template of its current MachineSet, or one that is missing.
func (p *Pool) MayBeStale() bool {
	current := p.Current()
	return p.Deployment != nil && current != nil && p.Revision() < current.Revision() &&
		p.RolloutsPaused() == (p.Staged() == current) && (p.Staged().Object.Name != "" || p.Staged().MissingTemplate() == "")
}

// Revision returns that of the MachineSet which Cluster API takes for the pool's current one, or 0.
func (p *Pool) Revision() int64 { return revision(p.Object) }

// OwnerMissing reports whether the pool is a MachineSet that belongs to a MachineDeployment which is not there.
func (p *Pool) OwnerMissing() bool { return p.Deployment == nil && OwnerName(p.Object) != "" }

// OfControlPlane reports whether the pool's Machines are the control plane's own.
func (p *Pool) OfControlPlane() bool {
	template := p.Staged().Object.Spec.Template
	_, onPool := p.Object.GetLabels()[clusterv1.MachineControlPlaneLabel]
	_, onMachines := template.Labels[clusterv1.MachineControlPlaneLabel]
	return onPool || onMachines
}

// OnDelete reports whether the pool replaces a Machine only when a person deletes it.
func (p *Pool) OnDelete() bool {
	return p.Deployment != nil && p.Deployment.Spec.Rollout.Strategy.Type == clusterv1.OnDeleteMachineDeploymentStrategyType
}

// Managed reports whether a ClusterClass topology sets the pool's version.
func (p *Pool) Managed() bool {
	return p.Deployment != nil && p.Cluster.HasTopology() && labels.IsTopologyOwned(p.Deployment)
}

// TopologyName returns the name of a managed pool's entry in the Cluster's topology.
func (p *Pool) TopologyName() string {
	return p.Object.GetLabels()[clusterv1.ClusterTopologyMachineDeploymentNameLabel]
}

// RolloutsPaused reports whether the MachineDeployment has spec.paused.
func (p *Pool) RolloutsPaused() bool {
	return p.Deployment != nil && ptr.Deref(p.Deployment.Spec.Paused, false)
}

// FailsInCore reports whether Cluster API cannot reconcile the pool at all. v1.13 panics on a paused one whose template has no MachineSet.
func (p *Pool) FailsInCore() bool {
	return p.Cluster.options.CoreV113 && p.RolloutsPaused() && p.Staged().Object.Name == ""
}

// Deferred reports whether the topology is told to keep new versions from the pool.
func (p *Pool) Deferred() bool {
	if !p.Managed() {
		return false
	}
	for _, entry := range p.Cluster.Object.Spec.Topology.Workers.MachineDeployments {
		if deferred, decided := defers(entry.Metadata, entry.Name == p.TopologyName()); decided {
			return deferred
		}
	}
	return false
}

// defers reads one topology entry, on the way down the list to a pool's own.
func defers(entry clusterv1.ObjectMeta, own bool) (deferred, decided bool) {
	_, holdsSequence := entry.Annotations[clusterv1.ClusterTopologyHoldUpgradeSequenceAnnotation]
	defersOwn := owned.ByUser(entry.Annotations, clusterv1.ClusterTopologyDeferUpgradeAnnotation)
	return holdsSequence || own && defersOwn, holdsSequence || own
}

// Behind reports whether a managed pool has yet to receive the topology's version.
func (p *Pool) Behind() bool {
	return p.Managed() && !preflight.SameVersion(p.Template().Version, p.Cluster.Object.Spec.Topology.Version)
}

// Paused reports whether the pool stays on its version, by either of Cluster API's means.
func (p *Pool) Paused() bool { return p.RolloutsPaused() || p.Deferred() && p.Behind() }

// StagedVersion returns the version that a paused pool will roll to, if that is a new one.
func (p *Pool) StagedVersion() string {
	staged := p.Template().Version
	if p.Behind() {
		staged = p.Cluster.Object.Spec.Topology.Version
	}
	if !p.Paused() || staged == p.Target().Version() {
		return ""
	}
	return staged
}

// ReconcilePaused reports whether the pool's own object must be left alone. Its MachineSets may still be at work.
func (p *Pool) ReconcilePaused() bool { return p.Cluster.Paused() || Paused(p.Object) }

// Deleting reports whether the pool or its Cluster is being torn down.
func (p *Pool) Deleting() bool { return Deleting(p.Object) || Deleting(p.Cluster.Object) }

// Autoscaled reports whether cluster-autoscaler manages the pool. It takes a missing min size as 0, and
// passes over a pool whose max size is missing or 0.
func (p *Pool) Autoscaled() bool {
	most, err := strconv.Atoi(p.Object.GetAnnotations()[clusterv1.AutoscalerMaxSizeAnnotation])
	return err == nil && most > 0
}

func (p *Pool) facts() preflight.Pool {
	return preflight.Pool{Ref: p.Ref(), Version: p.Template().Version, Managed: p.Managed(), Paused: p.Paused(), OfControlPlane: p.OfControlPlane()}
}
