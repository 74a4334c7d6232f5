package hook

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

const (
	// deadlineSlack covers the rounding of a Job's deadline to whole seconds.
	deadlineSlack = 2 * time.Second
	// stopTimeout is how long a Job that was told to stop still holds back the next. One whose Pod is
	// on a dead Node never stops.
	stopTimeout = 5 * time.Minute
	// keptJobs is how many finished Jobs stay, for each hook, cluster and outcome.
	keptJobs = 5
)

// Job is the state of a Job that has our label.
type Job struct {
	Name, Hook, Step string
	UID              types.UID
	// HookUID is that of the MachineHook that we created it for. It is empty for a Job that is not ours.
	HookUID types.UID
	// Unowned says that nothing else will delete it when its hook has gone, as with a fleet hook's.
	Unowned bool
	// Outcome is empty while it runs.
	Outcome           preflight.Outcome
	Created, Deadline time.Time
	// Message is the termination message of its last Pod. It is filled in only for those that Unread names.
	Message string
	// GivenUpAt is set once it is deleting: the time after which nothing waits for it to stop.
	GivenUpAt time.Time
}

// Busy reports whether the Job is ours, and may have a Pod at work.
func (j Job) Busy(now time.Time) bool {
	return j.HookUID != "" && j.Outcome == "" && (j.GivenUpAt.IsZero() || now.Before(j.GivenUpAt))
}

// Ours reports whether we created a Job. Labels and a name are not enough, since people copy Jobs to
// debug them. Those of v0.1.0 lack the annotation.
func Ours(job *batchv1.Job) bool { return hookOf(job) != "" }

// hookOf returns the UID of the hook that we created a Job for, or "".
func hookOf(job *batchv1.Job) types.UID {
	owner := metav1.GetControllerOfNoCopy(job)
	switch original, named := job.Annotations[v1alpha1.JobNameAnnotation]; {
	case observe.ClusterName(job) == "" || named && original != job.Name:
	case owner == nil && named:
		return types.UID(job.Annotations[v1alpha1.HookUIDAnnotation])
	case owner != nil && owner.Kind == "MachineHook" && strings.HasPrefix(owner.APIVersion, v1alpha1.Group+"/") && owner.Name == job.Labels[v1alpha1.HookLabel]:
		return owner.UID
	}
	return ""
}

// StateOf reads a Job.
func StateOf(job *batchv1.Job) Job {
	j := Job{Name: job.Name, UID: job.UID, Hook: job.Labels[v1alpha1.HookLabel], Step: job.Labels[v1alpha1.HookStepLabel], Created: job.CreationTimestamp.Time}
	j.Deadline = j.Created.Add(time.Duration(ptr.Deref(job.Spec.ActiveDeadlineSeconds, 0)) * time.Second)
	j.HookUID, j.Unowned = hookOf(job), len(job.OwnerReferences) == 0
	if observe.Deleting(job) {
		j.GivenUpAt = job.DeletionTimestamp.Add(stopTimeout)
	}
	for _, c := range job.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == batchv1.JobComplete:
			j.Outcome = preflight.Succeeded
		case c.Type == batchv1.JobFailed && c.Reason == batchv1.JobReasonDeadlineExceeded:
			j.Outcome = preflight.TimedOut
		case c.Type == batchv1.JobFailed:
			j.Outcome = preflight.Failed
		}
	}
	return j
}

// Jobs are those of one cluster.
type Jobs struct {
	ByName map[string]Job
	AtStep map[string][]Job
	// Full names the hooks that have no room for another Job.
	Full map[string]bool
	// Hooks are those that select the cluster.
	Hooks []*v1alpha1.MachineHook
}

// NewJobs indexes some Jobs.
func NewJobs(all ...Job) Jobs {
	jobs := Jobs{ByName: map[string]Job{}, AtStep: map[string][]Job{}}
	for _, job := range all {
		jobs.ByName[job.Name], jobs.AtStep[job.Step] = job, append(jobs.AtStep[job.Step], job)
	}
	return jobs
}

func (j Jobs) of(on preflight.Ref, run *preflight.Run) (Job, bool) {
	if run.Started.IsZero() {
		return Job{}, false
	}
	job, found := j.ByName[JobName(on, run)]
	return job, found
}

// Unread names the Jobs of a pool's hooks that have ended, and whose outcome has yet to be recorded.
func (j Jobs) Unread(pool client.Object) (names []string) {
	for _, run := range observe.Runs(pool) {
		if job, found := j.of(observe.RefTo(pool), run); found && job.Outcome != "" && run.Outcome == "" {
			names = append(names, job.Name)
		}
	}
	return names
}

// Surplus returns our Jobs that no step waits for, but for the latest finished ones if keepHistory is set.
// It goes by the objects as they were read, so a Job outlives the patch that records its outcome.
func (j Jobs) Surplus(objects []client.Object, keepHistory bool) (surplus []Job) {
	if len(j.ByName) == 0 {
		return nil
	}
	inUse := map[string]bool{}
	for _, obj := range objects {
		s := Read(obj.GetAnnotations())
		for _, run := range s.Runs {
			// A Job that has failed is kept while it blocks. One that has timed out must still be stopped.
			job, found := j.of(observe.RefTo(obj), run)
			if found && (run.Outcome == "" || s.waits(run) && job.Outcome != "") {
				inUse[job.Name] = true
			}
		}
	}
	type history struct {
		hook    string
		outcome preflight.Outcome
	}
	seen := map[history]int{}
	newestFirst := func(a, b Job) int { return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(a.Name, b.Name)) }
	for _, job := range slices.SortedFunc(maps.Values(j.ByName), newestFirst) {
		if job.HookUID == "" || !job.GivenUpAt.IsZero() {
			continue
		}
		seen[history{job.Hook, job.Outcome}]++
		orphan := job.Unowned && !slices.ContainsFunc(j.Hooks, func(h *v1alpha1.MachineHook) bool { return h.UID == job.HookUID })
		kept := keepHistory && !orphan && job.Outcome != "" && seen[history{job.Hook, job.Outcome}] <= keptJobs
		if !kept && !inUse[job.Name] {
			surplus = append(surplus, job)
		}
	}
	return surplus
}

// StepID is the same for all Jobs of one object at one point. Like JobName it hashes names and not UIDs,
// which a move changes.
func StepID(on preflight.Ref, point v1alpha1.Point) string {
	return digest(fmt.Sprintf("%s/%s", on, point))
}

// JobName returns the name of a run's Job.
func JobName(on preflight.Ref, run *preflight.Run) string {
	// With its hash the name stays within a label's 63 characters, and without dots it is a host name.
	readable := strings.ReplaceAll(run.Hook[:min(len(run.Hook), 46)], ".", "-")
	return readable + "-" + digest(fmt.Sprintf("%s/%s/%s/%d/%d", StepID(on, run.Point), run.Hook, run.To, run.Started.Unix(), run.Retries))
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))[:16] }
