package observe

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// readClass reads the ClusterClass of a cluster that a RolloutPolicy selects. It is left nil if it cannot be had, as in a namespace
// that we do not watch.
func (r Reader) readClass(ctx context.Context, c *Cluster) {
	if len(c.RolloutPolicies) == 0 || !c.Object.Spec.Topology.IsDefined() {
		return
	}
	if class := (&clusterv1.ClusterClass{}); r.Client.Get(ctx, c.Object.GetClassKey(), class, client.UnsafeDisableDeepCopy) == nil {
		c.class = class
	}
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
	if c.class == nil || len(lastEdit(c.class)) == 0 {
		return time.Time{}
	}
	return lastEdit(c.class)[0].Time.Add(time.Second).UTC()
}

// classTemplates returns the names of the templates that the ClusterClass has for a managed pool, in the order of TemplateRefs.
func (p *Pool) classTemplates() (names [2]string) {
	c := p.Cluster
	for _, entry := range c.Object.Spec.Topology.Workers.MachineDeployments {
		for _, class := range cmp.Or(c.class, &clusterv1.ClusterClass{}).Spec.Workers.MachineDeployments {
			if entry.Name == p.TopologyName() && class.Class == entry.Class {
				return [2]string{class.Bootstrap.TemplateRef.Name, class.Infrastructure.TemplateRef.Name}
			}
		}
	}
	return names
}

// Intended stands for what the topology means to give to a managed pool, as far as that shows before it has.
func (p *Pool) Intended() string {
	names := p.classTemplates()
	return p.Cluster.Object.Spec.Topology.Version + " " + names[0] + " " + names[1] + " " + p.Cluster.TopologyInputs()
}

// TopologyInputs stands for the variables and patches, whose edits Cluster API passes on only along with a version that is pending.
func (c *Cluster) TopologyInputs() string {
	if c.class == nil {
		return variablesOf(c.Object)
	}
	return variablesOf(c.Object) + patchesOf(c.class)
}

func variablesOf(c *clusterv1.Cluster) string { return digestOf(c, c.Spec.Topology.Variables) }

func patchesOf(class *clusterv1.ClusterClass) string { return digestOf(class, class.Spec.Patches) }

// digestOf returns that of a list, or the one that the cache has kept in its place.
func digestOf[T clusterv1.ClusterVariable | clusterv1.ClusterClassPatch](obj metav1.Object, list []T) string {
	if len(list) == 0 {
		return obj.GetAnnotations()[contentKey]
	}
	text, _ := json.Marshal(list) // It was decoded from JSON.
	return fmt.Sprintf("%.4x", sha256.Sum256(text))
}

func keepDigest(meta *metav1.ObjectMeta, digest string) {
	if digest != "" {
		metav1.SetMetaDataAnnotation(meta, contentKey, digest)
	}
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

// AwaitsClass reports whether Cluster API has yet to pass an edit of the ClusterClass on to a managed pool. Cluster API does not record
// which edit a Cluster has seen. So this goes by the names of the templates, and in a paused Cluster by the time of the edit.
func (p *Pool) AwaitsClass() bool {
	c := p.Cluster
	if !p.Managed() || c.class == nil {
		return false
	}
	for i, ref := range TemplateRefs(p.Template()) {
		if template, name := c.templates[ref].object, p.classTemplates()[i]; template != nil && name != "" &&
			cmp.Or(template.GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation], name) != name {
			return true
		}
	}
	paused := conditions.Get(c.Object, clusterv1.PausedCondition)
	return paused != nil && paused.Status == metav1.ConditionTrue && c.ClassEdited().After(paused.LastTransitionTime.Time)
}

// TopologyUnseen reports whether Cluster API has yet to look at the last edit of a cluster's topology, or of its ClusterClass.
func (c *Cluster) TopologyUnseen() bool {
	return c.Object.Spec.Topology.IsDefined() && !c.Paused() &&
		(c.Object.Status.ObservedGeneration < c.Object.Generation || c.class != nil && c.class.Status.ObservedGeneration < c.class.Generation)
}

func trimClass(class *clusterv1.ClusterClass) {
	keepDigest(&class.ObjectMeta, patchesOf(class))
	var pools []clusterv1.MachineDeploymentClass
	for _, pool := range class.Spec.Workers.MachineDeployments {
		pools = append(pools, clusterv1.MachineDeploymentClass{Class: pool.Class, Bootstrap: pool.Bootstrap, Infrastructure: pool.Infrastructure})
	}
	class.Spec = clusterv1.ClusterClassSpec{Workers: clusterv1.WorkersClass{MachineDeployments: pools}}
	class.Status = clusterv1.ClusterClassStatus{ObservedGeneration: class.Status.ObservedGeneration}
}
