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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

const (
	// refusedJobDelay is the wait before asking again for a Job that was refused, as by a quota.
	refusedJobDelay = 5 * time.Second

	jobUIDField = "involvedObject.uid"
)

// watchJobs watches our Jobs, and the events that are the only sign of a Job whose Pod is refused.
func (r *Reconciler) watchJobs(ctx context.Context) ([]source.Source, error) {
	cache := r.Cache()
	if err := errors.Join(
		cache.IndexField(ctx, &batchv1.Job{}, observe.ClusterNameField, func(o client.Object) []string { return []string{observe.ClusterName(o)} }),
		cache.IndexField(ctx, &corev1.Event{}, jobUIDField, func(o client.Object) []string { return []string{string(o.(*corev1.Event).InvolvedObject.UID)} }),
	); err != nil {
		return nil, fmt.Errorf("indexing Jobs: %w", err)
	}
	clusterOfJob := func(ctx context.Context, event client.Object) []ctrl.Request {
		job := &batchv1.Job{}
		if r.Client.Get(ctx, client.ObjectKey{Namespace: event.GetNamespace(), Name: event.(*corev1.Event).InvolvedObject.Name}, job) != nil {
			return nil
		}
		return fleet.OwnCluster(ctx, job)
	}
	return []source.Source{
		source.Kind(cache, client.Object(&batchv1.Job{}), handler.EnqueueRequestsFromMapFunc(fleet.OwnCluster), predicate.Predicate(fleet.Changed)),
		source.Kind(cache, client.Object(&corev1.Event{}), handler.EnqueueRequestsFromMapFunc(clusterOfJob), predicate.Predicate(fleet.Changed)),
	}, nil
}

// jobs are the Jobs of one cluster, the newest first.
type jobs struct{ items []batchv1.Job }

func (r *Reconciler) listJobs(ctx context.Context, c *observe.Cluster) (*jobs, error) {
	var list batchv1.JobList
	if err := r.Client.List(ctx, &list, client.InNamespace(c.Key.Namespace), client.MatchingFields{observe.ClusterNameField: c.Key.Name}); err != nil {
		return nil, fmt.Errorf("listing the Jobs of Cluster %s: %w", c.Key, err)
	}
	slices.SortFunc(list.Items, func(a, b batchv1.Job) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return &jobs{list.Items}, nil
}

// of returns the Job of a run, or nil.
func (j *jobs) of(obj client.Object, run *preflight.Run) *batchv1.Job {
	if run.Started.IsZero() {
		return nil
	}
	name := jobName(obj, run)
	if i := slices.IndexFunc(j.items, func(job batchv1.Job) bool { return job.Name == name }); i >= 0 {
		return &j.items[i]
	}
	return nil
}

// ensureJob creates the Job of a run that has started. It returns what keeps that from running.
func (p pass) ensureJob(ctx context.Context, s *subject, run *preflight.Run, h *v1alpha1.MachineHook) (obstacle string, err error) {
	if job := p.jobs.of(s.obj, run); job != nil {
		return p.podRefusal(ctx, job)
	}
	if problem := h.Spec.Job.Validate(); problem != nil {
		return problem.Error(), nil
	}
	// The Job before may have been skipped or have timed out, and still be stopping.
	step := stepID(s.obj, run.Point)
	if slices.ContainsFunc(p.jobs.items, func(job batchv1.Job) bool {
		return job.Labels[v1alpha1.HookStepLabel] == step && jobOutcome(&job) == ""
	}) {
		return "", nil
	}
	// A stale cache could show a run as under way when it has ended and its Job has been removed.
	live, err := fleet.Latest(ctx, p.Fleet, s.obj)
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	if observe.Runs(live).String() != s.runs.String() || !open(live).waits(run) || observe.Frozen(live) {
		return "", nil
	}

	job := newJob(h, s.obj, inputsOf(s, run), deadline(run, h).Sub(p.now))
	switch err := client.IgnoreAlreadyExists(p.Client.Create(ctx, job)); {
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		p.outcome.WakeAfter(refusedJobDelay)
		return err.Error(), nil
	case err != nil:
		return "", fmt.Errorf("creating Job %s: %w", job.Name, err)
	}
	return "", nil
}

// podRefusal returns why a Job has no Pod, if the Job controller has said.
func (p pass) podRefusal(ctx context.Context, job *batchv1.Job) (string, error) {
	if job.Status.Active > 0 || job.Status.Succeeded > 0 {
		return "", nil
	}
	var events corev1.EventList
	if err := p.Client.List(ctx, &events, client.InNamespace(job.Namespace), client.MatchingFields{jobUIDField: string(job.UID)}); err != nil || len(events.Items) == 0 {
		return "", err
	}
	// Each try names another Pod. Keeping to the first keeps the condition from changing with them.
	return slices.MinFunc(events.Items, func(a, b corev1.Event) int { return cmp.Compare(a.Name, b.Name) }).Message, nil
}
