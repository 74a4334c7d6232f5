package hold_test

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hold"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/admission"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/member"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/report"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

// waiting returns a pool of three old Machines, whose new MachineSet has none.
func waiting() (*fixture.World, *fixture.Pool) {
	w := fixture.New("v1.31.1")
	w.Add(&v1alpha1.RolloutPolicy{ObjectMeta: fixture.Meta("policy")})
	p := w.Pool("w", "v1.31.0", 3)
	p.Roll("v1.31.1", 0)
	return w, p
}

// record has the scheduler see a pool's edit, and then changes what that has stored.
func record(p *fixture.Pool, changes ...func(*v1alpha1.MemberRollout)) {
	pool := p.Read()
	t := member.ClusterOf(pool.Cluster).Track(member.OfPool(pool), fixture.Now)
	t.Follow()
	t.State.Phase, t.State.Policies = v1alpha1.WaitingPhase, []v1alpha1.MemberPolicy{{Policy: "ns/policy"}}
	for _, change := range changes {
		change(t.State)
	}
	p.SetState(*t.State)
}

func admitted(s *v1alpha1.MemberRollout) { s.Phase = v1alpha1.RollingPhase }
func halted(s *v1alpha1.MemberRollout)   { s.HaltedTemplates = []string{s.Template} }

func failed(halts bool) func(*v1alpha1.MemberRollout) {
	return func(s *v1alpha1.MemberRollout) {
		if s.Policies[0].Failures = []v1alpha1.Failure{{Name: "earlier", Template: s.Template, Halts: halts}}; halts {
			s.Phase = v1alpha1.FailedPhase
		}
	}
}

// surge gives the new MachineSet a Machine.
func surge(p *fixture.Pool) *clusterv1.Machine {
	p.Sets[1].Spec.Replicas = new(*p.Sets[1].Spec.Replicas + 1)
	p.Fill(p.Sets[1], 1)
	return p.Machines[len(p.Machines)-1]
}

func finishing(p *fixture.Pool) { record(p, func(s *v1alpha1.MemberRollout) { s.Finishing = true }) }

func starting(m *clusterv1.Machine) *clusterv1.Machine {
	fixture.SetCondition(m, clusterv1.MachineAvailableCondition, metav1.ConditionFalse, clusterv1.MachineNotReadyReason, "")
	fixture.SetCondition(m, clusterv1.MachineDeletingCondition, metav1.ConditionFalse, clusterv1.MachineNotDeletingReason, "")
	return m
}

