package drive

import (
	"slices"

	"github.com/onsi/gomega"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
)

// PoolLabel on a pool and its Machines is the pool's name.
const PoolLabel = "pool"

// Pool is a MachineDeployment or a standalone MachineSet. Its objects are handles.
type Pool struct {
	*Env
	Object client.Object
	// MD is nil for a standalone MachineSet.
	MD       *clusterv1.MachineDeployment
	selector client.MatchingLabels
}

// Option changes a pool before it is created.
type Option func(*clusterv1.MachineDeployment)

// Kubeadm makes the pool's Machines join through kubeadm.
func Kubeadm(md *clusterv1.MachineDeployment) {
	md.Spec.Template.Spec.Bootstrap = clusterv1.Bootstrap{ConfigRef: cloud.KubeadmConfig.Template().Ref("default")}
}

// Bootstrapped gives the pool a bootstrap provider that is not kubeadm. By default it has none.
func Bootstrapped(md *clusterv1.MachineDeployment) {
	md.Spec.Template.Spec.Bootstrap = clusterv1.Bootstrap{ConfigRef: cloud.Config.Template().Ref("default")}
}

// OnDelete gives the pool that strategy.
func OnDelete(md *clusterv1.MachineDeployment) {
	md.Spec.Rollout.Strategy.Type = clusterv1.OnDeleteMachineDeploymentStrategyType
}

// Rolling sets the pool's maxSurge and maxUnavailable.
func Rolling(surge, unavailable int32) Option {
	return func(md *clusterv1.MachineDeployment) {
		md.Spec.Rollout.Strategy.Type = clusterv1.RollingUpdateMachineDeploymentStrategyType
		md.Spec.Rollout.Strategy.RollingUpdate.MaxSurge = new(intstr.FromInt32(surge))
		md.Spec.Rollout.Strategy.RollingUpdate.MaxUnavailable = new(intstr.FromInt32(unavailable))
	}
}

// Annotated sets an annotation on the pool.
func Annotated(key, value string) Option {
	return func(md *clusterv1.MachineDeployment) { metav1.SetMetaDataAnnotation(&md.ObjectMeta, key, value) }
}

// NewDeployment returns a MachineDeployment that has not been created.
func (c *Cluster) NewDeployment(name, version string, replicas int32, options ...Option) *clusterv1.MachineDeployment {
	md := &clusterv1.MachineDeployment{ObjectMeta: c.Meta(name)}
	md.Labels = map[string]string{PoolLabel: name}
	md.Spec = clusterv1.MachineDeploymentSpec{
		ClusterName: c.Object.Name, Replicas: &replicas,
		Selector: metav1.LabelSelector{MatchLabels: map[string]string{PoolLabel: name}},
		Template: clusterv1.MachineTemplateSpec{
			ObjectMeta: clusterv1.ObjectMeta{Labels: map[string]string{PoolLabel: name}},
			Spec: clusterv1.MachineSpec{
				ClusterName: c.Object.Name, Version: version,
				Bootstrap:         clusterv1.Bootstrap{DataSecretName: new("simulated")},
				InfrastructureRef: cloud.Machine.Template().Ref("default"),
			},
		},
	}
	for _, option := range options {
		option(md)
	}
	return md
}

// Pool creates a MachineDeployment.
func (c *Cluster) Pool(name, version string, replicas int32, options ...Option) *Pool {
	md := c.NewDeployment(name, version, replicas, options...)
	c.Create(md)
	return c.Deployment(md)
}

// Deployment returns the Pool of a MachineDeployment that exists.
func (e *Env) Deployment(md *clusterv1.MachineDeployment) *Pool {
	return &Pool{Env: e, Object: md, MD: md, selector: client.MatchingLabels{clusterv1.MachineDeploymentNameLabel: md.Name}}
}

// Standalone creates a MachineSet that no MachineDeployment owns.
func (c *Cluster) Standalone(name, version string, replicas int32, options ...Option) *Pool {
	md := c.NewDeployment(name, version, replicas, options...)
	ms := &clusterv1.MachineSet{ObjectMeta: md.ObjectMeta, Spec: clusterv1.MachineSetSpec{
		ClusterName: md.Spec.ClusterName, Replicas: &replicas, Selector: md.Spec.Selector, Template: md.Spec.Template,
	}}
	c.Create(ms)
	return &Pool{Env: c.Env, Object: ms, selector: client.MatchingLabels{PoolLabel: name}}
}

// Sets returns the pool's MachineSets.
func (p *Pool) Sets() []clusterv1.MachineSet {
	var list clusterv1.MachineSetList
	p.Must(p.Client.List(p.Ctx, &list, client.InNamespace(p.Namespace), p.selector))
	return list.Items
}

// Set waits for the pool's MachineSet of a version.
func (p *Pool) Set(version string) (set *clusterv1.MachineSet) {
	p.EventuallyWithOffset(1, func() bool {
		for _, ms := range p.Sets() {
			if ms.Spec.Template.Spec.Version == version {
				set = &ms
			}
		}
		return set != nil
	}).Should(gomega.BeTrue(), "the pool should have a MachineSet at %s", version)
	return set
}

