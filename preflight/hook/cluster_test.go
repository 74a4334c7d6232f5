package hook_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

func TestANewMachineGetsTheHooksForItsCause(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v132)
	p := w.Pool("w", v131, 1)
	w.Hook("drain", v1alpha1.PreDrain)
	w.Hook("smoke", v1alpha1.PreSchedule).Spec.Causes = []v1alpha1.Cause{v1alpha1.Rollout}
	create := func(set int, takesTaints bool) *clusterv1.Machine {
		m := fixture.NewMachine(p.Sets[set], "new")
		g.Expect(hook.JudgeNewMachine(m, p.ReadSet(set)).Refusal).To(ContainSubstring("were not added"))
		g.Expect(hook.CanAddLate(m, p.ReadSet(set))).To(BeTrue())
		hook.AddToNewMachine(m, p.ReadSet(set), takesTaints)
		g.Expect(hook.JudgeNewMachine(m, p.ReadSet(set))).To(BeZero())
		g.Expect(hook.CanAddLate(m, p.ReadSet(set))).To(BeFalse())
		return m
	}
	open := HaveField("Spec", And(HaveField("Taints", BeEmpty()), HaveField("ReadinessGates", BeEmpty())))
	g.Expect(create(0, true)).To(And(open, HaveField("Annotations", HaveKeyWithValue(v1alpha1.CreateCauseAnnotation, "ScaleUp"))))
	g.Expect(hook.CanAddLate(p.Machines[0], p.ReadSet(0))).To(BeFalse(), "it has a host")

	p.Roll(v132, 1)
	g.Expect(create(1, false)).To(open)
	m := create(1, true)
	g.Expect(m.Spec.Taints).To(Equal(hook.Taints[:]))
	g.Expect(observe.Runs(m).Find(v1alpha1.PreSchedule, "smoke")).To(And(HaveField("From", v131), HaveField("To", v132)))

	reset := m.DeepCopy()
	reset.Spec.Taints = nil
	g.Expect(hook.DropsTaint(m, reset)).To(BeTrue())
	hook.KeepTaints(m, reset)
	g.Expect(reset).To(Equal(m))

	delete(m.Annotations, v1alpha1.PreSchedule.Annotation("smoke"))
	hook.Read(m.Annotations).Write(m)
	g.Expect(m).To(open, "both taints go together")
}

func TestWhatTheFirstReleaseStoredIsCarriedOn(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v131)
	p, h := w.Pool("w", v131, 1), w.Hook("smoke", v1alpha1.PreSchedule)
	m := p.Machines[0]
	m.Spec.Taints, m.Spec.ReadinessGates = []clusterv1.MachineTaint{hook.Taints[0]}, []clusterv1.MachineReadinessGate{observe.HookGate}
	m.Annotations = map[string]string{
		"pre-schedule.hook.preflight.cluster.x-k8s.io/smoke": "preflight.cluster.x-k8s.io",
		"preflight.cluster.x-k8s.io/create-cause":            "ScaleUp",
		"preflight.cluster.x-k8s.io/hook-runs":               `[{"point":"PreSchedule","hook":"smoke","from":"v1.31.0","to":"v1.31.0","started":"2027-01-09T11:59:00Z"}]`,
	}
	job := &batchv1.Job{ObjectMeta: fixture.Meta("smoke-e7364776b608385c"), Spec: batchv1.JobSpec{ActiveDeadlineSeconds: new(int64(600))}}
	job.CreationTimestamp = metav1.NewTime(fixture.Now.Add(-time.Minute))
	job.Labels = map[string]string{v1alpha1.HookLabel: "smoke", clusterv1.ClusterNameLabel: "a"}
	job.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(h, v1alpha1.GroupVersion.WithKind("MachineHook"))}

	pool, stored := p.Read(), maps.Clone(m.Annotations)
	result := hook.Advance(hook.MachineFacts(m, pool.Cluster, pool, hook.Deletion{}, true), stored, hook.NewJobs(hook.StateOf(job)), fixture.Now)
	result.State.Write(m)
	g.Expect(result).To(And(starts(), HaveField("Extend", BeEmpty()), HaveField("Events", BeEmpty())))
	g.Expect(m.Annotations).To(Equal(stored))
	g.Expect(m.Spec.Taints).To(Equal(hook.Taints[:]))
}

