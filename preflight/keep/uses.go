// Package keep says which templates and ClusterClasses must outlive a prune. The commit that a member waits with has often removed
// those of the spec that it still runs, and heals from.
package keep

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// The kinds of Cluster API's own that a Ref may have.
var (
	ClusterKind = clusterv1.GroupVersion.WithKind(clusterv1.ClusterKind).GroupKind()
	ClassKind   = clusterv1.GroupVersion.WithKind(clusterv1.ClusterClassKind).GroupKind()
)

// Ref names an object of any kind.
type Ref struct {
	Kind schema.GroupKind
	Key  client.ObjectKey
}

// Use is how a cluster uses an object. Among several, the greatest counts.
type Use int

const (
	// Unused is for an object from which no Machine can be made.
	Unused Use = iota
	// Ungoverned is the use by a member that no RolloutPolicy makes wait.
	Ungoverned
	// Unknown is the use by a cluster that cannot be judged now. The object stays as it is.
	Unknown
	// Governed is the use by a member that may have to wait, and heal meanwhile.
	Governed
)

// Uses has what one cluster uses. If that may be incomplete, it also has the Cluster itself, as Unknown.
type Uses map[Ref]Use

// UsesOf is given the cluster's ClusterClass, or nil. It leaves out a topology's copies of templates, which no tool has applied.
func UsesOf(c *observe.Cluster, class *clusterv1.ClusterClass) Uses {
	uses := Uses{}
	if observe.Deleting(c.Object) {
		return uses
	}
	controlPlane := useBy(c.ControlPlaneGoverned(), c.Audited())
	if c.ControlPlaneObject != nil && !c.HasTopology() {
		uses.addTemplate(c.Key.Namespace, observe.SpecOf(c.ControlPlaneObject).InfrastructureRef(), controlPlane)
	}
	ofClass := controlPlane
	for _, pool := range c.Pools {
		use := useBy(pool.Tracked(), pool.Audited)
		if pool.Managed() {
			ofClass = max(ofClass, use)
		} else if !pool.Deleting() {
			uses.addPool(pool, use)
		}
	}
	for _, mp := range c.MachinePools {
		if pool := c.MachinePool(mp); pool.Managed() {
			ofClass = max(ofClass, useBy(pool.Governed(), pool.Audited()))
		}
	}
	if class != nil {
		uses.addClass(class, ofClass)
	}

	// During a move, the pools and the policy may each be in the other management cluster.
	if c.Paused() || c.Missing && len(uses) > 0 {
		uses.SetUnknown(c.Key)
	}
	if c.Object.Spec.ControlPlaneRef.IsDefined() && c.ControlPlaneObject == nil {
		uses[Ref{ClusterKind, c.Key}] = Unknown
	}
	return uses
}

// SetUnknown has all that a cluster uses or owns left as it is.
func (u Uses) SetUnknown(cluster client.ObjectKey) {
	for ref := range u {
		u[ref] = Unknown
	}
	u[Ref{ClusterKind, cluster}] = Unknown
}

func useBy(governed, audited bool) Use {
	if governed && !audited {
		return Governed
	}
	return Ungoverned
}

func (u Uses) addPool(pool *observe.Pool, use Use) {
	specs, target := []*clusterv1.MachineSpec{pool.Template()}, pool.Target()
	for _, set := range pool.Sets {
		if set == target || len(set.Machines) > 0 || set.Size().Replicas > 0 {
			specs = append(specs, &set.Object.Spec.Template.Spec)
		}
	}
	for _, spec := range specs {
		for _, ref := range observe.TemplateRefs(spec) {
			u.addTemplate(pool.Object.GetNamespace(), ref, use)
		}
	}
}

// addClass adds every template of the class, since Cluster API reconciles no topology while it lacks any one.
func (u Uses) addClass(class *clusterv1.ClusterClass, use Use) {
	u[Ref{ClassKind, client.ObjectKeyFromObject(class)}] = use
	for _, ref := range TemplatesOf(class) {
		u.addTemplate(class.Namespace, clusterv1.ContractVersionedObjectReference{APIGroup: ref.GroupVersionKind().Group, Kind: ref.Kind, Name: ref.Name}, use)
	}
}

// TemplatesOf returns every template of a class. One that it leaves out has no name.
func TemplatesOf(class *clusterv1.ClusterClass) []clusterv1.ClusterClassTemplateReference {
	spec := &class.Spec
	refs := []clusterv1.ClusterClassTemplateReference{spec.Infrastructure.TemplateRef, spec.ControlPlane.TemplateRef, spec.ControlPlane.MachineInfrastructure.TemplateRef}
	for _, pool := range spec.Workers.MachineDeployments {
		refs = append(refs, pool.Bootstrap.TemplateRef, pool.Infrastructure.TemplateRef)
	}
	for _, pool := range spec.Workers.MachinePools {
		refs = append(refs, pool.Bootstrap.TemplateRef, pool.Infrastructure.TemplateRef)
	}
	return refs
}

func (u Uses) addTemplate(namespace string, template clusterv1.ContractVersionedObjectReference, use Use) {
	if template.Name != "" {
		ref := Ref{template.GroupKind(), client.ObjectKey{Namespace: namespace, Name: template.Name}}
		u[ref] = max(u[ref], use)
	}
}
