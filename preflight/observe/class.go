package observe

import (
	"bytes"
	"cmp"
	"context"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// blueprint is all that a topology makes its members from.
type blueprint struct {
	v1alpha1.TopologyInputs
	// class is nil if it cannot be had, as in a namespace that we do not watch.
	class *clusterv1.ClusterClass
	// templates has nil for one that cannot be had. Its name then stands for it.
	templates map[clusterv1.ClusterClassTemplateReference]*unstructured.Unstructured
}

// readBlueprint reads the ClusterClass only of a cluster that a RolloutPolicy selects.
func (r Reader) readBlueprint(ctx context.Context, c *Cluster, inputs v1alpha1.TopologyInputs) blueprint {
	b, class := blueprint{TopologyInputs: inputs}, &clusterv1.ClusterClass{}
	if len(c.RolloutPolicies) == 0 || inputs.Class == "" || r.Client.Get(ctx, PolicyKey(inputs.Class), class, client.UnsafeDisableDeepCopy) != nil {
		return b
	}
	b.class, b.templates = class, map[clusterv1.ClusterClassTemplateReference]*unstructured.Unstructured{}
	for entry := range inputs.Entries {
		for _, ref := range b.templatesOf(entry) {
			if _, done := b.templates[ref]; !done && ref.Name != "" {
				b.templates[ref], _ = r.provider(ctx, c, class.Namespace, fromClass(ref))
			}
		}
	}
	return b
}

// lastEdit returns the entry of the last write to an object's spec, with nothing but its time.
func lastEdit(obj metav1.Object) []metav1.ManagedFieldsEntry {
	var last []metav1.ManagedFieldsEntry
	for _, entry := range obj.GetManagedFields() {
		ofSpec := entry.FieldsV1 == nil || bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:spec"`))
		if ofSpec && entry.Subresource == "" && entry.Time != nil && (last == nil || last[0].Time.Before(entry.Time)) {
			last = []metav1.ManagedFieldsEntry{{Time: entry.Time}}
		}
	}
	return last
}

// ClassEdited returns when the spec of the cluster's ClusterClass was last written, rounded up to a second, or zero.
func (c *Cluster) ClassEdited() time.Time {
	if len(lastEdit(c.Class())) == 0 {
		return time.Time{}
	}
	return lastEdit(c.Class())[0].Time.Add(time.Second).UTC()
}

// workerClass returns that of a pool's entry, or an empty one.
func (b *blueprint) workerClass(entry string) clusterv1.MachineDeploymentClass {
	for _, class := range cmp.Or(b.class, &clusterv1.ClusterClass{}).Spec.Workers.MachineDeployments {
		if class.Class == b.Entries[entry].Class {
			return class
		}
	}
	return clusterv1.MachineDeploymentClass{}
}

// templatesOf returns those that the ClusterClass has for an entry, in the order of TemplateRefs.
func (b *blueprint) templatesOf(entry string) [2]clusterv1.ClusterClassTemplateReference {
	if entry == v1alpha1.ControlPlaneStage && b.class != nil {
		return [2]clusterv1.ClusterClassTemplateReference{b.class.Spec.ControlPlane.TemplateRef, b.class.Spec.ControlPlane.MachineInfrastructure.TemplateRef}
	}
	class := b.workerClass(entry)
	return [2]clusterv1.ClusterClassTemplateReference{class.Bootstrap.TemplateRef, class.Infrastructure.TemplateRef}
}

// Class returns the ClusterClass of a cluster that a RolloutPolicy selects, or an empty one.
func (c *Cluster) Class() *clusterv1.ClusterClass {
	return cmp.Or(c.stored.class, &clusterv1.ClusterClass{})
}

// classRefs returns the templates of a ClusterClass that Machines are made from.
func classRefs(class *clusterv1.ClusterClass) (refs []clusterv1.ContractVersionedObjectReference) {
	refs = append(refs, fromClass(class.Spec.ControlPlane.TemplateRef), fromClass(class.Spec.ControlPlane.MachineInfrastructure.TemplateRef))
	for _, worker := range class.Spec.Workers.MachineDeployments {
		refs = append(refs, fromClass(worker.Bootstrap.TemplateRef), fromClass(worker.Infrastructure.TemplateRef))
	}
	return refs
}

func fromClass(ref clusterv1.ClusterClassTemplateReference) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: ref.GroupVersionKind().Group, Kind: ref.Kind, Name: ref.Name}
}

