package hook

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

const (
	kubeconfigVolume = "preflight-workload-kubeconfig"
	kubeconfigDir    = "/var/run/preflight/workload"
)

// Place says where a Job's step is. The Machine is nil at a pool's points.
type Place struct {
	On            preflight.Ref
	Cluster, Pool string
	Machine       *clusterv1.Machine
	// Inspector is needed only for a hook that inspects.
	Inspector Inspector
}

// env is all that a Job is told.
func (t Task) env(at Place) []corev1.EnvVar {
	m := cmp.Or(at.Machine, &clusterv1.Machine{})
	env := []corev1.EnvVar{
		{Name: "PREFLIGHT_NAMESPACE", Value: at.On.Namespace},
		{Name: "PREFLIGHT_CLUSTER", Value: at.Cluster},
		{Name: "PREFLIGHT_POOL", Value: at.Pool},
		{Name: "PREFLIGHT_MACHINE", Value: m.Name},
		{Name: "PREFLIGHT_NODE", Value: m.Status.NodeRef.Name},
		{Name: "PREFLIGHT_PROVIDER_ID", Value: m.Spec.ProviderID},
		{Name: "PREFLIGHT_POINT", Value: string(t.Run.Point)},
		{Name: "PREFLIGHT_CAUSE", Value: string(t.Cause)},
		{Name: "PREFLIGHT_FROM_VERSION", Value: t.Run.From},
		{Name: "PREFLIGHT_TO_VERSION", Value: t.Run.To},
	}
	// A kubelet would expand $(NAME) in a value, perhaps to a secret from envFrom. It reads $$ as $.
	for i := range env {
		env[i].Value = strings.ReplaceAll(env[i].Value, "$", "$$")
	}
	return env
}

// ActiveDeadlineSeconds returns the deadline for a Job that was created at some time. With that on the
// Job, the deadline holds while we are down too.
func (t Task) ActiveDeadlineSeconds(created time.Time) *int64 {
	return new(max(1, int64(math.Ceil(t.Deadline.Sub(created).Seconds()))))
}

// NewJob builds the task's Job.
func (t Task) NewJob(at Place, now time.Time) *batchv1.Job {
	h := t.Hook
	spec, kubeconfig := h.Spec.Job, "kubeconfig"
	if h.Spec.Inspect != nil {
		spec, kubeconfig = t.inspection(at), cmp.Or(h.Spec.Inspect.KubeconfigSuffix, kubeconfig)
	}
	template := spec.Template.DeepCopy()
	metav1.SetMetaDataLabel(&template.ObjectMeta, v1alpha1.HookLabel, h.Name)
	pod := &template.Spec
	pod.RestartPolicy = cmp.Or(pod.RestartPolicy, corev1.RestartPolicyNever)
	// On a self-hosted cluster, the Node that waits for this Job may be the only one to run it on.
	pod.Tolerations = append(pod.Tolerations, corev1.Toleration{Key: Taints[0].Key, Operator: corev1.TolerationOpExists, Effect: Taints[0].Effect})

	env := t.env(at)
	var mounts []corev1.VolumeMount
	if spec.MountWorkloadKubeconfig {
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: kubeconfigVolume, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{
			SecretName: at.Cluster + "-" + kubeconfig, Items: []corev1.KeyToPath{{Key: "value", Path: "kubeconfig"}},
			// An inspection says that it is missing, where a kubelet would only wait.
			Optional: new(h.Spec.Inspect != nil),
		}}})
		mounts = append(mounts, corev1.VolumeMount{Name: kubeconfigVolume, MountPath: kubeconfigDir, ReadOnly: true})
		env = append(env, corev1.EnvVar{Name: "KUBECONFIG", Value: kubeconfigDir + "/kubeconfig"})
	}
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			// Ours go first, so that the template's own variables can refer to them.
			containers[i].Env = slices.Concat(env, containers[i].Env)
			containers[i].VolumeMounts = append(containers[i].VolumeMounts, mounts...)
		}
	}

	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: at.On.Namespace, Name: t.Name,
			Labels:      map[string]string{v1alpha1.HookLabel: h.Name, v1alpha1.HookStepLabel: StepID(at.On, t.Run.Point), clusterv1.ClusterNameLabel: at.Cluster},
			Annotations: map[string]string{v1alpha1.JobNameAnnotation: t.Name},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: v1alpha1.GroupVersion.String(), Kind: "MachineHook", Name: h.Name, UID: h.UID, Controller: new(true),
			}},
		},
		Spec: batchv1.JobSpec{Template: *template, BackoffLimit: spec.BackoffLimit, ActiveDeadlineSeconds: t.ActiveDeadlineSeconds(now)},
	}
	// The garbage collector would look for the owner in the Job's namespace, and delete the Job.
	if h.Namespace != job.Namespace {
		job.OwnerReferences, job.Annotations[v1alpha1.HookUIDAnnotation] = nil, string(h.UID)
	}
	return job
}