// Cluster API is made to ask for the most: no old Machine, and nine new ones.
func TestWhatAWaitingPoolsMachineSetsMayHave(t *testing.T) {
	type world = *fixture.World
	for name, test := range map[string]struct {
		change            func(world, *fixture.Pool)
		outdated, current int32
	}{
		"nothing":      {func(world, *fixture.Pool) {}, 3, 0},
		"an admission": {func(_ world, p *fixture.Pool) { record(p, admitted) }, 0, 9},
		"an admission whose window has closed": {func(_ world, p *fixture.Pool) {
			record(p, admitted, func(s *v1alpha1.MemberRollout) { s.Until = v1alpha1.At(fixture.Now) })
		}, 3, 0},
		"an admission, and a deferral": {func(_ world, p *fixture.Pool) {
			record(p, admitted)
			p.Manage("v1.31.1", clusterv1.ClusterTopologyDeferUpgradeAnnotation)
		}, 3, 0},
		"the gate off": {func(w world, _ *fixture.Pool) { w.Options.Gates.Rollouts = false }, 0, 9},
		"OnDelete":     {func(_ world, p *fixture.Pool) { fixture.OnDelete(p.MD) }, 0, 9},
		"a teardown":   {func(w world, _ *fixture.Pool) { fixture.Delete(w.Cluster) }, 0, 9},
		"growth":       {func(_ world, p *fixture.Pool) { p.MD.Spec.Replicas = new(int32(5)) }, 5, 0},
		"growth, with the old template pruned": {func(_ world, p *fixture.Pool) {
			p.MD.Spec.Replicas, p.Sets[0].Spec.Template.Spec.InfrastructureRef = new(int32(5)), clusterv1.ContractVersionedObjectReference{APIGroup: "g", Kind: "Template", Name: "gone"}
		}, 3, 2},
		"a scale-down, with a new Machine": {func(_ world, p *fixture.Pool) { record(p); surge(p) }, 3, 0},
		"a scale-down, with an old Machine picked": {func(_ world, p *fixture.Pool) {
			record(p)
			surge(p)
			p.Machines[0].Annotations[clusterv1.DeleteMachineAnnotation] = ""
		}, 2, 1},
		"a halt, with a new Machine that does not work": {func(_ world, p *fixture.Pool) {
			record(p, halted)
			starting(surge(p))
			p.MD.Spec.Replicas = new(int32(4))
		}, 4, 1},
		"a scale-down":   {func(_ world, p *fixture.Pool) { p.MD.Spec.Replicas = new(int32(2)) }, 2, 0},
		"a sick Machine": {func(_ world, p *fixture.Pool) { fixture.MarkUnhealthy(p.Machines[0]) }, 3, 0},
		"one that its health check spares": {func(_ world, p *fixture.Pool) {
			fixture.MarkUnhealthy(p.Machines[0])
			conditions.Delete(p.Machines[0], clusterv1.MachineOwnerRemediatedCondition)
		}, 3, 0},
		"Machines that a move has left no status": {func(_ world, p *fixture.Pool) {
			for _, m := range p.Machines {
				m.Status = clusterv1.MachineStatus{}
			}
		}, 3, 0},
		"a Machine that the cache lacks": {func(w world, p *fixture.Pool) { w.Remove(p.Machines[0]); p.Sets[0].Status.Replicas = new(int32(3)) }, 3, 0},
		"a replacement for one that a status still counts": {func(w world, p *fixture.Pool) {
			record(p)
			surge(p)
			w.Remove(p.Machines[0])
			p.Sets[0].Status.Replicas = new(int32(3))
		}, 3, 1},
		"a replacement that is starting":  {func(_ world, p *fixture.Pool) { finishing(p); starting(surge(p)) }, 3, 1},
		"a replacement that is available": {func(_ world, p *fixture.Pool) { finishing(p); surge(p) }, 2, 1},
		"a surge that a hold has kept empty": {func(w world, p *fixture.Pool) {
			p.Sets[1].Spec.Replicas = new(int32(1))
			w.Upgrading("v1.31.0", "v1.31.1")
		}, 3, 0},
		"a loss that the old set cannot refill": {func(_ world, p *fixture.Pool) {
			fixture.Delete(p.Machines[0])
			p.Sets[0].Annotations[v1alpha1.HoldAnnotationPrefix+"x"] = ""
		}, 2, 1},
	} {
		t.Run(name, func(t *testing.T) {
			w, p := waiting()
			test.change(w, p)
			for i, want := range []int32{test.outdated, test.current} {
				ms, asked := p.Sets[i].DeepCopy(), int32(9*i)
				stored := *ms.Spec.Replicas
				ms.Spec.Replicas, p.Sets[i].Spec.Replicas = &asked, &asked
				hold.JudgeWrite(p.ReadSet(i), ms, stored)
				p.Sets[i].Spec.Replicas = &stored
				NewWithT(t).Expect(*ms.Spec.Replicas).To(Equal(want), ms.Name)
			}
			trimmed, whole := fixture.TrimmedAndWhole(w.Objects, w.Options)
			NewWithT(t).Expect(trimmed).To(Equal(whole))
		})
	}
}

