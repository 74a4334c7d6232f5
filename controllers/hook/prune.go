package hook

import (
	"context"
	"errors"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// keptJobs is how many finished Jobs stay, for each hook, cluster and outcome.
const keptJobs = 5

// pruneJobs stops the Jobs that no step waits for, and removes all but the latest finished ones. It
// goes by the objects as they were read, so a Job outlives the patch that records its outcome.
func (p pass) pruneJobs(ctx context.Context) error {
	if len(p.jobs.items) == 0 {
		return nil
	}
	objects := subjects(p.cluster)
	inUse := p.jobs.inUse(objects...)

	var errs []error
	kept := map[[2]string]int{}
	for _, job := range p.jobs.items {
		outcome := jobOutcome(&job)
		kind := [2]string{job.Labels[v1alpha1.HookLabel], string(outcome)}
		kept[kind]++
		history := outcome != "" && kept[kind] <= keptJobs && p.Gates.Hooks && !p.cluster.Missing
		if !inUse[job.Name] && !history && !observe.Deleting(&job) {
			errs = append(errs, p.deleteJob(ctx, &job, objects))
		}
	}
	return errors.Join(errs...)
}

// inUse returns the names of the Jobs that the runs on some objects need.
func (j *jobs) inUse(objects ...client.Object) map[string]bool {
	names := map[string]bool{}
	for _, obj := range objects {
		l := open(obj)
		for _, run := range l.runs {
			// A Job that has failed is kept while it blocks. One that has timed out must still be stopped.
			if job := j.of(obj, run); job != nil && (run.Outcome == "" || l.waits(run) && jobOutcome(job) != "") {
				names[job.Name] = true
			}
		}
	}
	return names
}

// deleteJob deletes a Job unless the stored object needs it after all. The cache may be older than
// the view from which the Job was started, which was a live read or an earlier leader's.
func (p pass) deleteJob(ctx context.Context, job *batchv1.Job, objects []client.Object) error {
	if i := slices.IndexFunc(objects, func(obj client.Object) bool { return runsFor(job, obj) }); i >= 0 {
		live, err := fleet.Latest(ctx, p.Fleet, objects[i])
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		if p.jobs.inUse(live)[job.Name] {
			p.outcome.WakeAfter(lagDelay)
			return nil
		}
	}
	// In the foreground, a running Job stays until its Pods have gone, and so holds back the next.
	if err := p.Client.Delete(ctx, job, client.PropagationPolicy(metav1.DeletePropagationForeground)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting Job %s: %w", job.Name, err)
	}
	return nil
}

func runsFor(job *batchv1.Job, obj client.Object) bool {
	return slices.ContainsFunc(v1alpha1.Points(), func(point v1alpha1.Point) bool { return job.Labels[v1alpha1.HookStepLabel] == stepID(obj, point) })
}