// Machines returns the pool's Machines, deleting ones included.
func (p *Pool) Machines() []clusterv1.Machine {
	var list clusterv1.MachineList
	p.Must(p.Client.List(p.Ctx, &list, client.InNamespace(p.Namespace), p.selector))
	return list.Items
}

// Names returns the sorted names of the pool's Machines that are not deleting.
func (p *Pool) Names() []string {
	names := []string{}
	for _, m := range p.Machines() {
		if m.DeletionTimestamp.IsZero() {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	return names
}

// Machine returns a handle on one of the pool's Machines.
func (p *Pool) Machine(name string) *clusterv1.Machine {
	return &clusterv1.Machine{ObjectMeta: p.Meta(name)}
}

// Pick marks a Machine as the first to go in a scale-down, and waits until Cluster API has seen that.
// It shows no sign of having seen an annotation, so the same write changes the spec.
func (p *Pool) Pick(name string) {
	m := p.Machine(name)
	p.Must(p.Client.Patch(p.Ctx, m, cloud.MergePatch(cloud.Fields{
		"metadata": cloud.Fields{"annotations": cloud.Fields{clusterv1.DeleteMachineAnnotation: "now"}},
		"spec":     cloud.Fields{"deletion": cloud.Fields{"nodeVolumeDetachTimeoutSeconds": 3600}},
	})))
	p.EventuallyWithOffset(1, func() int64 { return Read(p.Env, m).Status.ObservedGeneration }).Should(gomega.BeNumerically(">=", m.Generation))
}

// Settle waits until the pool is exactly so many available Machines at a version, and its MachineSets
// say so too, since Cluster API plans a rollout from their status.
func (p *Pool) Settle(replicas int, version string) *Pool {
	look := func() []string {
		states := []string{}
		for _, m := range p.Machines() {
			if m.DeletionTimestamp.IsZero() && conditions.IsTrue(&m, clusterv1.MachineAvailableCondition) {
				states = append(states, m.Spec.Version)
			} else {
				states = append(states, "unavailable "+m.Name)
			}
		}
		return states
	}
	arrived := func(states []string) int {
		return len(slices.DeleteFunc(slices.Clone(states), func(state string) bool { return state != version }))
	}
	// A rollout replaces one Machine after another, so each has a timeout of its own.
	for next := 1; next < replicas; next = max(next, arrived(look())) + 1 {
		p.EventuallyWithOffset(1, look).Should(gomega.WithTransform(arrived, gomega.BeNumerically(">=", next)), "%d Machines should be available at %s", replicas, version)
	}
	p.EventuallyWithOffset(1, look).Should(gomega.Equal(append([]string{}, slices.Repeat([]string{version}, replicas)...)))
	p.EventuallyWithOffset(1, func(g gomega.Gomega) {
		var counted, available int32
		for _, ms := range p.Sets() {
			counted += ptr.Deref(ms.Status.Replicas, 0)
			available += ptr.Deref(ms.Status.AvailableReplicas, 0)
		}
		g.Expect([]int32{counted, available}).To(gomega.HaveEach(int32(replicas)), "Machines counted, and available")
	}).Should(gomega.Succeed())
	return p
}

// TryScale patches the scale subresource, and returns the API server's answer.
func (p *Pool) TryScale(replicas int32) (warnings []string, err error) {
	err = p.Client.SubResource("scale").Patch(sandbox.CollectWarnings(p.Ctx, &warnings), p.Object.DeepCopyObject().(client.Object),
		cloud.MergePatch(cloud.Fields{"spec": cloud.Fields{"replicas": replicas}}), client.WithSubResourceBody(&autoscalingv1.Scale{}))
	return warnings, err
}

// Scale is TryScale that must be admitted.
func (p *Pool) Scale(replicas int32) {
	_, err := p.TryScale(replicas)
	p.ExpectWithOffset(1, err).To(gomega.Succeed())
}

// SetVersion changes the version in the pool's template, and returns any warnings.
func (p *Pool) SetVersion(version string) (warnings []string) {
	p.Must(p.Client.Patch(sandbox.CollectWarnings(p.Ctx, &warnings), p.Object.DeepCopyObject().(client.Object),
		cloud.MergePatch(cloud.Fields{"spec": cloud.Fields{"template": cloud.Fields{"spec": cloud.Fields{"version": version}}}})))
	return warnings
}

// SetPaused sets spec.paused.
func (p *Pool) SetPaused(paused bool) {
	p.Must(p.Patch(p.Object, cloud.Fields{"spec": cloud.Fields{"paused": paused}}))
}

// Passed returns the pool's PreflightChecksPassed condition, in the form of Env.Condition.
func (p *Pool) Passed() string {
	return p.Condition(p.Object, v1alpha1.PreflightChecksPassedCondition)()
}

// Created returns the pool's MachinesCreated condition, in the form of Env.Condition.
func (p *Pool) Created() string { return p.Condition(p.Object, v1alpha1.MachinesCreatedCondition)() }