func TestClusterAPIIsWokenOnlyWhenItWouldGetAnotherAnswer(t *testing.T) {
	g := NewWithT(t)
	_, p := waiting()
	p.Sets[1].Annotations[v1alpha1.ReplicasAskedAnnotation] = "1"
	update := func(i int) map[string]string {
		ms := p.Sets[i].DeepCopy()
		hold.Update(p.ReadSet(i), ms)
		return ms.Annotations
	}
	g.Expect(update(0)).To(HaveKeyWithValue(v1alpha1.ReplicasFloorAnnotation, "3"))
	g.Expect(update(1)).To(HaveKey(v1alpha1.ReplicasAskedAnnotation))
	record(p, admitted)
	g.Expect(update(1)).NotTo(HaveKey(v1alpha1.ReplicasAskedAnnotation))
}

func TestAWaitBlocksOnlyReplacing(t *testing.T) {
	_, p := waiting()
	verdict := admission.Verdict(p.Read().Target())
	NewWithT(t).Expect([]bool{verdict.Blocks(preflight.Create), verdict.Blocks(preflight.Remediate), verdict.Blocks(preflight.Replace)}).To(Equal([]bool{false, false, true}))
	NewWithT(t).Expect(verdict.Findings()).To(BeEmpty())
}

func TestAPreUpgradeHookWaitsForThePoolsTurnUnlessThePoolLacksAMachine(t *testing.T) {
	g := NewWithT(t)
	w, p := waiting()
	w.Hook("approval", v1alpha1.PreUpgrade).Spec.Job = nil
	ready := func() bool { return hook.PoolFacts(p.Read(), true).Pool.Ready }
	g.Expect(member.Gather(w.Read()).Members[1]).To(And(HaveField("AwaitsApproval", true), HaveField("Held", false)))
	g.Expect(ready()).To(BeFalse())
	record(p, func(s *v1alpha1.MemberRollout) { s.HooksMayRun = true })
	g.Expect(ready()).To(BeTrue())
	record(p)
	p.Sets[1].Spec.Replicas = new(int32(1))
	g.Expect(ready()).To(BeTrue())
}

func TestOnlyANewMachineThatNeverWorkedIsKeptByAHalt(t *testing.T) {
	g := NewWithT(t)
	_, p := waiting()
	surge(p)
	m := surge(p)
	p.MD.Spec.Replicas = new(int32(5))
	fixture.MarkUnhealthy(starting(m))
	refusal := func(r func(*v1alpha1.MemberRollout)) string {
		record(p, r)
		return hold.JudgeRemediation(p.ReadSet(1), m).Refusal
	}
	g.Expect(refusal(admitted)).To(BeEmpty(), "the first failure")
	g.Expect(refusal(failed(false))).To(ContainSubstring("kept for diagnosis"))
	g.Expect(refusal(failed(true))).To(ContainSubstring("rollout resume -n ns w"))
	meta.FindStatusCondition(m.Status.Conditions, clusterv1.MachineAvailableCondition).LastTransitionTime = metav1.NewTime(fixture.Now)
	g.Expect(refusal(failed(true))).To(BeEmpty(), "it has worked")
}

func TestAScheduleHookFailsAMachineOnlyUnderBlock(t *testing.T) {
	g := NewWithT(t)
	w, p := waiting()
	m, run := surge(p), &preflight.Run{Point: v1alpha1.PreSchedule, Hook: "h", Started: fixture.Now, Outcome: preflight.TimedOut}
	m.Annotations[v1alpha1.HookRunsAnnotation] = preflight.Runs{run}.String()
	g.Expect(member.Gather(w.Read()).Members[1].Newest().Unhealthy).To(BeEmpty())
	m.Annotations[run.Annotation()] = v1alpha1.HookOwner
	g.Expect(member.Gather(w.Read()).Members[1].Newest().Unhealthy).To(ConsistOf(And(HaveField("Name", m.Name), HaveField("Failed", true))))
}