func TestTheCauseOfADeletionIsWidenedWhenItIsUncertain(t *testing.T) {
	type causes = []v1alpha1.Cause
	lowerTo := func(p *fixture.Pool, n int32) { p.Sets[0].Spec.Replicas = &n }
	takenBack := func(p *fixture.Pool) { p.Sets[0].Status.Conditions[0].LastTransitionTime = metav1.NewTime(fixture.Now) }
	for name, row := range map[string]struct {
		change   func(*fixture.Pool)
		cause    v1alpha1.Cause
		possible causes
	}{
		"by hand":                          {func(*fixture.Pool) {}, v1alpha1.Manual, causes{v1alpha1.Manual}},
		"a scale-down":                     {func(p *fixture.Pool) { lowerTo(p, 2) }, v1alpha1.ScaleDown, causes{v1alpha1.ScaleDown}},
		"a rollout":                        {func(p *fixture.Pool) { lowerTo(p, 2); p.Roll(v132, 1) }, v1alpha1.Rollout, causes{v1alpha1.Rollout}},
		"unhealthy":                        {func(p *fixture.Pool) { fixture.MarkUnhealthy(p.Machines[0]); takenBack(p) }, v1alpha1.Remediation, causes{v1alpha1.Remediation}},
		"a scale-down that was taken back": {takenBack, v1alpha1.Manual, causes{v1alpha1.ScaleDown, v1alpha1.Manual}},
		"a rollout that was reverted": {func(p *fixture.Pool) { p.Roll(v132, 0); p.RollTo(p.Sets[0]); takenBack(p) },
			v1alpha1.Manual, causes{v1alpha1.ScaleDown, v1alpha1.Manual, v1alpha1.Rollout}},
		"a spec that Cluster API has yet to answer": {func(p *fixture.Pool) { p.Sets[0].Generation++ }, v1alpha1.Manual, causes{v1alpha1.ScaleDown, v1alpha1.Manual}},
		"one of two makes up the surplus": {func(p *fixture.Pool) { lowerTo(p, 2); fixture.Delete(p.Machines[1]) },
			v1alpha1.ScaleDown, causes{v1alpha1.ScaleDown, v1alpha1.Manual}},
		"stored":  {func(p *fixture.Pool) { p.Machines[0].Annotations[v1alpha1.DeleteCauseAnnotation] = "Rollout" }, v1alpha1.Rollout, nil},
		"damaged": {func(p *fixture.Pool) { p.Machines[0].Annotations[v1alpha1.DeleteCauseAnnotation] = "Boredom" }, v1alpha1.Manual, causes{v1alpha1.Manual}},
	} {
		g, w := NewWithT(t), fixture.New(v132)
		p := w.Pool("w", v131, 3)
		w.Hook("h", v1alpha1.PostSchedule)
		fixture.Delete(p.Machines[0])
		row.change(p)
		deletions, lastRemoval := hook.ExplainDeletions(p.ReadSet(0))
		g.Expect(deletions["w-m0"]).To(And(HaveField("Cause", row.cause), HaveField("Possible", row.possible)), name)
		g.Expect(lastRemoval == "").To(Equal(row.possible == nil), name)
	}
}

func TestOnlyATeardownOrADeletionWithNoOwnerReleasesEverything(t *testing.T) {
	for name, row := range map[string]struct {
		change            func(*fixture.World, *fixture.Pool)
		missing, teardown bool
	}{
		"no owner references":    {func(_ *fixture.World, p *fixture.Pool) { p.Machines[0].OwnerReferences = nil }, false, false},
		"no MachineSet":          {func(w *fixture.World, p *fixture.Pool) { w.Remove(p.Sets[0]) }, true, false},
		"no MachineDeployment":   {func(w *fixture.World, p *fixture.Pool) { w.Remove(p.MD) }, true, false},
		"no Cluster":             {func(w *fixture.World, _ *fixture.Pool) { w.Remove(w.Cluster) }, true, false},
		"an orphan is deleted":   {func(w *fixture.World, p *fixture.Pool) { w.Remove(p.Sets[0]); fixture.Delete(p.Machines[0]) }, true, true},
		"the pool is deleted":    {func(_ *fixture.World, p *fixture.Pool) { fixture.Delete(p.MD) }, false, true},
		"the cluster is deleted": {func(w *fixture.World, _ *fixture.Pool) { fixture.Delete(w.Cluster) }, false, true},
	} {
		w := fixture.New(v131)
		p := w.Pool("w", v131, 1)
		row.change(w, p)
		c := w.Read()
		var pool *observe.Pool
		if set := c.Set("w-1"); set != nil {
			pool = set.Pool
		}
		f := hook.MachineFacts(p.Machines[0], c, pool, hook.Deletion{}, true)
		NewWithT(t).Expect([]bool{f.OwnerMissing, f.Teardown != ""}).To(Equal([]bool{row.missing, row.teardown}), name)
	}
}

