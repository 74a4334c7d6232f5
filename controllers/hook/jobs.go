package hook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/authors"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/cache"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/loop"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/write"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

const (
	// refusedJobDelay is the wait before asking again for a Job that was refused, as by a quota.
	refusedJobDelay = 5 * time.Second

	// jobUIDField indexes events by their Job, and unfinishedField our unfinished Jobs by their hook's UID.
	jobUIDField     = "involvedObject.uid"
	unfinishedField = "unfinishedOfHook"
)

// Jobs creates, watches and stops the Jobs of hooks.
type Jobs struct {
	Client client.Client
	Signer authors.Signer
	Clock  clock.PassiveClock

	limiter limiter
}

// Watch returns the sources that wake a cluster for its Jobs, and for the events that are the only sign of
// a Job whose Pod is refused.
func (j *Jobs) Watch(ctx context.Context, informers ctrlcache.Cache) ([]source.Source, error) {
	if err := errors.Join(
		informers.IndexField(ctx, &batchv1.Job{}, observe.ClusterNameField, func(o client.Object) []string { return []string{observe.ClusterName(o)} }),
		informers.IndexField(ctx, &batchv1.Job{}, unfinishedField, func(o client.Object) []string {
			if job := hook.StateOf(o.(*batchv1.Job)); job.Outcome == "" {
				return []string{string(job.HookUID)}
			}
			return nil
		}),
		informers.IndexField(ctx, &corev1.Event{}, jobUIDField, func(o client.Object) []string { return []string{string(o.(*corev1.Event).InvolvedObject.UID)} }),
	); err != nil {
		return nil, fmt.Errorf("indexing Jobs: %w", err)
	}
	clustersOfEvent := func(ctx context.Context, event client.Object) []ctrl.Request {
		job := &batchv1.Job{}
		if j.Client.Get(ctx, client.ObjectKey{Namespace: event.GetNamespace(), Name: event.(*corev1.Event).InvolvedObject.Name}, job) != nil {
			return nil
		}
		return j.clustersOf(ctx, job)
	}
	return []source.Source{
		source.Kind(informers, client.Object(&batchv1.Job{}), handler.EnqueueRequestsFromMapFunc(j.clustersOf), predicate.Predicate(cache.Changed)),
		source.Kind(informers, client.Object(&corev1.Event{}), handler.EnqueueRequestsFromMapFunc(clustersOfEvent), predicate.Predicate(cache.Changed)),
	}, nil
}

// clustersOf returns a Job's own cluster, and those that wait for it to end.
func (j *Jobs) clustersOf(ctx context.Context, obj client.Object) []ctrl.Request {
	job := hook.StateOf(obj.(*batchv1.Job))
	if job.HookUID == "" {
		return nil
	}
	requests := loop.OwnCluster(ctx, obj)
	for _, cluster := range j.limiter.saw(job) {
		requests = append(requests, ctrl.Request{NamespacedName: cluster})
	}
	return requests
}

func (j *Jobs) states(ctx context.Context, namespace string, fields client.MatchingFields) ([]hook.Job, error) {
	var list batchv1.JobList
	if err := j.Client.List(ctx, &list, client.InNamespace(namespace), fields, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing the Jobs in %s: %w", namespace, err)
	}
	states := make([]hook.Job, len(list.Items))
	for i := range list.Items {
		states[i] = hook.StateOf(&list.Items[i])
	}
	return states, nil
}

func (j *Jobs) list(ctx context.Context, cluster client.ObjectKey) (hook.Jobs, error) {
	states, err := j.states(ctx, cluster.Namespace, client.MatchingFields{observe.ClusterNameField: cluster.Name})
	return hook.NewJobs(states...), err
}

// reserve reports whether a task's Job may be created within its hook's maxConcurrent.
func (j *Jobs) reserve(ctx context.Context, task hook.Task, cluster client.ObjectKey) bool {
	return task.Hook.Spec.MaxConcurrent == nil || j.limiter.take(task, cluster, j.Clock.Now(), func() ([]hook.Job, error) {
		return j.states(ctx, metav1.NamespaceAll, client.MatchingFields{unfinishedField: string(task.Hook.UID)})
	})
}

// create returns why the Job is refused, if it is.
func (j *Jobs) create(ctx context.Context, task hook.Task, at hook.Place, outcome *loop.Outcome) (refusal string, err error) {
	if err := task.Hook.Spec.Job.Validate(); err != nil {
		return err.Error(), nil
	}
	if !j.Signer.Checked(task.Hook) {
		outcome.WakeAfter(refusedJobDelay)
		return "see the " + v1alpha1.AuthorCheckedCondition + " condition of MachineHook " + task.Hook.Name, nil
	}
	switch err := client.IgnoreAlreadyExists(j.Client.Create(ctx, task.NewJob(at, j.Clock.Now()))); {
	case write.Denied(err):
		outcome.WakeAfter(refusedJobDelay)
		return err.Error(), nil
	case err != nil:
		return "", fmt.Errorf("creating Job %s: %w", task.Name, err)
	}
	return "", nil
}

// extend moves a Job's deadline to that of its run.
func (j *Jobs) extend(ctx context.Context, namespace string, task hook.Task, state hook.Job) error {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: task.Name}}
	patch := client.MergeFrom(job.DeepCopy())
	job.Spec.ActiveDeadlineSeconds = task.ActiveDeadlineSeconds(state.Created)
	if err := j.Client.Patch(ctx, job, patch); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("moving the deadline of Job %s: %w", job.Name, err)
	}
	return nil
}

// stop deletes a Job. In the foreground, a running one stays until its Pods have gone, and so holds back the next.
func (j *Jobs) stop(ctx context.Context, namespace string, state hook.Job) error {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: state.Name}}
	if err := j.Client.Delete(ctx, job, client.PropagationPolicy(metav1.DeletePropagationForeground)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting Job %s: %w", job.Name, err)
	}
	return nil
}

// podRefusal returns why a Job has no Pod, if the Job controller has said. It reads only the cache.
func (j *Jobs) podRefusal(ctx context.Context, namespace, name string) string {
	var (
		job    batchv1.Job
		failed corev1.EventList
	)
	if j.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &job, client.UnsafeDisableDeepCopy) != nil || job.Status.Active > 0 || job.Status.Succeeded > 0 {
		return ""
	}
	if j.Client.List(ctx, &failed, client.InNamespace(namespace), client.MatchingFields{jobUIDField: string(job.UID)}) != nil || len(failed.Items) == 0 {
		return ""
	}
	// Each try names another Pod. Keeping to the first keeps the condition from changing with them.
	return slices.MinFunc(failed.Items, func(a, b corev1.Event) int { return cmp.Compare(a.Name, b.Name) }).Message
}