func TestAReportIsNotDoneOnTheWordOfAnOldCondition(t *testing.T) {
	g := NewWithT(t)
	w, p := waiting()
	read := func() report.Report { return report.On([]*observe.Cluster{w.Read()}) }
	fixture.SetCondition(p.MD, v1alpha1.RolloutAdmittedCondition, metav1.ConditionTrue, v1alpha1.UpToDateReason, "")
	g.Expect(read().Done).To(BeFalse())
	g.Expect(read().Policies[0].Stages[1].Pools).To(ConsistOf(HaveField("Reason", report.UnreportedReason)))
	record(p, failed(true))
	fixture.SetCondition(p.MD, v1alpha1.RolloutAdmittedCondition, metav1.ConditionFalse, v1alpha1.HaltedReason, "")
	g.Expect(read().Halted).To(BeTrue())
	p.MD.Spec.Template.Spec.Version = "v1.31.2"
	g.Expect(read().Halted).To(BeFalse(), "the halt was of another template")
}

func TestWhatEarlierReleasesStoredIsReplacedAndKeepsItsFloor(t *testing.T) {
	for name, row := range map[string]struct {
		pool         func() (*fixture.World, *fixture.Pool)
		stored, want map[string]string
	}{
		"a hold of v0.1.0": {heldRollout, map[string]string{"replicas-kept": "true"}, map[string]string{"replicas-floor": "3"}},
		"a hold of v0.2.0": {heldRollout, map[string]string{"replicas-kept": "true", "replicas-floor": "3"}, map[string]string{"replicas-floor": "3"}},
		"a wait of v0.2.0": {waiting, map[string]string{"replicas-asked": "2", "rollout-floor": "3"}, map[string]string{"replicas-asked": "2", "replicas-floor": "3", "source": "true"}},
	} {
		_, p := row.pool()
		ms := p.Sets[0]
		for key, value := range row.stored {
			ms.Annotations[v1alpha1.Group+"/"+key] = value
		}
		hold.Update(p.ReadSet(0), ms)
		found := map[string]string{}
		for key, value := range ms.Annotations {
			if key, ours := strings.CutPrefix(key, v1alpha1.Group+"/"); ours && key != "held" {
				found[key] = value
			}
		}
		NewWithT(t).Expect(found).To(Equal(row.want), name)
	}
}

func TestWhichMachinesOfAWaitingPoolWeRemediate(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*fixture.World, *fixture.Pool)
		want   int
	}{
		"Nodes that are not ready, with no health check": {func(_ *fixture.World, p *fixture.Pool) {
			for _, m := range p.Machines {
				fixture.SetCondition(m, clusterv1.MachineNodeReadyCondition, metav1.ConditionFalse, clusterv1.MachineNodeNotReadyReason, "")
			}
		}, 0},
		"one with skip-remediation": {func(_ *fixture.World, p *fixture.Pool) {
			fixture.MarkUnhealthy(p.Machines[0])
			p.Machines[0].Annotations[clusterv1.MachineSkipRemediationAnnotation] = ""
		}, 0},
		"two, where maxInFlight leaves room for one": {func(_ *fixture.World, p *fixture.Pool) {
			fixture.MarkUnhealthy(p.Machines[0])
			fixture.MarkUnhealthy(p.Machines[1])
			fixture.Delete(p.Machines[2])
			p.MD.Spec.Remediation.MaxInFlight = new(intstr.FromInt32(2))
		}, 1},
		"two that a health check has judged": {func(_ *fixture.World, p *fixture.Pool) {
			fixture.MarkUnhealthy(p.Machines[0])
			fixture.MarkUnhealthy(p.Machines[1])
		}, 2},
		"one whose replacement would be held": {func(w *fixture.World, p *fixture.Pool) {
			fixture.MarkUnhealthy(p.Machines[0])
			w.Upgrading("v1.31.0", "v1.31.1")
		}, 0},
	} {
		w, p := waiting()
		test.change(w, p)
		NewWithT(t).Expect(hold.ToRemediate(p.Read())).To(HaveLen(test.want), name)
	}
}