// Origin names what a MachineSet's Machines are made from. A topology's copies of templates go by the names of the originals.
func (s *Set) Origin() v1alpha1.MachineOrigin {
	spec := &s.Object.Spec.Template.Spec
	name := func(ref clusterv1.ContractVersionedObjectReference) string {
		if template := s.Pool.Cluster.templates[ref].object; template != nil {
			return cmp.Or(template.GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation], ref.Name)
		}
		return ref.Name
	}
	return v1alpha1.MachineOrigin{Version: spec.Version, Infrastructure: name(spec.InfrastructureRef), Bootstrap: name(spec.Bootstrap.ConfigRef)}
}

// AwaitsTopology reports whether Cluster API shows that it has yet to pass an edit on to a managed pool. It does not record which edit of
// a ClusterClass a Cluster has seen, so it may have yet to although this is false.
func (p *Pool) AwaitsTopology() bool {
	if !p.Managed() {
		return false
	}
	c, refs := p.Cluster, TemplateRefs(p.Template())
	return p.Behind() || c.TopologyStuck() || c.copiedFromOthers(p.TopologyName(), c.templates[refs[0]].object, c.templates[refs[1]].object)
}

// ControlPlaneAwaitsClass reports whether a topology's control plane was made from other templates than its ClusterClass names now.
func (c *Cluster) ControlPlaneAwaitsClass() bool {
	return c.copiedFromOthers(v1alpha1.ControlPlaneStage, c.ControlPlaneObject, c.templates[SpecOf(c.ControlPlaneObject).InfrastructureRef()].object)
}

// copiedFromOthers is given an entry's objects in the order of TemplateRefs. Any may be nil.
func (c *Cluster) copiedFromOthers(entry string, copies ...*unstructured.Unstructured) bool {
	for i, ref := range c.stored.templatesOf(entry) {
		if copies[i] != nil && ref.Name != "" && cmp.Or(copies[i].GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation], ref.Name) != ref.Name {
			return true
		}
	}
	return false
}

// TopologyStuck reports whether Cluster API passes no edit of the cluster's topology on, as that is paused or has an error.
func (c *Cluster) TopologyStuck() bool {
	return c.HasTopology() && (c.Paused() || Paused(c.Object) || topologyFails(c.Object))
}

// TopologyRefusal is our answer to Cluster API's topology controller. That retries every second if its error differs from the last.
const TopologyRefusal = "an edit of the ClusterClass waits for the control plane's turn, and no other edit of the topology is applied meanwhile " +
	"but for its pools' replicas and autoscaler bounds; see the Cluster's RolloutAdmitted condition"

// TopologyRefused reports whether we have refused the last write of Cluster API's topology controller to the control plane.
func (c *Cluster) TopologyRefused() bool {
	return topologyFails(c.Object) && strings.Contains(conditions.GetMessage(c.Object, clusterv1.ClusterTopologyReconciledCondition), TopologyRefusal)
}

func topologyFails(c *clusterv1.Cluster) bool {
	reason := conditions.GetReason(c, clusterv1.ClusterTopologyReconciledCondition)
	return reason == clusterv1.ClusterTopologyReconciledFailedReason || reason == clusterv1.ClusterTopologyReconciledClusterClassNotReconciledReason
}

// TopologyUnseen reports whether Cluster API has yet to look at the last edit of a cluster's topology, or of its ClusterClass.
func (c *Cluster) TopologyUnseen() bool {
	return c.HasTopology() && !c.Paused() &&
		(c.Object.Status.ObservedGeneration < c.Object.Generation || c.Class().Status.ObservedGeneration < c.Class().Generation)
}

func trimClass(class *clusterv1.ClusterClass) {
	var pools []clusterv1.MachineDeploymentClass
	for _, pool := range class.Spec.Workers.MachineDeployments {
		pools = append(pools, clusterv1.MachineDeploymentClass{Class: pool.Class, Bootstrap: pool.Bootstrap, Infrastructure: pool.Infrastructure, FailureDomain: pool.FailureDomain})
	}
	controlPlane := clusterv1.ControlPlaneClass{TemplateRef: class.Spec.ControlPlane.TemplateRef, MachineInfrastructure: class.Spec.ControlPlane.MachineInfrastructure}
	class.Spec = clusterv1.ClusterClassSpec{
		Infrastructure: class.Spec.Infrastructure, ControlPlane: controlPlane, Workers: clusterv1.WorkersClass{MachineDeployments: pools, MachinePools: class.Spec.Workers.MachinePools},
		Patches: class.Spec.Patches, KubernetesVersions: class.Spec.KubernetesVersions, Upgrade: class.Spec.Upgrade,
	}
	class.Status = clusterv1.ClusterClassStatus{ObservedGeneration: class.Status.ObservedGeneration}
}
