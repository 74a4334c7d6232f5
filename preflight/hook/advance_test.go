package hook_test

import (
	"cmp"
	"maps"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

const (
	v131 = "v1.31.0"
	v132 = "v1.32.0"
)

// subject is one object with its Jobs, and a clock. It applies results as the reconciler does.
type subject struct {
	hook.Facts
	annotations map[string]string
	jobs        map[string]hook.Job
	full        map[string]bool
	now         time.Time
}

func machine(hooks ...*v1alpha1.MachineHook) *subject {
	s := &subject{annotations: map[string]string{}, jobs: map[string]hook.Job{}, full: map[string]bool{}, now: fixture.Now}
	s.On, s.Hooks = preflight.Ref{Kind: "Machine", Namespace: "ns", Name: "m"}, hooks
	s.Machine = &hook.Machine{Version: v131, PoolVersion: v132, HasNode: true, NodeReady: true, Untainted: true}
	s.pass()
	return s
}

// draining returns a Machine that had its hooks and was deleted, and stands before its drain.
func draining(hooks ...*v1alpha1.MachineHook) *subject {
	s := machine(hooks...)
	s.Machine.Deletion, s.Machine.StoppedAt = &hook.Deletion{Cause: v1alpha1.Manual}, clusterv1.MachineDeletingWaitingForPreDrainHookReason
	return s
}

func (s *subject) allJobs() hook.Jobs {
	jobs := hook.NewJobs(slices.Collect(maps.Values(s.jobs))...)
	jobs.Full = s.full
	return jobs
}

func (s *subject) pass() hook.Result {
	result := hook.Advance(s.Facts, s.annotations, s.allJobs(), s.now)
	stored := &metav1.ObjectMeta{}
	result.State.Write(stored)
	s.annotations = stored.Annotations
	for _, task := range slices.Concat(result.Create, result.Extend) {
		s.jobs[task.Name] = hook.Job{
			Name: task.Name, Hook: task.Hook.Name, HookUID: task.Hook.UID, Step: hook.StepID(s.On, task.Run.Point), Created: s.now, Deadline: task.Deadline,
		}
	}
	return result
}

// finish ends every running Job.
func (s *subject) finish(outcome preflight.Outcome) {
	for name, job := range s.jobs {
		job.Outcome = cmp.Or(job.Outcome, outcome)
		s.jobs[name] = job
	}
}

func (s *subject) waitsFor(point v1alpha1.Point, hook string) bool {
	return s.annotations[point.Annotation(hook)] == v1alpha1.HookOwner
}

func (s *subject) condition() string {
	waits := hook.Waits(s.Facts, hook.Read(s.annotations), s.now, func(string) string { return "" })
	c := hook.Conditions(s.On, waits, true)[0]
	return c.Reason + ": " + c.Message
}

func announces(reason, text string) OmegaMatcher {
	return HaveField("Events", ContainElement(And(HaveField("Reason", reason), HaveField("Message", ContainSubstring(text)))))
}

func starts(hooks ...string) OmegaMatcher {
	return WithTransform(func(r hook.Result) (names []string) {
		for _, task := range r.Create {
			names = append(names, task.Hook.Name)
		}
		return names
	}, Equal(hooks))
}

func TestHowARunEnds(t *testing.T) {
	key := v1alpha1.PreDrain.Annotation("h")
	later := func(s *subject) { s.now = s.now.Add(10 * time.Minute) }
	for name, row := range map[string]struct {
		noJob   bool
		end     func(*subject)
		event   string
		blocked string
	}{
		"its Job succeeds":      {false, func(s *subject) { s.finish(preflight.Succeeded) }, v1alpha1.HookSucceededEvent, ""},
		"its Job fails":         {false, func(s *subject) { s.finish(preflight.Failed) }, v1alpha1.HookFailedReason, "HookFailed: * PreDrain hook h failed in Job h-"},
		"its Job hangs":         {false, later, v1alpha1.HookTimedOutReason, "HookTimedOut: * PreDrain hook h timed out at 2027-01-09T12:10:00Z"},
		"its Job is skipped":    {false, func(s *subject) { delete(s.annotations, key) }, v1alpha1.HookSkippedEvent, ""},
		"a person completes it": {true, func(s *subject) { delete(s.annotations, key) }, v1alpha1.HookSucceededEvent, ""},
		"nobody answers":        {true, later, v1alpha1.HookTimedOutReason, "HookTimedOut"},
		"its hook is deleted":   {false, func(s *subject) { s.Hooks = nil }, v1alpha1.HookSkippedEvent, ""},
		"a teardown":            {false, func(s *subject) { s.Teardown = "so" }, v1alpha1.HookSkippedEvent, ""},
	} {
		for _, policy := range []v1alpha1.FailurePolicy{v1alpha1.Block, v1alpha1.Continue} {
			g, h := NewWithT(t), fixture.NewHook("h", v1alpha1.PreDrain)
			h.Spec.FailurePolicy = policy
			if row.noJob {
				h.Spec.Job = nil
			}
			s := draining(h)
			g.Expect(s.pass()).To(And(announces(v1alpha1.HookStartedEvent, "h"), HaveField("WakeAt", s.now.Add(10*time.Minute))), name)
			g.Expect(s.condition()).To(MatchRegexp(`^Waiting: .* has until 2027-01-09T12:10:00Z`), name)
			row.end(s)
			g.Expect(s.pass()).To(And(announces(row.event, "PreDrain hook h"), HaveField("Ended", HaveLen(1))), name)
			if blocks := row.blocked != "" && policy == v1alpha1.Block; blocks {
				g.Expect(s.condition()).To(HavePrefix(row.blocked), name)
			} else {
				g.Expect(s.annotations).NotTo(HaveKey(key), name)
			}
		}
	}
}

func TestJobsTakeTurnsAndEachClockStartsWithItsJob(t *testing.T) {
	g := NewWithT(t)
	s := draining(fixture.NewHook("a", v1alpha1.PreDrain), fixture.NewHook("b", v1alpha1.PreDrain))
	s.full["a"] = true
	g.Expect(s.pass()).To(starts())
	s.now, s.full["a"] = s.now.Add(time.Hour), false
	g.Expect(s.pass()).To(starts("a"), "an hour in our own queue is no timeout")
	g.Expect(s.condition()).To(ContainSubstring("hook b waits for its turn"))

	s.finish(preflight.Failed)
	g.Expect(s.pass()).To(starts())
	s.annotations[v1alpha1.RetryAnnotationPrefix+"a"] = ""
	g.Expect(s.pass()).To(starts("a"))

	// It is skipped, and its Pod never stops.
	delete(s.annotations, v1alpha1.PreDrain.Annotation("a"))
	for name, job := range s.jobs {
		job.GivenUpAt = s.now.Add(time.Minute)
		s.jobs[name] = job
	}
	result := s.pass()
	g.Expect(result).To(starts())
	s.now = result.WakeAt
	g.Expect(s.pass().Create).To(ConsistOf(And(HaveField("Hook.Name", "b"), HaveField("Deadline", s.now.Add(10*time.Minute)))))
}

func TestALongerTimeoutReachesTheRunningJob(t *testing.T) {
	g, h := NewWithT(t), fixture.NewHook("h", v1alpha1.PreDrain)
	s := draining(h)
	s.pass()
	h.Spec.TimeoutSeconds = 3600
	g.Expect(s.pass().Extend).To(ConsistOf(HaveField("Deadline", s.now.Add(time.Hour))))
	g.Expect(s.pass().Extend).To(BeEmpty())

	s.now = s.now.Add(10 * time.Minute)
	s.finish(preflight.TimedOut)
	g.Expect(s.pass()).To(And(starts("h"), HaveField("Ended", BeEmpty())), "a Job that died at the old deadline is run again")

	s.now = s.now.Add(time.Hour)
	s.pass()
	h.Spec.TimeoutSeconds = 86400
	g.Expect(s.condition()).To(ContainSubstring("timed out before its timeoutSeconds was raised"))
}

func TestAnEditedPointReleasesNoStepThatWaits(t *testing.T) {
	g, h := NewWithT(t), fixture.NewHook("h", v1alpha1.PreDrain)
	waiting, idle := draining(h), machine(h)
	waiting.pass()
	h.Spec.Point = v1alpha1.PreTerminate
	waiting.pass()
	idle.pass()
	g.Expect(waiting.waitsFor(v1alpha1.PreDrain, "h")).To(BeTrue())
	g.Expect([]bool{idle.waitsFor(v1alpha1.PreDrain, "h"), idle.waitsFor(v1alpha1.PreTerminate, "h")}).To(Equal([]bool{false, true}))

	waiting.finish(preflight.Succeeded)
	g.Expect(waiting.pass()).To(announces(v1alpha1.HookSucceededEvent, "PreDrain hook h"))
}

func TestADamagedRecordStartsNoJobEarlyAndHangsNoStep(t *testing.T) {
	for _, record := range []string{
		`garbage`,
		`[null,{},{"point":"PreDrain","hook":"../a b"},{"point":"PreUpgrade","hook":"paused-pool"},{"point":"PostUpgrade","hook":"h"}]`,
		`[{"point":"PreTerminate","hook":"h","started":"2027-01-09T11:59:00Z"}]`,
		`[{"point":"PreTerminate","hook":"h","outcome":"Done"}]`,
		`[{"point":"PreTerminate","hook":"h","outcome":"NotDue"}]`,
		`[{"point":"PreTerminate","hook":"h","outcome":"Skipped"}]`,
		`[{"point":"PreTerminate","hook":"h","outcome":"Succeeded"}]`,
		`[{"point":"PreTerminate","hook":"h","started":"9999-12-31T23:59:59Z","retries":-1}]`,
	} {
		g, s := NewWithT(t), machine(fixture.NewHook("h", v1alpha1.PreTerminate))
		for _, stoppedAt := range []string{"", clusterv1.MachineDeletingDrainingNodeReason} {
			if stoppedAt != "" {
				s.Machine.Deletion, s.Machine.StoppedAt = &hook.Deletion{Cause: v1alpha1.Manual}, stoppedAt
			}
			s.annotations[v1alpha1.HookRunsAnnotation] = record
			g.Expect(s.pass()).To(starts(), record)
		}
		s.Machine.StoppedAt = clusterv1.MachineDeletingWaitingForPreTerminateHookReason
		g.Expect(s.pass()).To(starts("h"), record)
		s.finish(preflight.Succeeded)
		s.pass()
		g.Expect(s.annotations).NotTo(ContainElement(v1alpha1.HookOwner), record)
	}
}

func TestAnotherOwnersJobIsNeverARunsResult(t *testing.T) {
	g, s := NewWithT(t), draining(fixture.NewHook("h", v1alpha1.PreDrain))
	name := s.pass().Create[0].Name
	s.jobs[name] = hook.Job{Name: name, Outcome: preflight.Succeeded}
	g.Expect(s.pass().Create).To(ConsistOf(HaveField("Name", Not(Equal(name)))))
	g.Expect(s.waitsFor(v1alpha1.PreDrain, "h")).To(BeTrue())
	g.Expect(s.allJobs().Surplus(nil, false)).To(ConsistOf(HaveField("Name", Not(Equal(name)))), "nor is it ours to delete")
}

func TestAMissingOwnerChangesNothing(t *testing.T) {
	s := machine(fixture.NewHook("h", v1alpha1.PreDrain))
	before := maps.Clone(s.annotations)
	s.Hooks, s.OwnerMissing = nil, true
	s.pass()
	NewWithT(t).Expect(s.annotations).To(Equal(before))
}

func TestAPausedPoolsDrainWaitsBeforeItsOtherHooks(t *testing.T) {
	for name, release := range map[string]func(*hook.Machine){
		"resumed":          func(m *hook.Machine) { m.PoolPaused = false },
		"a scale-down":     func(m *hook.Machine) { m.Deletion.PassesPause = true },
		"its Node is down": func(m *hook.Machine) { m.NodeReady = false },
	} {
		g, s := NewWithT(t), machine(fixture.NewHook("h", v1alpha1.PreDrain))
		s.Machine.PoolPaused = true
		s.pass()
		s.Machine.Deletion, s.Machine.StoppedAt = &hook.Deletion{Cause: v1alpha1.Manual}, clusterv1.MachineDeletingWaitingForPreDrainHookReason
		g.Expect(s.pass()).To(And(starts(), announces(v1alpha1.DrainWaitingEvent, "paused-pool-")), name)
		g.Expect(s.pass().Events).To(BeEmpty(), name)
		g.Expect(s.condition()).To(HavePrefix("Waiting: * The drain waits"), name)
		release(s.Machine)
		g.Expect(s.pass()).To(starts("h"), name)
	}
}

func TestAHookRunsIfAnyPossibleCauseIsItsOwn(t *testing.T) {
	g, h := NewWithT(t), fixture.NewHook("h", v1alpha1.PreDrain)
	h.Spec.Causes = []v1alpha1.Cause{v1alpha1.Rollout, v1alpha1.ScaleDown}
	certain, uncertain := draining(h), draining(h)
	certain.Machine.Deletion.Possible = []v1alpha1.Cause{v1alpha1.Manual}
	uncertain.Machine.Deletion.Possible = []v1alpha1.Cause{v1alpha1.Manual, v1alpha1.ScaleDown}
	g.Expect(certain.pass()).To(And(starts(), HaveField("Events", BeEmpty())))
	g.Expect(certain.waitsFor(v1alpha1.PreDrain, "h")).To(BeFalse())
	g.Expect(uncertain.pass().Create).To(ConsistOf(HaveField("Cause", v1alpha1.ScaleDown)))

	uncertain.Machine.Deletion.Possible = nil
	uncertain.pass()
	g.Expect(uncertain.waitsFor(v1alpha1.PreDrain, "h")).To(BeTrue(), "the stored cause does not pick the hooks again")
}

func pool(hooks ...*v1alpha1.MachineHook) *subject {
	s := machine()
	s.On.Kind, s.Hooks, s.Machine, s.Pool = "MachineDeployment", hooks, nil, &hook.Pool{To: v131, RolledOut: true}
	s.pass()
	return s
}

func TestAPoolsHooksFrameItsUpgrade(t *testing.T) {
	g, s := NewWithT(t), pool(fixture.NewHook("after", v1alpha1.PostUpgrade), fixture.NewHook("before", v1alpha1.PreUpgrade))
	g.Expect(s.condition()).To(Equal("Succeeded: "))
	*s.Pool = hook.Pool{From: v131, To: v132, BeforeUpgrade: true}
	g.Expect(s.pass()).To(starts())
	s.Pool.Ready = true
	g.Expect(s.pass()).To(starts("before"))

	*s.Pool = hook.Pool{To: v131, RolledOut: true}
	g.Expect(s.pass()).To(And(starts(), announces(v1alpha1.HookSkippedEvent, "changed or reverted")))
	g.Expect(s.annotations).NotTo(ContainElement(v1alpha1.HookOwner))

	// The whole upgrade happens while the manager is away.
	*s.Pool = hook.Pool{To: v132, RolledOut: true}
	g.Expect(s.pass().Create).To(ConsistOf(And(HaveField("Hook.Name", "after"), HaveField("Run.From", v131), HaveField("Cause", v1alpha1.Rollout))))
}

func TestAPoolStaysSelectedFromItsPauseToTheEndOfItsRollout(t *testing.T) {
	g, s := NewWithT(t), pool()
	for _, state := range []hook.Pool{{Paused: true, RolledOut: true}, {Behind: true, RolledOut: true}, {}, {RolledOut: true}} {
		*s.Pool = state
		s.Pool.HasPausedHooks = true
		s.pass()
		_, marked := s.annotations[v1alpha1.WasPausedAnnotation]
		g.Expect(marked).To(Equal(state.Paused || state.Behind || !state.RolledOut), "%+v", state)
	}
}
