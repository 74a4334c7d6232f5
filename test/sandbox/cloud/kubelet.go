package cloud

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

const (
	// NamespaceLabel on a Node is the namespace of its Machine.
	NamespaceLabel = "sandbox.test/namespace"

	// Outcome on a Job's Pod is the phase that it is to reach: Failed, or Running for one that
	// hangs. Without it, the Pod succeeds.
	Outcome = "sandbox.test/outcome"
	// BadImage as an infrastructure machine's spec.image gives it a Node that never becomes ready.
	BadImage = "bad"
)

// NodeName returns the name of a Machine's Node.
func NodeName(namespace, machine string) string { return namespace + "." + machine }

// errBooting has a machine tried again within a second.
var errBooting = errors.New("the machine is still booting")

// boot gives an infrastructure machine a Node that joins at the Machine's version, after its spec.bootSeconds.
func (c *Cloud) boot(ctx context.Context, host *unstructured.Unstructured) error {
	owner := observe.ControllerName(host, "Machine")
	if owner == "" || observe.Deleting(host) || stalled(host) {
		return nil
	}
	if id, _, _ := unstructured.NestedString(host.Object, "spec", "providerID"); id != "" {
		return c.provision(ctx, host)
	}
	if seconds, _, _ := unstructured.NestedInt64(host.Object, "spec", "bootSeconds"); time.Since(host.GetCreationTimestamp().Time) < time.Duration(seconds)*time.Second {
		return errBooting
	}
	machine := &clusterv1.Machine{}
	if err := c.client.Get(ctx, client.ObjectKey{Namespace: host.GetNamespace(), Name: owner}, machine); err != nil {
		return err
	}
	taints, err := c.registrationTaints(ctx, machine)
	if err != nil {
		return err
	}
	name := NodeName(machine.Namespace, machine.Name)
	image, _, _ := unstructured.NestedString(host.Object, "spec", "image")
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{NamespaceLabel: machine.Namespace}},
		Spec:       corev1.NodeSpec{ProviderID: "sim://" + name, Taints: taints},
		Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: machine.Spec.Version}, Conditions: NodeConditions(image != BadImage)},
	}
	if observe.ControllerName(machine, KubeadmControlPlane.Kind) != "" && machine.Spec.Bootstrap.ConfigRef.IsDefined() {
		if err := c.runKubeadm(ctx, machine, node); err != nil {
			return err
		}
	}
	if err := client.IgnoreAlreadyExists(c.client.Create(ctx, node)); err != nil {
		return err
	}
	if err := c.client.Patch(ctx, host, MergePatch(Fields{"spec": Fields{"providerID": node.Spec.ProviderID}})); err != nil {
		return err
	}
	return c.provision(ctx, host)
}

// registrationTaints returns those with which a Machine's Node registers. kubeadm's provider adds Cluster
// API's own by itself. Config, like the providers of RKE2, k3s, k0s and EKS, does so only if it is told to.
func (c *Cloud) registrationTaints(ctx context.Context, machine *clusterv1.Machine) ([]corev1.Taint, error) {
	if ref := machine.Spec.Bootstrap.ConfigRef; ref.Kind == Config.Kind {
		config := Config.New(machine.Namespace, ref.Name)
		if err := c.client.Get(ctx, client.ObjectKeyFromObject(config), config); err != nil {
			return nil, err
		}
		if told, _, _ := unstructured.NestedStringSlice(config.Object, "spec", "nodeTaints"); !slices.Contains(told, clusterv1.NodeUninitializedTaint.ToString()) {
			return nil, nil
		}
	}
	return []corev1.Taint{clusterv1.NodeUninitializedTaint}, nil
}

// NodeConditions returns the conditions of a Node that is ready, or is not.
func NodeConditions(ready bool) []corev1.NodeCondition {
	now := metav1.Now()
	conditions := []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionFalse, LastTransitionTime: now}}
	if ready {
		conditions[0].Status = corev1.ConditionTrue
	}
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		conditions = append(conditions, corev1.NodeCondition{Type: pressure, Status: corev1.ConditionFalse, LastTransitionTime: now})
	}
	return conditions
}

// runPod moves a Pod to its last phase without running anything, and confirms its deletion.
func (c *Cloud) runPod(ctx context.Context, pod *corev1.Pod) error {
	if observe.Deleting(pod) && pod.Spec.NodeName != "" {
		return client.IgnoreNotFound(c.client.Delete(ctx, pod, client.GracePeriodSeconds(0)))
	}
	if slices.Equal(pod.Spec.Containers[0].Command, []string{"/manager", "inspect"}) && !observe.Deleting(pod) {
		return c.runInspection(ctx, pod)
	}
	phase := corev1.PodRunning
	switch outcome := pod.Annotations[Outcome]; {
	case observe.Deleting(pod):
		phase = corev1.PodFailed
	case outcome != "":
		phase = corev1.PodPhase(outcome)
	case observe.ControllerName(pod, "Job") != "":
		phase = corev1.PodSucceeded
	}
	if now := pod.Status.Phase; now == phase || now == corev1.PodSucceeded || now == corev1.PodFailed {
		return nil
	}
	pod.Status.Phase = phase
	return client.IgnoreNotFound(c.client.Status().Update(ctx, pod))
}
