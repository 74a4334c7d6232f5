package hook

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

const (
	kubeconfigVolume = "preflight-workload-kubeconfig"
	kubeconfigDir    = "/var/run/preflight/workload"
)

// stepID and jobName hash names and not UIDs, which a move changes.
func stepID(obj client.Object, point v1alpha1.Point) string {
	return digest(fmt.Sprintf("%s/%s", observe.RefTo(obj), point))
}

func jobName(obj client.Object, run *preflight.Run) string {
	// With its hash the name stays within a label's 63 characters, and without dots it is a host name.
	readable := strings.ReplaceAll(run.Hook[:min(len(run.Hook), 46)], ".", "-")
	return readable + "-" + digest(fmt.Sprintf("%s/%s/%s/%d/%d", stepID(obj, run.Point), run.Hook, run.To, run.Started.Unix(), run.Retries))
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))[:16] }

// inputs is all that a Job is told.
type inputs struct {
	cluster, pool, machine, node, providerID string
	cause                                    string
	run                                      preflight.Run
}

func inputsOf(s *subject, run *preflight.Run) inputs {
	in := inputs{cluster: s.pool.Cluster.Key.Name, pool: s.pool.Object.GetName(), cause: string(v1alpha1.Rollout), run: *run}
	if m, ok := s.obj.(*clusterv1.Machine); ok {
		in.machine, in.node, in.providerID = m.Name, m.Status.NodeRef.Name, m.Spec.ProviderID
		if in.cause = s.annotations[v1alpha1.CreateCauseAnnotation]; onDeletion(run.Point) {
			in.cause = s.annotations[v1alpha1.DeleteCauseAnnotation]
		}
	}
	return in
}

func (in inputs) env(namespace string) []corev1.EnvVar {
	env := []corev1.EnvVar{
		{Name: "PREFLIGHT_NAMESPACE", Value: namespace},
		{Name: "PREFLIGHT_CLUSTER", Value: in.cluster},
		{Name: "PREFLIGHT_POOL", Value: in.pool},
		{Name: "PREFLIGHT_MACHINE", Value: in.machine},
		{Name: "PREFLIGHT_NODE", Value: in.node},
		{Name: "PREFLIGHT_PROVIDER_ID", Value: in.providerID},
		{Name: "PREFLIGHT_POINT", Value: string(in.run.Point)},
		{Name: "PREFLIGHT_CAUSE", Value: in.cause},
		{Name: "PREFLIGHT_FROM_VERSION", Value: in.run.From},
		{Name: "PREFLIGHT_TO_VERSION", Value: in.run.To},
	}
	// A kubelet would expand $(NAME) in a value, perhaps to a secret from envFrom. It reads $$ as $.
	for i := range env {
		env[i].Value = strings.ReplaceAll(env[i].Value, "$", "$$")
	}
	return env
}

// newJob builds the Job of a run that has so much time left.
func newJob(h *v1alpha1.MachineHook, obj client.Object, in inputs, left time.Duration) *batchv1.Job {
	template := h.Spec.Job.Template.DeepCopy()
	metav1.SetMetaDataLabel(&template.ObjectMeta, v1alpha1.HookLabel, h.Name)
	pod := &template.Spec
	pod.RestartPolicy = cmp.Or(pod.RestartPolicy, corev1.RestartPolicyNever)
	// On a self-hosted cluster, the Node that waits for this Job may be the only one to run it on.
	pod.Tolerations = append(pod.Tolerations, corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect})

	env := in.env(h.Namespace)
	var mounts []corev1.VolumeMount
	if h.Spec.Job.MountWorkloadKubeconfig {
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: kubeconfigVolume, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{
			SecretName: in.cluster + "-kubeconfig", Items: []corev1.KeyToPath{{Key: "value", Path: "kubeconfig"}},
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

	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: h.Namespace, Name: jobName(obj, &in.run),
			Labels: map[string]string{v1alpha1.HookLabel: h.Name, v1alpha1.HookStepLabel: stepID(obj, in.run.Point), clusterv1.ClusterNameLabel: in.cluster},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: v1alpha1.GroupVersion.String(), Kind: "MachineHook", Name: h.Name, UID: h.UID, Controller: new(true),
			}},
		},
		Spec: batchv1.JobSpec{
			Template:     *template,
			BackoffLimit: h.Spec.Job.BackoffLimit,
			// The deadline then holds while we are down, too.
			ActiveDeadlineSeconds: new(max(1, int64(math.Ceil(left.Seconds())))),
		},
	}
}

// jobOutcome returns how a Job has ended, or "" if it has not or is nil.
func jobOutcome(job *batchv1.Job) preflight.Outcome {
	if job == nil {
		return ""
	}
	for _, c := range job.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == batchv1.JobComplete:
			return preflight.Succeeded
		case c.Type == batchv1.JobFailed && c.Reason == batchv1.JobReasonDeadlineExceeded:
			return preflight.TimedOut
		case c.Type == batchv1.JobFailed:
			return preflight.Failed
		}
	}
	return ""
}
