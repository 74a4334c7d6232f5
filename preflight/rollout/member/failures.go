package member

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/revision"
)

// deadlineFailure is among the failures of a control plane that has not finished in time.
const deadlineFailure = "(deadline)"

// NoteProgress notes each step of an unstoppable member. No time counts against it while it waits for others.
func (t *Tracker) NoteProgress(c *Cluster) {
	s, u := t.State, t.Unstoppable
	if u == nil {
		return
	}
	awaitsOthers := !u.Rolls && (t.IsControlPlane() && c.AwaitsPools || !t.IsControlPlane() && c.Upgrading)
	if !t.Replaces() || u.Waits || t.Paused || awaitsOthers {
		s.Progress, s.Progressed = "", v1alpha1.Time{}
	} else if progress := u.Progress + s.Template; s.Progress != progress {
		s.Progress, s.Progressed = progress, v1alpha1.At(t.Now)
	}
}

// Stalled says what has taken longer than the deadline, if anything.
func (t *Tracker) Stalled() string {
	if since := t.State.Progressed; !since.IsZero() && len(t.Stages) > 0 {
		if t.Wake(since.Add(t.deadline())); !t.Now.Before(since.Add(t.deadline())) {
			return "it has got no further since " + since.Format(time.RFC3339)
		}
	}
	return t.Slow.Description
}

// CountFailures judges the member by one policy's limits, and returns the sets whose failures halt. It takes back the passes of their edits.
func (t *Tracker) CountFailures(at Position, under *v1alpha1.MemberPolicy) (halting []*Set) {
	s := t.State
	stale := func(f v1alpha1.Failure) bool {
		return !revision.Any(s, func(e *v1alpha1.Edit) bool { return !e.Final && slices.Contains(e.Templates, f.Template) })
	}
	if slices.ContainsFunc(under.Failures, stale) {
		under.Failures = append([]v1alpha1.Failure(nil), slices.DeleteFunc(slices.Clone(under.Failures), stale)...)
	}
	for i := range t.Sets {
		if set := &t.Sets[i]; !t.OnDelete && revision.Any(s, func(e *v1alpha1.Edit) bool { return !e.Final && Carries(set, e) }) && t.judge(set, at, under) {
			halting = append(halting, set)
		}
	}
	return halting
}

// judge records what has failed in one set, and reports whether that halts.
func (t *Tracker) judge(set *Set, at Position, under *v1alpha1.MemberPolicy) bool {
	recorded := slices.DeleteFunc(slices.Clone(under.Failures), func(f v1alpha1.Failure) bool { return f.Template != set.Template })
	known, limit := len(recorded), at.Policy.Spec.Halt.Limit()
	halted := slices.ContainsFunc(recorded, func(f v1alpha1.Failure) bool { return f.Halts })
	var blamed []*v1alpha1.Edit
	failed, stuck, decisive := sets.New[string](), sets.New[string](), false
	for _, u := range t.withDeadline(set, at, under) {
		edits := t.blame(set, &u, at)
		isKnown := slices.ContainsFunc(recorded, func(f v1alpha1.Failure) bool { return f.Name == u.Name })
		if len(edits) == 0 || !isKnown && !t.failsNow(&u, edits[0], at, under) {
			continue
		}
		if blamed = append(blamed, edits...); !isKnown && len(recorded) < limit {
			recorded = append(recorded, v1alpha1.Failure{Name: u.Name, Template: set.Template, Cause: u.Cause})
		}
		if decisive = decisive || !IsMachine(u.Name); IsMachine(u.Name) {
			failed.Insert(u.Name)
		}
		if !u.Replaced {
			stuck.Insert(u.Name)
		}
	}
	if len(blamed) == 0 {
		return halted
	}

	// A Machine that stays keeps a rollout from going on, and an edit from passing.
	blocks := len(stuck) > 0 && slices.ContainsFunc(blamed, func(e *v1alpha1.Edit) bool {
		return e.Open() && (!t.due(e).IsZero() || e.SoakFrom.IsZero() && set.Newest && (!t.Outdated || len(stuck) >= t.AtOnce))
	})
	halts := halted || decisive || blocks || len(recorded) >= limit || len(failed) >= set.Machines
	if len(recorded) > known || halts != halted {
		recorded[len(recorded)-1].Halts = halts
		others := slices.DeleteFunc(slices.Clone(under.Failures), func(f v1alpha1.Failure) bool { return f.Template == set.Template })
		under.Failures = slices.Concat(others, recorded)
	}
	for _, e := range blamed {
		if halts {
			e.SoakFrom, e.Healthy = v1alpha1.Time{}, v1alpha1.Time{}
		}
	}
	return halts
}

