package drive

import (
	"github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
)

// HookOption changes a MachineHook before it is created.
type HookOption func(*v1alpha1.MachineHookSpec)

// WithJob gives the hook a Job of one attempt, whose Pod reaches a phase. One that is to stay
// Running is ended by FinishJob.
func WithJob(outcome corev1.PodPhase) HookOption {
	return func(spec *v1alpha1.MachineHookSpec) {
		spec.Job = &v1alpha1.HookJob{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{cloud.Outcome: string(outcome)}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "hook", Image: "simulated"}}},
		}}
	}
}

// For confines the hook to one pool.
func For(p *Pool) HookOption {
	return func(spec *v1alpha1.MachineHookSpec) {
		spec.PoolSelector.MatchLabels = map[string]string{PoolLabel: p.Object.GetName()}
	}
}

// NewHook returns a MachineHook that has not been created.
func (e *Env) NewHook(name string, point v1alpha1.Point, options ...HookOption) *v1alpha1.MachineHook {
	h := &v1alpha1.MachineHook{ObjectMeta: e.Meta(name), Spec: v1alpha1.MachineHookSpec{Point: point}}
	for _, option := range options {
		option(&h.Spec)
	}
	return h
}

// Hook creates a MachineHook, and waits until the manager has seen it.
func (e *Env) Hook(name string, point v1alpha1.Point, options ...HookOption) *v1alpha1.MachineHook {
	h := e.NewHook(name, point, options...)
	e.Create(h)
	e.EventuallyWithOffset(1, e.Condition(h, v1alpha1.ActiveCondition)).ShouldNot(gomega.BeEmpty())
	return h
}

// Selector is a PreflightPolicy or a MachineHook.
type Selector interface {
	client.Object
	GetSelectionStatus() *v1alpha1.SelectionStatus
}

// SelectedPools returns a poller for how many pools a resource says that it selects.
func (e *Env) SelectedPools(s Selector) func() *int32 {
	return func() *int32 { return Read(e, s).GetSelectionStatus().SelectedPools }
}

// Jobs returns the namespace's Jobs.
func (e *Env) Jobs() []batchv1.Job {
	var jobs batchv1.JobList
	e.Must(e.Client.List(e.Ctx, &jobs, client.InNamespace(e.Namespace)))
	return jobs.Items
}

func (e *Env) runningPods(labels client.MatchingLabels) []corev1.Pod {
	var pods corev1.PodList
	e.Must(e.Client.List(e.Ctx, &pods, client.InNamespace(e.Namespace), labels, client.MatchingFields{"status.phase": string(corev1.PodRunning)}))
	return pods.Items
}

// RunningJobs returns the Jobs that have a running Pod.
func (e *Env) RunningJobs() (running []*batchv1.Job) {
	for _, job := range e.Jobs() {
		if len(e.runningPods(client.MatchingLabels{batchv1.JobNameLabel: job.Name})) > 0 {
			running = append(running, &job)
		}
	}
	return running
}

// RunningJob waits for a Job to run, and expects it to be the only one.
func (e *Env) RunningJob() *batchv1.Job {
	var running []*batchv1.Job
	e.EventuallyWithOffset(1, func() int { running = e.RunningJobs(); return len(running) }).ShouldNot(gomega.BeZero(), "a Job should run")
	e.ExpectWithOffset(1, running).To(gomega.HaveLen(1))
	return running[0]
}

// FinishJob ends a running Job's Pod, as its kubelet would.
func (e *Env) FinishJob(job *batchv1.Job, phase corev1.PodPhase) {
	pods := e.runningPods(client.MatchingLabels{batchv1.JobNameLabel: job.Name})
	e.ExpectWithOffset(1, pods).To(gomega.HaveLen(1))
	e.Must(e.Client.Status().Patch(e.Ctx, &pods[0], cloud.MergePatch(cloud.Fields{"status": cloud.Fields{"phase": phase}})))
}

// JobEnv returns the environment of a Job's first container.
func JobEnv(job *batchv1.Job) map[string]string {
	env := map[string]string{}
	for _, v := range job.Spec.Template.Spec.Containers[0].Env {
		env[v.Name] = v.Value
	}
	return env
}

// Workload puts a Pod on a Machine's Node.
func (e *Env) Workload(machine string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: e.Meta("on-" + machine), Spec: corev1.PodSpec{
		NodeName: e.Node(machine).Name, Containers: []corev1.Container{{Name: "work", Image: "simulated"}},
	}}
	e.Create(pod)
	return pod
}
