package preflight

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// Outcome is how a hook's run ended.
type Outcome string

// The outcomes.
const (
	Succeeded Outcome = "Succeeded"
	Failed    Outcome = "Failed"
	TimedOut  Outcome = "TimedOut"
	// Removed means that a hook was called off: by removing its annotation, or by deleting its new Machine.
	Removed Outcome = "Skipped"
	// NotDue is a run that only remembers the pool's version, to notice the next upgrade.
	NotDue Outcome = "NotDue"
)

// Run is the progress of one hook on one object. Runs are stored on users' objects, so fields may
// be added, but none renamed or removed.
type Run struct {
	Point v1alpha1.Point `json:"point"`
	Hook  string         `json:"hook"`
	// From and To are the versions on either side of the step.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Change and FromChange are the pool's templates on either side, for a hook that is for any change.
	Change     string `json:"change,omitempty"`
	FromChange string `json:"fromChange,omitempty"`
	// Started is when the hook's turn came, and is what its deadline counts from.
	Started time.Time `json:"started,omitzero"`
	// Retries counts the times that someone has asked for the hook to run again.
	Retries int     `json:"retries,omitempty"`
	Outcome Outcome `json:"outcome,omitempty"`
	// Finding is what its last Job had to say.
	Finding string `json:"finding,omitempty"`
	// Next is when a hook that repeats runs again, and Passed when the last of its Jobs that passed began.
	Next   time.Time `json:"next,omitzero"`
	Passed time.Time `json:"passed,omitzero"`
	// Since is when the rollout began that an inspection looks back on, and Baseline what was not available then.
	Since    time.Time `json:"since,omitzero"`
	Baseline string    `json:"baseline,omitempty"`
	// ApprovedBy is who completed the hook in advance, if anyone did.
	ApprovedBy string `json:"approvedBy,omitempty"`
	// On is the UID of the pool when its hook was last seen, and Lost when that was first found missing. Another UID shows that
	// the pool has come by a move or a restore.
	On   string    `json:"on,omitempty"`
	Lost time.Time `json:"lost,omitzero"`
}

// Annotation returns the key of the annotation on which the step waits.
func (r Run) Annotation() string { return r.Point.Annotation(r.Hook) }

// For reports whether the run is about a rollout to a version and a template.
func (r Run) For(version, change string) bool {
	return r.To == version && (r.Change == "" || r.Change == change)
}

// Failed reports whether the run failed or timed out.
func (r Run) Failed() bool { return r.Outcome == Failed || r.Outcome == TimedOut }

// Runs is the value of the hook-runs annotation.
type Runs []*Run

// ParseRuns reads the hook-runs annotation. What is damaged reads as missing, so that a hook may run
// once more, but none is lost.
func ParseRuns(value string) Runs {
	var stored, runs Runs
	if value == "" || json.Unmarshal([]byte(value), &stored) != nil {
		return nil
	}
	for _, r := range stored {
		if r == nil || !slices.Contains(v1alpha1.Points(), r.Point) || runs.Find(r.Point, r.Hook) != nil {
			continue
		}
		// Go reads some times that it cannot write.
		if _, err := json.Marshal(r); err == nil {
			runs = append(runs, r)
		}
	}
	return runs
}

// Find returns a hook's run, or nil.
func (rs Runs) Find(point v1alpha1.Point, hook string) *Run {
	for _, r := range rs {
		if r.Point == point && r.Hook == hook {
			return r
		}
	}
	return nil
}

// Sort puts the runs in the order in which they take their turns.
func (rs Runs) Sort() {
	points := v1alpha1.Points()
	slices.SortFunc(rs, func(a, b *Run) int {
		return cmp.Or(slices.Index(points, a.Point)-slices.Index(points, b.Point), cmp.Compare(a.Hook, b.Hook))
	})
}

// String returns the annotation's value, which is empty for no runs.
func (rs Runs) String() string {
	if len(rs) == 0 {
		return ""
	}
	value, _ := json.Marshal(rs) // Only a time could fail, and ParseRuns keeps those out.
	return string(value)
}