// withDeadline adds a failure for a control plane that gets no further. A MachinePool shows too little to tell.
func (t *Tracker) withDeadline(set *Set, at Position, under *v1alpha1.MemberPolicy) []Unhealthy {
	since := t.State.Progressed.Time
	if !set.Newest || !t.IsControlPlane() || !t.Unstoppable.Rolls && !t.Unstoppable.Unfinished || since.IsZero() {
		return set.Unhealthy
	}
	due := preflight.Latest(since, under.Resumed.Time).Add(at.Policy.Spec.Halt.Deadline())
	if t.Wake(due); t.Now.Before(due) {
		return set.Unhealthy
	}
	return append(slices.Clip(set.Unhealthy), Unhealthy{Name: deadlineFailure, Cause: "got no further within progressDeadlineSeconds", Since: due, Failed: true})
}

// blame returns the edits that an unhealthy Machine has, and that could still fail when it became so.
func (t *Tracker) blame(set *Set, u *Unhealthy, at Position) (edits []*v1alpha1.Edit) {
	for i := range t.State.Edits {
		e := &t.State.Edits[i]
		over := e.Passed(at.Soak()) && !u.Since.Before(preflight.Latest(e.SoakFrom.Add(at.Watch()), e.Healthy.Time))
		if !e.Final && !over && Carries(set, e) && t.concerns(u, e) {
			edits = append(edits, e)
		}
	}
	return edits
}

// failsNow gives a Machine that was kept for diagnosis a whole deadline in which to be replaced. A hook waits to be retried.
func (t *Tracker) failsNow(u *Unhealthy, e *v1alpha1.Edit, at Position, under *v1alpha1.MemberPolicy) bool {
	fresh := u.Since.After(under.Resumed.Time)
	if u.Since.IsZero() || !IsMachine(u.Name) || u.Failed && fresh {
		return fresh
	}
	due := preflight.Latest(u.Since, e.Arrived.Time, under.Resumed.Time).Add(at.Policy.Spec.Halt.Deadline())
	t.Wake(due)
	return !t.Now.Before(due)
}

// IsMachine reports whether the name of a failure is that of a Machine.
func IsMachine(failure string) bool {
	return !strings.HasPrefix(failure, hookPrefix) && failure != deadlineFailure
}

func (t *Tracker) hasFailed(name string) bool {
	return slices.ContainsFunc(FailuresOf(t.State), func(f v1alpha1.Failure) bool { return f.Name == name })
}

// FailuresOf returns those of a member's template, under the policy that has counted most.
func FailuresOf(state *v1alpha1.MemberRollout) (most []v1alpha1.Failure) {
	hash := string(observe.Template(state.Template).Hash())
	for _, under := range state.Policies {
		if failures := slices.DeleteFunc(slices.Clone(under.Failures), func(f v1alpha1.Failure) bool { return f.Template != hash }); len(failures) > len(most) {
			most = failures
		}
	}
	return most
}

// DescribeFailures returns words such as "Machine a never got a Node, and hook b failed".
func DescribeFailures(failures []v1alpha1.Failure) string {
	var sentences []string
	for _, f := range failures {
		subject := f.Name
		if IsMachine(f.Name) {
			subject = "Machine " + f.Name
		} else if f.Name == deadlineFailure {
			subject = "it"
		}
		sentences = append(sentences, subject+" "+f.Cause)
	}
	return preflight.List(sentences, ", and ")
}

// HaltTemplates notes the templates that have failed, or that have one of some halted values. One that all Machines have run is not
// halted, or the member could no longer heal. Nor is any for a restart, which leaves the template as it is.
func (t *Tracker) HaltTemplates(values []v1alpha1.FieldValue) {
	s := t.State
	// A new member has every value that no edit has brought in each of its sets. An older set may have had one that an edit has replaced.
	createdWith := slices.ContainsFunc(values, func(v v1alpha1.FieldValue) bool { return revision.Current(s, v.Field) == nil })
	before := s.HaltedTemplates
	s.HaltedTemplates = nil
	for i := range t.Sets {
		set := &t.Sets[i]
		failed := slices.ContainsFunc(s.Policies, func(under v1alpha1.MemberPolicy) bool {
			return slices.ContainsFunc(under.Failures, func(f v1alpha1.Failure) bool { return f.Halts && f.Template == set.Template })
		})
		ofNew := createdWith || set.Newest && len(values) > 0 || !set.Newest && slices.Contains(before, set.Template)
		if s.New && ofNew || revision.Any(s, func(e *v1alpha1.Edit) bool {
			return !e.Final && e.Rolled.IsZero() && e.Field != revision.After && Carries(set, e) && (failed || slices.Contains(values, e.FieldValue))
		}) {
			s.HaltedTemplates = append(s.HaltedTemplates, set.Template)
		}
	}
}