func TestAPassReadsFreshOnlyWhatItDecidesForGood(t *testing.T) {
	withRun := func(m *clusterv1.Machine, started string) {
		m.Annotations[v1alpha1.PreDrain.Annotation("h")] = v1alpha1.HookOwner
		m.Annotations[v1alpha1.HookRunsAnnotation] = `[{"point":"PreDrain","hook":"h"` + started + `}]`
	}
	for want, change := range map[string]func(*fixture.World, *fixture.Pool){
		"[]":                                   func(*fixture.World, *fixture.Pool) {},
		"[MachineSet w-1 MachineDeployment w]": func(_ *fixture.World, p *fixture.Pool) { fixture.Delete(p.Machines[0]) },
		"[Machine w-m0]":                       func(_ *fixture.World, p *fixture.Pool) { withRun(p.Machines[0], `,"started":"2027-01-09T11:59:00Z"`) },
		"[MachineSet w-1]":                     func(w *fixture.World, p *fixture.Pool) { w.Remove(p.Sets[0]); fixture.Delete(p.Machines[0]) },
		"[MachineDeployment w]":                func(w *fixture.World, p *fixture.Pool) { w.Remove(p.MD); fixture.Delete(p.Machines[0]) },
		"[MachineHook h MachineDeployment w Cluster a]": func(w *fixture.World, _ *fixture.Pool) { w.Remove(w.Objects[len(w.Objects)-1]) },
	} {
		w := fixture.New(v131)
		p := w.Pool("w", v131, 1)
		w.Hook("h", v1alpha1.PreDrain)
		withRun(p.Machines[0], "")
		change(w, p)
		var refs []preflight.Ref
		for _, obj := range hook.MustBeFresh(w.Read(), hook.NewJobs(), true) {
			refs = append(refs, observe.RefTo(obj))
		}
		NewWithT(t).Expect(fmt.Sprint(refs)).To(Equal(want))
	}
}

func TestAJobIsKnownByMoreThanItsNameAndLabels(t *testing.T) {
	g, s := NewWithT(t), draining(fixture.NewHook("h", v1alpha1.PreDrain))
	task := s.pass().Create[0]
	task.Hook.Spec.Job.MountWorkloadKubeconfig = true
	job := task.NewJob(hook.Place{On: s.On, Cluster: "a", Pool: "$(SECRET)"}, s.now)
	g.Expect(job.Spec.Template.Spec.Containers[0].Env).To(ContainElements(HaveField("Value", "$$(SECRET)"), HaveField("Name", "KUBECONFIG")))
	g.Expect(hook.Ours(job)).To(BeTrue())
	for name, change := range map[string]func(*batchv1.Job){
		"a copy":     func(j *batchv1.Job) { j.Name += "-debug" },
		"no owner":   func(j *batchv1.Job) { j.OwnerReferences = nil },
		"no cluster": func(j *batchv1.Job) { delete(j.Labels, clusterv1.ClusterNameLabel) },
	} {
		other := job.DeepCopy()
		change(other)
		g.Expect(hook.StateOf(other).Busy(s.now)).To(BeFalse(), name)
	}
	for condition, want := range map[batchv1.JobCondition]preflight.Outcome{
		{Type: batchv1.JobComplete, Status: corev1.ConditionTrue}:                                          preflight.Succeeded,
		{Type: batchv1.JobComplete, Status: corev1.ConditionFalse}:                                         "",
		{Type: batchv1.JobFailed, Status: corev1.ConditionTrue}:                                            preflight.Failed,
		{Type: batchv1.JobFailed, Status: corev1.ConditionTrue, Reason: batchv1.JobReasonDeadlineExceeded}: preflight.TimedOut,
	} {
		job.Status.Conditions = []batchv1.JobCondition{condition}
		g.Expect(hook.StateOf(job).Outcome).To(Equal(want))
	}
}

