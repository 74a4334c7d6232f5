package rollout

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// haltLimits returns the strictest limits of a member's policies. One that no policy selects never halts.
func haltLimits(m *Member) (maxFailures int, deadline time.Duration) {
	maxFailures, deadline = math.MaxInt, seconds(math.MaxInt32)
	for _, place := range m.Stages {
		halt := place.Policy.Spec.Halt
		maxFailures = min(maxFailures, int(cmp.Or(halt.MaxFailures, defaultMaxFailures)))
		deadline = min(deadline, seconds(cmp.Or(halt.ProgressDeadlineSeconds, defaultDeadlineSeconds)))
	}
	return maxFailures, deadline
}

// countFailures records what has failed, and whether that halts the member. It returns the next deadline of a Machine.
func (c *Change) countFailures(m *Member, now time.Time) (wake time.Time) {
	if len(m.Stages) == 0 {
		return wake
	}
	maxFailures, deadline := haltLimits(m)
	failed, stuck, hookFailed := sets.New[string](), sets.New[string](), false
	for _, u := range m.Unhealthy {
		due := latest(u.Since, c.Started, c.Resumed).Add(deadline)
		isHook := strings.HasPrefix(u.Name, hookPrefix)
		switch {
		case slices.Contains(c.Failures, u.Name):
		// A Machine that was kept for diagnosis gets a whole deadline in which to be replaced, and a hook waits to be retried.
		case u.Since.IsZero() || isHook && !u.Since.After(c.Resumed):
			continue
		case u.Failed && u.Since.After(c.Resumed) || !now.Before(due):
			if len(c.Failures) < maxFailures {
				c.Failures = append(slices.Clip(c.Failures), u.Name)
			}
		default:
			wake = preflight.Earliest(wake, due)
			continue
		}
		if hookFailed = hookFailed || isHook; !isHook {
			failed.Insert(u.Name)
		}
		if !u.Replaced {
			stuck.Insert(u.Name)
		}
	}
	blocked := len(stuck) > 0 && c.Ended.IsZero() && (!m.Outdated || len(stuck) >= m.AtOnce)
	c.Halted = len(c.Failures) >= maxFailures || hookFailed || blocked || len(failed) > 0 && len(failed) >= m.Machines
	return wake
}

// stuck reports whether a Machine that has failed is still there, and unavailable.
func (c *Change) stuck(m *Member) bool {
	return slices.ContainsFunc(m.Unhealthy, func(u Unhealthy) bool { return !u.Replaced && slices.Contains(c.Failures, u.Name) })
}

// deadlineFailure is among the failures of a control plane that has not finished in time.
const deadlineFailure = "(deadline)"

// describeFailures returns words such as "Machine a and hook b failed".
func describeFailures(failures []string) string {
	if slices.Contains(failures, deadlineFailure) {
		return "it got no further within progressDeadlineSeconds"
	}
	named := slices.Clone(failures)
	for i, name := range named {
		if !strings.HasPrefix(name, hookPrefix) {
			named[i] = "Machine " + name
		}
	}
	return preflight.List(named, ", ") + " failed"
}

// SlowAt returns when the member's slowest step will have taken too long, or zero.
func (m *Member) SlowAt() time.Time {
	if _, deadline := haltLimits(m); !m.Slow.Since.IsZero() && len(m.Stages) > 0 {
		return m.Slow.Since.Add(deadline)
	}
	return time.Time{}
}
