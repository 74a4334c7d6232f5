package cloud

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// runKubeadm leaves what kubeadm would on a host of the real KubeadmControlPlane, as far as that looks: the Node's
// role and taint, its ConfigMap, three ready static Pods, and the expiry of certificates that it would otherwise read from the host.
func (c *Cloud) runKubeadm(ctx context.Context, machine *clusterv1.Machine, node *corev1.Node) error {
	cp := KubeadmControlPlane.New(machine.Namespace, observe.ControllerName(machine, KubeadmControlPlane.Kind))
	if err := c.client.Get(ctx, client.ObjectKeyFromObject(cp), cp); err != nil {
		return err
	}
	if stalled(cp) || machine.Spec.Bootstrap.DataSecretName == nil {
		return errors.New("waiting for the bootstrap data, and for the control plane's stall to end")
	}
	node.Labels["node-role.kubernetes.io/control-plane"] = ""
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule})

	expiry := Fields{clusterv1.MachineCertificatesExpiryDateAnnotation: time.Now().AddDate(1, 0, 0).Format(time.RFC3339)}
	errs := []error{c.client.Patch(ctx, KubeadmConfig.New(machine.Namespace, machine.Spec.Bootstrap.ConfigRef.Name), MergePatch(Fields{"metadata": Fields{"annotations": expiry}}))}
	errs = append(errs, client.IgnoreAlreadyExists(c.client.Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kubeadm-config"},
		Data:       map[string]string{"ClusterConfiguration": "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n"},
	})))
	for _, component := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: component + "-" + node.Name, Labels: map[string]string{"tier": "control-plane", "component": component}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: component, Image: "simulated"}}},
		}
		ready := Fields{"phase": corev1.PodRunning, "conditions": []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
		errs = append(errs, client.IgnoreAlreadyExists(c.client.Create(ctx, pod)), c.client.Status().Patch(ctx, pod, MergePatch(Fields{"status": ready})))
	}
	return errors.Join(errs...)
}