func TestAPoolThatCanUseNeitherTemplateIsHeld(t *testing.T) {
	g, w := NewWithT(t), fixture.New("v1.32.0")
	w.Options.Gates.Holds = false
	w.Add(&v1alpha1.RolloutPolicy{ObjectMeta: fixture.Meta("policy")})
	p := w.Pool("w", "v1.31.0", 2, fixture.Kubeadm, fixture.Autoscaled)
	w.Provider(p.MD.Spec.Template.Spec.Bootstrap.ConfigRef)
	p.Roll("v1.32.0", 0)
	g.Expect(hold.Source(p.Read()).Version()).To(Equal("v1.32.0"))
	g.Expect(hold.JudgeScaleUp(p.Read())).To(BeZero())
	record(p, halted)
	g.Expect(hold.JudgeScaleUp(p.Read()).Refusal).To(ContainSubstring("is halted"))
	g.Expect(hold.JudgeCreation(p.ReadSet(1)).Refusal).To(ContainSubstring("is halted"))
	g.Expect(member.Gather(w.Read()).Members[1].WayOut).To(HavePrefix("Do not revert the version"))
}

func TestASpotInstanceThatIsTakenAwayIsNoFailure(t *testing.T) {
	w, p := waiting()
	m := surge(p)
	fixture.MarkUnhealthy(m)
	NewWithT(t).Expect(member.Gather(w.Read()).Members[1].Newest().Unhealthy).To(HaveLen(1))
	fixture.SetCondition(m, clusterv1.MachineHealthCheckSucceededCondition, metav1.ConditionFalse, clusterv1.MachineHealthCheckNodeDeletedReason, "")
	NewWithT(t).Expect(member.Gather(w.Read()).Members[1].Newest().Unhealthy).To(BeEmpty())
}

func TestTheWaitForAHostEndsAtATimeThatIsKnown(t *testing.T) {
	g, w := NewWithT(t), fixture.New("v1.31.1")
	w.Hook("smoke", v1alpha1.PreSchedule)
	p := w.Pool("w", "v1.31.0", 2)
	p.Roll("v1.31.1", 0)
	m := starting(surge(p))
	m.Spec.ProviderID, m.CreationTimestamp = "", metav1.NewTime(fixture.Now.Add(-time.Minute))
	wakesClusterAPI := func() bool {
		ms := p.Sets[0].DeepCopy()
		ms.Annotations[v1alpha1.ReplicasAskedAnnotation] = "1"
		hold.Update(p.ReadSet(0), ms)
		return !metav1.HasAnnotation(ms.ObjectMeta, v1alpha1.ReplicasAskedAnnotation)
	}
	g.Expect(wakesClusterAPI()).To(BeFalse())
	g.Expect(hold.RecheckAt(p.Read())).To(Equal(fixture.Now.Add(9 * time.Minute)))

	m.CreationTimestamp = metav1.NewTime(fixture.Now.Add(-10 * time.Minute))
	g.Expect(wakesClusterAPI()).To(BeTrue())
	g.Expect(hold.RecheckAt(p.Read())).To(BeZero())
}

func TestAnEnforcedMachineSetThatHasAllItsPoolsMachinesIsNotWrittenForAWait(t *testing.T) {
	g := NewWithT(t)
	_, p := waiting()
	ms := p.Sets[0]
	ms.Annotations[v1alpha1.EnforcedAnnotation], ms.Annotations[v1alpha1.SourceAnnotation] = "true", "true"
	before := ms.DeepCopy()
	hold.Update(p.ReadSet(0), ms)
	g.Expect(ms).To(Equal(before))

	ms.Spec.Replicas = new(int32(2))
	hold.JudgeWrite(p.ReadSet(0), ms, 3)
	g.Expect(ms.Annotations).To(And(HaveKeyWithValue(v1alpha1.ReplicasFloorAnnotation, "3"), HaveKey(v1alpha1.RollingAnnotation)))
}
