package rollout

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// The API server fills these in. They are here for a policy that has not passed through one.
const (
	defaultSettleSeconds   = 30
	defaultMaxFailures     = 2
	defaultDeadlineSeconds = 1800
)

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

// stamp is a time as a record keeps it.
func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

// progress brings a pool's record up to date in all that depends on no other pool. It also returns the next deadline of a Machine.
func progress(p *Member, now time.Time) (r Record, wake time.Time) {
	r = p.Record
	switch {
	case len(p.Stages) == 0 || p.Audited:
		return Record{}, wake
	case r.Template == p.Template:
	case p.Outdated && reverts(r, p.Template):
		return Record{Template: p.Template, From: r.Template.Hash(), Revert: true}, wake
	default:
		return Record{}, wake
	}
	if p.ResumeAsked && r.Halted {
		r.Halted, r.Failures, r.Ended, r.Resumed = false, nil, time.Time{}, stamp(now)
	}
	switch {
	case r.Started.IsZero() && !p.Outdated:
		return Record{}, wake
	case r.Started.IsZero() || r.Halted:
		return r, wake
	case p.Outdated:
		r.Ended = time.Time{}
	// A record from the future would soak for ever.
	case p.RolledOut && r.Ended.IsZero() || r.Ended.After(now.Add(time.Minute)):
		// It is rounded up, so that no soak is short.
		r.Ended = stamp(now.Add(time.Second - 1))
	}
	return countFailures(p, r, now)
}

// reverts reports whether a template takes a pool back from a rollout that it had not come through.
func reverts(r Record, to observe.Template) bool {
	unfinished := !r.Started.IsZero() && (r.Ended.IsZero() || len(r.Failures) > 0)
	return unfinished && !r.Revert && to.Hash() == r.From && to.Hash() != r.Template.Hash()
}

// haltLimits returns the strictest limits of the pool's policies.
func haltLimits(p *Member) (maxFailures int, deadline time.Duration) {
	maxFailures, deadline = math.MaxInt, math.MaxInt64
	for _, place := range p.Stages {
		halt := place.Policy.Spec.Halt
		maxFailures = min(maxFailures, int(cmp.Or(halt.MaxFailures, defaultMaxFailures)))
		deadline = min(deadline, seconds(cmp.Or(halt.ProgressDeadlineSeconds, defaultDeadlineSeconds)))
	}
	return maxFailures, deadline
}

func countFailures(p *Member, r Record, now time.Time) (_ Record, wake time.Time) {
	maxFailures, deadline := haltLimits(p)
	r.Failures = slices.Clone(r.Failures)
	for _, machine := range p.Unhealthy {
		due := slices.MaxFunc([]time.Time{machine.Since, r.Started, r.Resumed}, time.Time.Compare).Add(deadline)
		switch {
		case slices.Contains(r.Failures, machine.Machine) || len(r.Failures) >= maxFailures:
		case machine.Failed && machine.Since.After(r.Resumed), !machine.Failed && !now.Before(due):
			r.Failures = append(r.Failures, machine.Machine)
		case !machine.Failed:
			wake = preflight.Earliest(wake, due)
		}
	}
	r.Halted = len(r.Failures) >= maxFailures
	return r, wake
}

// Events returns what a change of a pool's record has to announce.
func Events(pool preflight.Ref, before, after Record) (events []preflight.Event) {
	if before.Template != after.Template {
		before = Record{}
	}
	if before.Halted && !after.Halted {
		events = append(events, preflight.Event{Reason: v1alpha1.RolloutResumedEvent, Message: "The halt was ended by hand"})
	}
	if after.Granted && !before.Granted {
		events = append(events, preflight.Event{Reason: v1alpha1.RolloutStartedEvent, Message: "The pool may replace its Machines"})
	}
	if !after.Ended.IsZero() && before.Ended.IsZero() {
		events = append(events, preflight.Event{Reason: v1alpha1.RolloutEndedEvent, Message: "Every Machine is up to date and available"})
	}
	if after.Halted && !before.Halted {
		events = append(events, preflight.Event{Reason: v1alpha1.RolloutHaltedEvent, Warning: true, Message: haltMessage(pool, after)})
	}
	return events
}

func haltMessage(pool preflight.Ref, r Record) string {
	return fmt.Sprintf("The rollout is halted, because Machine %s failed. Revert or change the template, or try again: %s",
		preflight.List(r.Failures, ", "), ResumeCommand(pool))
}
