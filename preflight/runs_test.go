package preflight

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// storedRuns is what users' objects hold. Every later release must read it whole.
const storedRuns = `[{"point":"PreDrain","hook":"a","from":"v1.31.0","to":"v1.32.0","started":"2026-01-02T03:04:05Z","retries":1,"outcome":"TimedOut"},{"point":"PreTerminate","hook":"b"}]`

func TestStoredRunsAreReadWhole(t *testing.T) {
	g, runs := NewWithT(t), ParseRuns(storedRuns)
	g.Expect(runs).To(Equal(Runs{
		{Point: v1alpha1.PreDrain, Hook: "a", From: "v1.31.0", To: "v1.32.0", Started: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Retries: 1, Outcome: TimedOut},
		{Point: v1alpha1.PreTerminate, Hook: "b"},
	}))
	g.Expect(runs.String()).To(Equal(storedRuns))
}

func FuzzRunsAnnotation(f *testing.F) {
	f.Add(storedRuns)
	f.Add(`[null,{"point":"Never"},{"point":"PreDrain"},{"point":"PreDrain"}]`)
	f.Add(`[{"point":"PreDrain","started":"2026-01-02T03:04:05+24:00"}]`)
	f.Fuzz(func(t *testing.T, value string) {
		runs := ParseRuns(value)
		runs.Sort()
		if again := ParseRuns(runs.String()); len(again) != len(runs) || again.String() != runs.String() {
			t.Fatalf("%q is written as %q, which reads as %q", value, runs, again)
		}
	})
}

func TestCausesAreInferred(t *testing.T) {
	g := NewWithT(t)
	for deletion, want := range map[Deletion]v1alpha1.Cause{
		{}:                                v1alpha1.Manual,
		{Outdated: true}:                  v1alpha1.Manual,
		{Surplus: true}:                   v1alpha1.ScaleDown,
		{Remediated: true, Surplus: true}: v1alpha1.Remediation,
		{Outdated: true, Surplus: true}:   v1alpha1.Rollout,
		{Outdated: true, OnDelete: true}:  v1alpha1.Rollout,
		{Outdated: true, Surplus: true, OnDelete: true}:       v1alpha1.ScaleDown,
		{Outdated: true, Surplus: true, RolloutsPaused: true}: v1alpha1.ScaleDown,
	} {
		g.Expect(deletion.Cause()).To(Equal(want), "%+v", deletion)
	}
	g.Expect(CreationCause(false, "Manual/3", 3)).To(Equal(v1alpha1.Manual))
	g.Expect(CreationCause(false, "Remediation/3", 4)).To(Equal(v1alpha1.ScaleUp))
	g.Expect(CreationCause(true, "", 3)).To(Equal(v1alpha1.Rollout))
}
