package hook_test

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// disturb makes one random change to a subject, such as the world or a person might.
func disturb(random *rand.Rand, s *subject) {
	h := pick(random, s.Hooks...)
	switch random.IntN(11) {
	case 0:
		s.now = s.now.Add(pick(random, time.Second, 4*time.Minute, 11*time.Minute))
	case 1:
		s.finish(pick(random, preflight.Succeeded, preflight.Failed))
	case 2:
		clear(s.jobs)
	case 3:
		s.annotations[v1alpha1.RetryAnnotationPrefix+h.Name] = ""
	case 4:
		s.full[h.Name] = random.IntN(3) == 0
	case 5:
		h.Spec.TimeoutSeconds = pick[int32](random, 60, 600, 3600)
	case 6:
		h.Spec.Point = pick(random, h.Spec.Point, h.Spec.Point, pick(random, v1alpha1.Points()...))
	case 7:
		damaged := &preflight.Run{
			Point: pick(random, v1alpha1.Points()...), Hook: h.Name, Retries: random.IntN(3) - 1, To: v132,
			Started: pick(random, time.Time{}, s.now.Add(-time.Second), s.now.Add(time.Hour)), Outcome: pick(random, "", "Done", preflight.NotDue, preflight.Failed),
		}
		s.annotations[v1alpha1.HookRunsAnnotation] = preflight.Runs{damaged}.String()
	default:
		moveOn(random, s)
	}
}

func moveOn(random *rand.Rand, s *subject) {
	switch m := s.Machine; {
	case m == nil:
		s.Pool.From, s.Pool.To, s.Pool.BeforeUpgrade = v131, v132, true
		s.Pool.Ready, s.Pool.RolledOut = random.IntN(2) == 0, random.IntN(2) == 0
	case m.Deletion == nil && random.IntN(3) > 0:
		m.HasNode, m.Untainted, m.NodeReady = true, !hook.Read(s.annotations).HasRun() == (random.IntN(2) == 0), random.IntN(4) > 0
	case m.Deletion == nil:
		m.Deletion = &hook.Deletion{Cause: v1alpha1.Manual}
	case slices.ContainsFunc(s.Hooks, func(h *v1alpha1.MachineHook) bool { return s.waitsFor(v1alpha1.PreDrain, h.Name) }):
		m.StoppedAt = clusterv1.MachineDeletingWaitingForPreDrainHookReason
	default:
		m.StoppedAt = pick(random, clusterv1.MachineDeletingDrainingNodeReason, clusterv1.MachineDeletingWaitingForPreTerminateHookReason)
	}
}

func randomSubject(random *rand.Rand) *subject {
	var hooks []*v1alpha1.MachineHook
	for _, name := range []string{"a", "b", "c"} {
		h := fixture.NewHook(name, pick(random, v1alpha1.Points()...))
		h.Spec.FailurePolicy = pick(random, v1alpha1.Block, v1alpha1.Continue)
		h.Spec.Job = pick(random, h.Spec.Job, h.Spec.Job, nil)
		hooks = append(hooks, h)
	}
	if random.IntN(3) == 0 {
		return pool(hooks...)
	}
	s := machine(hooks...)
	s.Machine.HasNode, s.Machine.Untainted = false, false
	for _, h := range hooks {
		if h.Spec.Point.OnNewMachine() {
			s.annotations[h.Spec.Point.Annotation(h.Name)] = v1alpha1.HookOwner
		}
	}
	return s
}

// standsAt says anew, and more simply, when a Job may be created.
func standsAt(s *subject, point v1alpha1.Point) bool {
	m := cmp.Or(s.Machine, &hook.Machine{})
	p := cmp.Or(s.Pool, &hook.Pool{})
	return map[v1alpha1.Point]bool{
		v1alpha1.PreUpgrade: p.Ready, v1alpha1.PostUpgrade: p.RolledOut,
		v1alpha1.PreSchedule: m.HasNode && m.Deletion == nil, v1alpha1.PostSchedule: m.Untainted && m.Deletion == nil,
		v1alpha1.PreDrain:     m.StoppedAt == clusterv1.MachineDeletingWaitingForPreDrainHookReason,
		v1alpha1.PreTerminate: m.StoppedAt == clusterv1.MachineDeletingWaitingForPreTerminateHookReason,
	}[point]
}

func TestPropertiesOfTheStateMachine(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(9, 10))
	var created, released int
	for round := range 500 {
		s := randomSubject(random)
		for range 30 {
			disturb(random, s)
			before, given := hook.Waits(s.Facts, hook.Read(s.annotations), s.now, func(string) string { return "" }), s.annotations
			untouched := maps.Clone(given)
			result := s.pass()
			if !maps.Equal(given, untouched) {
				t.Fatalf("round %d: Advance changed its argument", round)
			}

			for _, task := range result.Create {
				created++
				g.Expect(standsAt(s, task.Run.Point)).To(BeTrue(), "round %d: a Job starts only at its point", round)
				g.Expect(s.full[task.Hook.Name]).To(BeFalse(), "round %d: a Job starts only within maxConcurrent", round)
			}
			for _, w := range before {
				if s.waitsFor(w.Run.Point, w.Run.Hook) {
					continue
				}
				released++
				run := result.State.Runs.Find(w.Run.Point, w.Run.Hook)
				said := slices.ContainsFunc(result.Events, func(e preflight.Event) bool { return e.Hook == w.Run.Hook })
				g.Expect(run != nil && run.Outcome != "" || said).To(BeTrue(), "round %d: no step is released without an outcome: %+v", round, w)
			}

			stored := maps.Clone(s.annotations)
			if again := s.pass(); !maps.Equal(stored, s.annotations) || len(again.Events)+len(again.Create)+len(again.Extend) > 0 {
				t.Fatalf("round %d: a second pass went from %v to %v, with %+v", round, stored, s.annotations, again)
			}
		}

		// Whatever came before, with room for Jobs and time passing, each step that is reached gets an outcome.
		clear(s.full)
		for range 8 {
			s.now = s.now.Add(2 * time.Hour)
			s.finish(preflight.Succeeded)
			s.pass()
		}
		waits := hook.Waits(s.Facts, hook.Read(s.annotations), s.now, func(string) string { return "" })
		for _, w := range waits {
			blocked := slices.ContainsFunc(waits, func(o hook.Wait) bool { return o.Run.Point == w.Run.Point && o.Run.Failed() })
			unready := w.Run.Point == v1alpha1.PostSchedule && !s.Machine.NodeReady
			g.Expect(blocked || unready || !standsAt(s, w.Run.Point)).To(BeTrue(), "round %d: %+v hangs", round, w)
		}
	}
	g.Expect([]int{created, released}).To(HaveEach(BeNumerically(">", 200)), "the walks should reach both")
}
