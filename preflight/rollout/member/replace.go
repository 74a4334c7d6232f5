package member

import (
	"slices"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// Resume forgets the failures under one policy, and has the Machines that failed replaced.
func (t *Tracker) Resume(under *v1alpha1.MemberPolicy, at time.Time) {
	t.replace(under.Failures, t.Newest().Template)
	under.Failures, under.Resumed, under.MayGoUntried = nil, v1alpha1.At(at), true
}

// replaceFailed is for a control plane that has been given a fix. KubeadmControlPlane makes no Machine while one has no Node.
func (t *Tracker) replaceFailed(template string) {
	for _, under := range t.State.Policies {
		t.replace(under.Failures, template)
	}
}

// ReplaceLeftBehind is for a control plane that was reverted before its new Machine had failed. That has its whole deadline still,
// since it may be joining etcd.
func (t *Tracker) ReplaceLeftBehind() {
	if !t.IsControlPlane() || !t.State.Revert || !t.UnderWay() || t.Paused || len(t.Stages) == 0 {
		return
	}
	for _, u := range t.Newest().Unhealthy {
		due := u.Created.Add(t.deadline())
		if t.Wake(due); u.Created.Before(t.State.TemplateSince.Time) && !t.Now.Before(due) {
			t.replaceMachine(u.Name)
		}
	}
}

func (t *Tracker) replaceMachine(name string) {
	if IsMachine(name) && !slices.Contains(t.State.Replace, name) {
		t.State.Replace = append(slices.Clip(t.State.Replace), name)
	}
}

func (t *Tracker) replace(failures []v1alpha1.Failure, template string) {
	for _, f := range failures {
		if f.Template != template {
			continue
		}
		t.replaceMachine(f.Name)
		// A control plane misses its deadline a moment before the Machine that it waits for does.
		for _, u := range t.Newest().Unhealthy {
			if f.Name == deadlineFailure && !t.Now.Before(u.Created.Add(t.deadline())) {
				t.replaceMachine(u.Name)
			}
		}
	}
}

// ForgetReplaced drops the Machines that need no replacing any more.
func (t *Tracker) ForgetReplaced() {
	if len(t.State.Replace) > 0 && !t.Blind {
		t.State.Replace = append([]string(nil), slices.DeleteFunc(slices.Clone(t.State.Replace), func(name string) bool {
			return !t.anyUnhealthy(func(u *Unhealthy) bool { return u.Name == name })
		})...)
	}
}