func TestFinishedJobsAreKeptWithinABound(t *testing.T) {
	g, s := NewWithT(t), draining(fixture.NewHook("h", v1alpha1.PreDrain))
	m := &clusterv1.Machine{ObjectMeta: fixture.Meta("m")}
	for range 7 {
		s.now, s.annotations[v1alpha1.RetryAnnotationPrefix+"h"] = s.now.Add(time.Second), ""
		s.pass()
		s.finish(preflight.Failed)
		s.pass()
	}
	m.Annotations = s.annotations
	g.Expect(hook.CanRetry(m, "h")).To(BeTrue())
	g.Expect(s.allJobs().Surplus([]client.Object{m}, true)).To(ConsistOf(HaveField("Created", fixture.Now.Add(time.Second)), HaveField("Created", fixture.Now.Add(2*time.Second))))
	g.Expect(s.allJobs().Surplus([]client.Object{m}, false)).To(HaveLen(6), "the one that blocks stays")
}

func TestPendingHooksAreListedWhoeverOwnsThem(t *testing.T) {
	w := fixture.New(v131)
	p := w.Pool("w", v131, 2)
	fixture.Delete(p.Machines[0])
	for _, m := range p.Machines {
		for _, name := range []string{"failed", v1alpha1.PausedPoolHook, "queued", "running"} {
			m.Annotations[v1alpha1.PreDrain.Annotation(name)] = v1alpha1.HookOwner
		}
		m.Annotations[v1alpha1.PreTerminate.Annotation("theirs")] = ""
		m.Annotations[v1alpha1.HookRunsAnnotation] = preflight.Runs{
			{Point: v1alpha1.PreDrain, Hook: "failed", Started: fixture.Now, Outcome: preflight.Failed}, {Point: v1alpha1.PreDrain, Hook: "running", Started: fixture.Now},
		}.String()
	}
	var states []string
	for _, pending := range hook.PendingOn(p.Read()) {
		states = append(states, pending.State)
	}
	NewWithT(t).Expect(states).To(Equal([]string{"Failed", "Paused", "Queued", "Running", "External"}))
}

func TestAHookThatCannotHaveItsEffectSaysWhy(t *testing.T) {
	all := feature.Gates{Holds: true, UpgradeGuard: true, Hooks: true}
	reason := func(point v1alpha1.Point, gates feature.Gates, checked bool, causes ...v1alpha1.Cause) string {
		h := fixture.NewHook("h", point)
		h.Spec.Causes = causes
		reason, _ := hook.Inactive(h, gates, checked)
		NewWithT(t).Expect(len(hook.JudgeHook(nil, h).Warnings) > 0).To(Equal(reason == v1alpha1.NoPossibleCauseReason))
		return reason
	}
	g := NewWithT(t)
	g.Expect(reason(v1alpha1.PreDrain, all, true, v1alpha1.ScaleUp, v1alpha1.Manual)).To(BeEmpty())
	g.Expect(reason(v1alpha1.PreDrain, all, true, v1alpha1.ScaleUp)).To(Equal(v1alpha1.NoPossibleCauseReason))
	g.Expect(reason(v1alpha1.PreSchedule, all, true, v1alpha1.ScaleDown)).To(Equal(v1alpha1.NoPossibleCauseReason))
	g.Expect(reason(v1alpha1.PostUpgrade, all, true, v1alpha1.Manual)).To(Equal(v1alpha1.NoPossibleCauseReason))
	g.Expect(reason(v1alpha1.PreUpgrade, feature.Gates{Hooks: true}, true)).To(Equal(v1alpha1.NotEnforceableReason))
	g.Expect(reason(v1alpha1.PreDrain, all, false)).To(Equal(v1alpha1.AuthorNotCheckedReason))
	g.Expect(hook.RegistrationCondition([]string{"MachineDeployment w"}).Message).To(HaveSuffix("node.cluster.x-k8s.io/uninitialized:NoSchedule"))
}
