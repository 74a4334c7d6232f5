package preflight

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// Status is the outcome of one check.
type Status string

// The outcomes. Unknown blocks like a temporary failure.
const (
	Pass    Status = "Pass"
	Fail    Status = "Fail"
	Unknown Status = "Unknown"
	Skipped Status = "Skipped"
)

// Action is something that Cluster API does to a pool, and that a result may block.
type Action string

// The actions.
const (
	// Create is making a new Machine.
	Create Action = "Create"
	// Remediate is deleting an unhealthy Machine in order to replace it.
	Remediate Action = "Remediate"
	// Replace is removing a healthy Machine, or updating it in place, for a rollout.
	Replace Action = "Replace"
)

// Reason is the cause of a failure, as a code for programs. Each check declares its own.
type Reason string

// UnreadableReason means that something which the check needs is missing or malformed.
const UnreadableReason Reason = "Unreadable"

// Result is the outcome of one check, with its explanation.
type Result struct {
	Check  v1alpha1.Check `json:"check"`
	Status Status         `json:"status"`
	// Reason is set for a failure.
	Reason Reason `json:"reason,omitempty"`
	// Blocks lists what may not happen because of the failure. It is empty for a mere warning.
	Blocks []Action `json:"blocks,omitempty"`
	// Lasting says that a failure ends only when someone acts. Any other is temporary.
	Lasting bool `json:"lasting,omitempty"`
	// Until is when the result could change with nothing but the time. It is zero if it cannot.
	Until time.Time `json:"until,omitzero"`
	// WarnedBy names the policy under which a failure is only reported.
	WarnedBy string `json:"warnedBy,omitempty"`
	// OverriddenBy is the override under which a failure blocks nothing.
	OverriddenBy *Override `json:"overriddenBy,omitempty"`
	// Message says what was found, and what would clear it.
	Message string `json:"message"`
	// Commands would clear a lasting failure.
	Commands []string `json:"commands,omitempty"`
}

// Failed reports whether the check failed or could not tell.
func (r Result) Failed() bool { return r.Status == Fail || r.Status == Unknown }

// Holds reports whether the result keeps Machines from being created.
func (r Result) Holds() bool { return r.blocks(Create) }

// Delays reports whether the result only keeps a rollout waiting, and lets the pool grow and heal.
func (r Result) Delays() bool { return r.blocks(Replace) && !r.blocks(Create) }

func (r Result) blocks(action Action) bool { return slices.Contains(r.Blocks, action) }

func (r Result) String() string {
	if r.OverriddenBy != nil {
		return fmt.Sprintf("%s (lifted by %s): %s", r.Check, r.OverriddenBy, r.Message)
	}
	if r.WarnedBy != "" {
		return fmt.Sprintf("%s (only a warning, by PreflightPolicy %s): %s", r.Check, r.WarnedBy, r.Message)
	}
	return fmt.Sprintf("%s: %s", r.Check, r.Message)
}

// Verdict is the result of every check, in their fixed order.
type Verdict struct {
	Results []Result `json:"results"`
	// Notes are worth knowing and decide nothing, such as a misspelt name in the skip annotation.
	Notes []string `json:"notes,omitempty"`
}

// Blocks reports whether the action may not happen now.
func (v Verdict) Blocks(action Action) bool {
	return slices.ContainsFunc(v.Results, func(r Result) bool { return r.blocks(action) })
}

// Blocking returns the results that block the action.
func (v Verdict) Blocking(action Action) []Result {
	return slices.DeleteFunc(slices.Clone(v.Results), func(r Result) bool { return !r.blocks(action) })
}

// Why explains in one line what blocks the action.
func (v Verdict) Why(action Action) string {
	var reasons []string
	for _, r := range v.Blocking(action) {
		reasons = append(reasons, r.String())
	}
	return List(reasons, ". ")
}

// Until returns the first time at which a result could change by itself, or zero if none can.
func (v Verdict) Until() (first time.Time) {
	for _, r := range v.Results {
		first = Earliest(first, r.Until)
	}
	return first
}

// Held reports whether Machines must not be created. It is short for Blocks(Create).
func (v Verdict) Held() bool { return v.Blocks(Create) }

// Delayed reports whether a rollout waits for its turn, whatever else may hold it.
func (v Verdict) Delayed() bool { return slices.ContainsFunc(v.Results, Result.Delays) }

// Overridden reports whether an override lifts any failure.
func (v Verdict) Overridden() bool {
	return slices.ContainsFunc(v.Results, func(r Result) bool { return r.OverriddenBy != nil })
}

// Lasting reports whether the hold ends only when someone acts.
func (v Verdict) Lasting() bool {
	return slices.ContainsFunc(v.Results, func(r Result) bool { return r.Holds() && r.Lasting })
}

// Result returns the result of one check.
func (v Verdict) Result(check v1alpha1.Check) Result {
	for _, r := range v.Results {
		if r.Check == check {
			return r
		}
	}
	return Result{Check: check, Status: Skipped}
}

// Findings lists everything that a person should know of the checks: failures, warnings and notes.
func (v Verdict) Findings() []string {
	var findings []string
	for _, r := range v.Results {
		if r.Failed() && !r.Delays() {
			findings = append(findings, r.String())
		}
	}
	return append(findings, v.Notes...)
}

func passed(format string, args ...any) Result {
	return Result{Status: Pass, Message: fmt.Sprintf(format, args...)}
}

func skipped(format string, args ...any) Result {
	return Result{Status: Skipped, Message: fmt.Sprintf(format, args...)}
}

// temporary returns a failure that blocks every action, and ends by itself.
func temporary(reason Reason, format string, args ...any) Result {
	return Result{Status: Fail, Reason: reason, Blocks: []Action{Create, Remediate, Replace}, Message: fmt.Sprintf(format, args...)}
}

// lasting returns a failure that blocks every action until someone acts.
func lasting(reason Reason, format string, args ...any) Result {
	r := temporary(reason, format, args...)
	r.Lasting = true
	return r
}

// inapplicable is a reason why a check has nothing to judge.
type inapplicable string

func (i inapplicable) Error() string { return string(i) }

// undecided is the result of a check that lacks its input: skipped if there is none to have, and
// unknown if there should be.
func undecided(err error) Result {
	if _, ok := errors.AsType[inapplicable](err); ok || errors.Is(err, ErrNoControlPlane) || errors.Is(err, ErrNoVersion) {
		return skipped("%v", err)
	}
	r := temporary(UnreadableReason, "%v; this clears when that is put right", err)
	r.Status = Unknown
	return r
}
