package observe

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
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

// Alive returns how many Machines the pool has that are not deleting.
func (p *Pool) Alive() (alive int32) {
	for _, set := range p.Sets {
		alive += set.Size().Alive
	}
	return alive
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
	want := p.Template()
	for _, s := range slices.Backward(p.Sets) {
		if has := &s.Object.Spec.Template.Spec; has.Version == want.Version && has.FailureDomain == want.FailureDomain &&
			has.InfrastructureRef == want.InfrastructureRef && equality.Semantic.DeepEqual(has.Bootstrap, want.Bootstrap) {
			return s
		}
	}
	md := p.Deployment
	return &Set{Pool: p, Object: &clusterv1.MachineSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: md.Namespace, Annotations: md.Annotations},
		Spec:       clusterv1.MachineSetSpec{ClusterName: md.Spec.ClusterName, Template: md.Spec.Template},
	}}
}

// Overtaken reports whether the MachineDeployment may have been read before the edit that led to its
// current MachineSet. Cluster API gives a new revision to the MachineSet first, and then to its owner.
// A paused pool with a staged template may have none for weeks, and its target is not in doubt.
func (p *Pool) Overtaken() bool {
	current := p.Current()
	return p.Deployment != nil && current != nil && revision(p.Deployment) < current.Revision() && (!p.RolloutsPaused() || p.Staged() == current)
}

// OnDelete reports whether the pool replaces a Machine only when a person deletes it.
func (p *Pool) OnDelete() bool {
	return p.Deployment != nil && p.Deployment.Spec.Rollout.Strategy.Type == clusterv1.OnDeleteMachineDeploymentStrategyType
}

// Managed reports whether a ClusterClass topology sets the pool's version.
func (p *Pool) Managed() bool {
	return p.Deployment != nil && p.Cluster.Object.Spec.Topology.IsDefined() && labels.IsTopologyOwned(p.Deployment)
}

// TopologyName returns the name of a managed pool's entry in the Cluster's topology.
func (p *Pool) TopologyName() string {
	return p.Object.GetLabels()[clusterv1.ClusterTopologyMachineDeploymentNameLabel]
}

// RolloutsPaused reports whether the MachineDeployment has spec.paused.
func (p *Pool) RolloutsPaused() bool {
	return p.Deployment != nil && ptr.Deref(p.Deployment.Spec.Paused, false)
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
	_, defersOwn := entry.Annotations[clusterv1.ClusterTopologyDeferUpgradeAnnotation]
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

// Frozen reports whether the pool must be left alone. See Cluster.Frozen.
func (p *Pool) Frozen() bool { return p.Cluster.Frozen() || Frozen(p.Object) }

// Deleting reports whether the pool or its Cluster is being torn down.
func (p *Pool) Deleting() bool { return Deleting(p.Object) || Deleting(p.Cluster.Object) }

// Autoscaled reports whether cluster-autoscaler manages the pool.
func (p *Pool) Autoscaled() bool {
	a := p.Object.GetAnnotations()
	return a[clusterv1.AutoscalerMinSizeAnnotation] != "" && a[clusterv1.AutoscalerMaxSizeAnnotation] != ""
}

func (p *Pool) facts() preflight.Pool {
	return preflight.Pool{Ref: p.Ref(), Version: p.Template().Version, Managed: p.Managed(), Paused: p.Paused()}
}
