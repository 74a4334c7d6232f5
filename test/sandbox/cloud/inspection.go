package cloud

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// maxTerminationMessage is what a kubelet keeps.
const maxTerminationMessage = 4096

// runInspection runs the real program for a Pod that inspects, with its Secrets and its termination log in a directory that stands for its root.
func (c *Cloud) runInspection(ctx context.Context, pod *corev1.Pod) (err error) {
	if pod.Status.Phase != corev1.PodPending {
		return nil
	}
	root, err := os.MkdirTemp("", "capi-preflight-pod-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()
	container := &pod.Spec.Containers[0]
	if err := errors.Join(c.mountSecrets(ctx, pod, root), writeFile(filepath.Join(root, container.TerminationMessagePath), nil)); err != nil {
		return err
	}
	program := exec.CommandContext(ctx, c.manager, container.Command[1:]...)
	for _, variable := range container.Env {
		value := strings.ReplaceAll(variable.Value, "$$", "$")
		if filepath.IsAbs(value) {
			value = filepath.Join(root, value)
		}
		program.Env = append(program.Env, variable.Name+"="+value)
	}
	phase := corev1.PodSucceeded
	if program.Run() != nil {
		phase = corev1.PodFailed
	}
	message, err := os.ReadFile(filepath.Join(root, container.TerminationMessagePath))
	if err != nil {
		return err
	}
	ended := &corev1.ContainerStateTerminated{ExitCode: int32(program.ProcessState.ExitCode()), Message: string(message[max(0, len(message)-maxTerminationMessage):])}
	return client.IgnoreNotFound(c.client.Status().Patch(ctx, pod, MergePatch(Fields{"status": corev1.PodStatus{
		Phase: phase, ContainerStatuses: []corev1.ContainerStatus{{Name: container.Name, State: corev1.ContainerState{Terminated: ended}}},
	}})))
}

func (c *Cloud) mountSecrets(ctx context.Context, pod *corev1.Pod, root string) error {
	dirs := map[string]string{}
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		dirs[mount.Name] = filepath.Join(root, mount.MountPath)
	}
	var errs []error
	for _, volume := range pod.Spec.Volumes {
		secret := &corev1.Secret{}
		errs = append(errs, client.IgnoreNotFound(c.live.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: volume.Secret.SecretName}, secret)))
		for key, value := range secret.Data {
			for _, item := range volume.Secret.Items {
				if item.Key == key {
					key = item.Path
				}
			}
			errs = append(errs, writeFile(filepath.Join(dirs[volume.Name], key), value))
		}
	}
	return errors.Join(errs...)
}

func writeFile(path string, data []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600))
}
