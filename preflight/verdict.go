package preflight

import (
	"fmt"
	"slices"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// Status is the outcome of one check.
type Status string

// The outcomes. Unknown holds like a failure that ends by itself.
const (
	Pass    Status = "Pass"
	Fail    Status = "Fail"
	Unknown Status = "Unknown"
	Skipped Status = "Skipped"
)

// Result is the outcome of one check, with its explanation.
type Result struct {
	Check  v1alpha1.Check `json:"check"`
	Status Status         `json:"status"`
	// Lasting says that a failure ends only when someone acts.
	Lasting bool `json:"lasting,omitempty"`
	// WarnedBy names the policy under which a failure is only reported.
	WarnedBy string `json:"warnedBy,omitempty"`
	// Message says what was found, and what would clear it.
	Message string `json:"message"`
	// Commands would clear a lasting failure.
	Commands []string `json:"commands,omitempty"`
}

// Failed reports whether the check failed or could not tell.
func (r Result) Failed() bool { return r.Status == Fail || r.Status == Unknown }

// Holds reports whether the result keeps Machines from being created.
func (r Result) Holds() bool { return r.Failed() && r.WarnedBy == "" }

func (r Result) String() string {
	if r.WarnedBy != "" {
		return fmt.Sprintf("%s (only a warning, by PreflightPolicy %s): %s", r.Check, r.WarnedBy, r.Message)
	}
	return fmt.Sprintf("%s: %s", r.Check, r.Message)
}

// Verdict is the result of every check, in their fixed order.
type Verdict struct {
	Results []Result `json:"results"`
	// Notes are mistakes that decide nothing, such as a misspelt name in the skip annotation.
	Notes []string `json:"notes,omitempty"`
}

// Held reports whether Machines must not be created.
func (v Verdict) Held() bool { return slices.ContainsFunc(v.Results, Result.Holds) }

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

// Findings lists everything that a person should know: failures, warnings and notes.
func (v Verdict) Findings() []string {
	var findings []string
	for _, r := range v.Results {
		if r.Failed() {
			findings = append(findings, r.String())
		}
	}
	return append(findings, v.Notes...)
}

// Reasons explains the hold in one line.
func (v Verdict) Reasons() string {
	var reasons []string
	for _, r := range v.Results {
		if r.Holds() {
			reasons = append(reasons, r.String())
		}
	}
	return List(reasons, ". ")
}

func result(status Status, format string, args ...any) Result {
	return Result{Status: status, Message: fmt.Sprintf(format, args...)}
}
