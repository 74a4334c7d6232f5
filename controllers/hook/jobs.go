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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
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
	// keptJobs is how many finished Jobs stay, for each hook, cluster and outcome.
	keptJobs = 5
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
	var live client.Object = &clusterv1.Machine{}
	if !onCreation(run.Point) && !onDeletion(run.Point) {
		live = &clusterv1.MachineDeployment{}
	}
	if err := p.Live.Get(ctx, client.ObjectKeyFromObject(s.obj), live); err != nil {
		return "", client.IgnoreNotFound(fmt.Errorf("reading %s: %w", observe.RefTo(s.obj), err))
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

// pruneJobs stops the Jobs that no step waits for, and removes all but the latest finished ones. It
// goes by the objects as they were read, so a Job outlives the patch that records its outcome.
func (p pass) pruneJobs(ctx context.Context) error {
	if len(p.jobs.items) == 0 {
		return nil
	}
	inUse := map[string]bool{}
	for _, obj := range subjects(p.cluster) {
		l := open(obj)
		for _, run := range l.runs {
			// A Job that has failed is kept while it blocks. One that has timed out must still be stopped.
			if job := p.jobs.of(obj, run); job != nil && (run.Outcome == "" || l.waits(run) && jobOutcome(job) != "") {
				inUse[job.Name] = true
			}
		}
	}

	var errs []error
	kept := map[[2]string]int{}
	for _, job := range p.jobs.items {
		outcome := jobOutcome(&job)
		kind := [2]string{job.Labels[v1alpha1.HookLabel], string(outcome)}
		kept[kind]++
		history := outcome != "" && kept[kind] <= keptJobs && p.Gates.Hooks && !p.cluster.Missing
		if inUse[job.Name] || history || observe.Deleting(&job) {
			continue
		}
		// In the foreground, a running Job stays until its Pods have gone, and so holds back the next.
		if err := p.Client.Delete(ctx, &job, client.PropagationPolicy(metav1.DeletePropagationForeground)); client.IgnoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("deleting Job %s: %w", job.Name, err))
		}
	}
	return errors.Join(errs...)
}
