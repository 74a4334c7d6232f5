package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// Events returns what a change of a member's record has to announce.
func Events(m *Member, after Record) (events []preflight.Event) {
	before := m.Record
	if before.Template != after.Template && !before.Started.Equal(after.Started) {
		before = Record{}
	}
	note := func(due bool, reason string, warning bool, format string, args ...any) {
		if due {
			events = append(events, preflight.Event{Reason: reason, Warning: warning, Message: fmt.Sprintf(format, args...)})
		}
	}
	change := DescribeChange(after.Ran, after.To)
	note(before.Halted && !after.Halted, v1alpha1.RolloutResumedEvent, false, "The halt was ended by %s", cmp.Or(m.ResumedBy, "hand"))
	if after.Override != before.Override && after.Override != "" {
		note(true, v1alpha1.RolloutStartedEvent, true, "The %s rolls out of turn, under %s: %s", m.noun(), m.Override, change)
	} else {
		note(after.Granted && !before.Granted, v1alpha1.RolloutStartedEvent, false, "The %s may replace its Machines: %s", m.noun(), change)
	}
	note(after.OutOfTurn && !before.OutOfTurn, v1alpha1.OutOfTurnEvent, true, "The %s has begun to roll before its turn: %s", m.noun(), change)
	note(!after.Ended.IsZero() && before.Ended.IsZero() && !before.Started.IsZero(), v1alpha1.RolloutEndedEvent, false, "Every Machine is up to date and available: %s", change)
	if after.Halted && !before.Halted && after.Halt != nil {
		note(true, v1alpha1.RolloutHaltedEvent, true, "%s", after.Halt.Message)
	}
	return events
}

// DescribeChange names what differs between two templates.
func DescribeChange(from, to v1alpha1.MachineOrigin) string {
	var parts []string
	for _, field := range [][3]string{{"", from.Version, to.Version}, {"infrastructure ", from.Infrastructure, to.Infrastructure}, {"bootstrap ", from.Bootstrap, to.Bootstrap}} {
		if field[1] != field[2] {
			parts = append(parts, field[0]+cmp.Or(field[1], "unknown")+" to "+cmp.Or(field[2], "none"))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "another change at "+cmp.Or(to.Version, "the same version"))
}

func (m *Member) noun() string {
	if m.IsControlPlane() {
		return "control plane"
	}
	return "pool"
}

// describe names a member in a message that others show too.
func (m *Member) describe() string {
	if m.IsControlPlane() {
		return "the control plane of Cluster " + m.Namespace + "/" + m.Name
	}
	return m.Kind + " " + m.Namespace + "/" + m.Name
}

// Entries returns what a change of a member's record has to add to its cluster's history, and how many runs of their policy are kept.
func (p Plan) Entries(m *Member, after Record, now time.Time) (entries []v1alpha1.HistoryEntry, keep int32) {
	base := v1alpha1.HistoryEntry{Member: m.String()}
	if m.IsControlPlane() {
		base.Member = m.noun()
	}
	for _, place := range m.Stages {
		if key := client.ObjectKeyFromObject(place.Policy); p.Runs[key] != nil && HistoryLimit(place.Policy) > keep {
			base.Policy, base.Run, keep = key.String(), p.Runs[key].Number, HistoryLimit(place.Policy)
		}
	}
	if m.ResumeAsked {
		entry := base
		entry.Time, entry.Action, entry.By = micro(now), string(v1alpha1.ResumeAction), preflight.Truncate(m.ResumedBy, 1024)
		entries = append(entries, entry)
	}
	// One that is written again with each step makes up for a write that has failed.
	entry, before := after.entry(base), m.Record.entry(base)
	if after.Started.IsZero() || entry == before && after.Passed == m.Record.Passed && after.Override == m.Record.Override {
		return entries, keep
	}
	if o := m.Override; o != nil && o.Name == after.Override {
		entry.By, entry.Note = o.By, cmp.Or(entry.Note, "under PreflightOverride "+o.Name)
	}
	return append(entries, entry), keep
}

func (c *Change) entry(e v1alpha1.HistoryEntry) v1alpha1.HistoryEntry {
	e.Time, e.Action, e.From, e.To, e.Result = micro(c.Started), v1alpha1.RollAction, c.Ran, c.To, v1alpha1.RollingReason
	if c.Revert {
		e.Action = v1alpha1.RevertAction
	}
	if !c.Ended.IsZero() {
		e.Ended, e.Result = micro(c.Ended), v1alpha1.RolledResult
	}
	if c.OutOfTurn {
		e.Note = "out of turn"
	}
	if c.Halted {
		e.Result, e.Note = v1alpha1.HaltedReason, preflight.Truncate(describeFailures(c.Failures), 1024)
	}
	return e
}

// OverrideEntry returns the entry of an override's start, or with a user that of its early end.
func OverrideEntry(o preflight.Override, endedBy string, now time.Time) v1alpha1.HistoryEntry {
	e := v1alpha1.HistoryEntry{Time: micro(o.Since), Ended: micro(o.Until), Action: v1alpha1.OverrideAction, Member: o.Pool, By: o.By}
	e.Note = preflight.Truncate(fmt.Sprintf("%s lifts %v: %s", o.Name, o.Checks, o.Reason), 1024)
	if endedBy != "" {
		e.Time, e.Ended, e.Action, e.By, e.Note = micro(now), metav1.MicroTime{}, v1alpha1.EndOverrideAction, endedBy, o.Name
	}
	return e
}

// AddToHistory adds an entry, or brings it up to date, and drops those of runs that are no longer kept.
func AddToHistory(h *v1alpha1.RolloutHistory, e v1alpha1.HistoryEntry, keep int32) {
	rolls := e.Result != ""
	h.Entries = slices.DeleteFunc(h.Entries, func(old v1alpha1.HistoryEntry) bool {
		same := old.Time.Equal(&e.Time) && old.Member == e.Member && old.Action == e.Action && (rolls || old.Note == e.Note)
		if same && old.Policy != "" {
			e.Policy, e.Run = old.Policy, old.Run
		}
		if same {
			e.By, e.Note = cmp.Or(e.By, old.By), cmp.Or(e.Note, old.Note)
		}
		return same || e.Policy != "" && old.Policy == e.Policy && old.Run <= e.Run-keep
	})
	for i := range h.Entries {
		if old := &h.Entries[i]; rolls && old.Member == e.Member && old.Result == v1alpha1.RollingReason {
			old.Result = v1alpha1.SupersededResult
		}
	}
	h.Entries = append(h.Entries, e)
	slices.SortStableFunc(h.Entries, func(a, b v1alpha1.HistoryEntry) int { return a.Time.Compare(b.Time.Time) })
	h.Entries = h.Entries[max(0, len(h.Entries)-v1alpha1.MaxHistoryEntries):]
}
