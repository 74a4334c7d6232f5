package drive

import (
	"cmp"
	"slices"

	"github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
)

// StageLabel on a pool or a Cluster is the name of its stage.
const StageLabel = "stage"

// Stage returns the stage of those that have its name in StageLabel.
func Stage(name string, soakSeconds int32) v1alpha1.Stage {
	return v1alpha1.Stage{Name: name, Selector: metav1.LabelSelector{MatchLabels: map[string]string{StageLabel: name}}, SoakSeconds: soakSeconds}
}

// Label sets a label.
func (e *Env) Label(obj client.Object, key, value string) {
	e.Must(e.Patch(obj, cloud.Fields{"metadata": cloud.Fields{"labels": cloud.Fields{key: value}}}))
}

// RolloutPolicy creates a policy, and waits until the manager has seen it. Unless the spec says otherwise, a change settles for two seconds.
func (e *Env) RolloutPolicy(name string, spec v1alpha1.RolloutPolicySpec) *v1alpha1.RolloutPolicy {
	spec.SettleSeconds = cmp.Or(spec.SettleSeconds, new(int32(2)))
	policy := &v1alpha1.RolloutPolicy{ObjectMeta: e.Meta(name), Spec: spec}
	e.Create(policy)
	e.EventuallyWithOffset(1, e.Condition(policy, v1alpha1.ActiveCondition)).ShouldNot(gomega.BeEmpty())
	return policy
}

// CreateImage creates the infrastructure template of an image, which has its name.
func (e *Env) CreateImage(image string) {
	template := cloud.Machine.Template().New(e.Namespace, image)
	template.Object["spec"] = cloud.Fields{"template": cloud.Fields{"spec": cloud.Fields{"image": image}}}
	e.Must(client.IgnoreAlreadyExists(e.Client.Create(e.Ctx, template)))
}

// SetClassImage gives the pools of a cluster's ClusterClass the template of an image. The one that they begin with is "<cluster>-class".
func (c *Cluster) SetClassImage(image string) {
	c.CreateImage(image)
	Edit(c.Env, &clusterv1.ClusterClass{ObjectMeta: c.Meta(c.Object.Spec.Topology.ClassRef.Name)}, func(class *clusterv1.ClusterClass) {
		for i := range class.Spec.Workers.MachineDeployments {
			class.Spec.Workers.MachineDeployments[i].Infrastructure.TemplateRef.Name = image
		}
	})
}

// InStage puts a pool in a stage.
func InStage(name string) Option {
	return func(md *clusterv1.MachineDeployment) { md.Labels[StageLabel] = name }
}

// Images returns the sorted templates of the pool's Machines that are available.
func (p *Pool) Images() (images []string) {
	sets := p.Sets()
	for _, m := range p.Machines() {
		for _, ms := range sets {
			if ms.Name == observe.OwnerName(&m) && !observe.Deleting(&m) && conditions.IsTrue(&m, clusterv1.MachineAvailableCondition) {
				images = append(images, ms.Spec.Template.Spec.InfrastructureRef.Name)
			}
		}
	}
	slices.Sort(images)
	return images
}

// SetImage gives the pool the infrastructure template of an image. The one that pools begin with is "default".
func (p *Pool) SetImage(image string) {
	p.CreateImage(image)
	p.Must(p.Patch(p.Object, cloud.Fields{"spec": cloud.Fields{"template": cloud.Fields{"spec": cloud.Fields{"infrastructureRef": cloud.Fields{"name": image}}}}}))
}

// Admitted returns the pool's RolloutAdmitted condition, in the form of Env.Condition.
func (p *Pool) Admitted() string { return p.Condition(p.Object, v1alpha1.RolloutAdmittedCondition)() }

// Versions returns the sorted versions of the pool's Machines, deleting ones included.
func (p *Pool) Versions() (versions []string) {
	for _, m := range p.Machines() {
		versions = append(versions, m.Spec.Version)
	}
	slices.Sort(versions)
	return versions
}

// Admitted returns the control plane's RolloutAdmitted condition, in the form of Env.Condition.
func (c *Cluster) Admitted() string {
	return c.Condition(c.Object, v1alpha1.RolloutAdmittedCondition)()
}
