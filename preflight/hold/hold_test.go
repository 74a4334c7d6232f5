package hold_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	v1beta1conditions "sigs.k8s.io/cluster-api/util/conditions/deprecated/v1beta1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hold"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

const (
	v131    = "v1.31.0"
	v132    = "v1.32.0"
	holdKey = v1alpha1.HoldAnnotationPrefix + "storage"
)

// heldRollout returns a pool of 3 that was raised together with its control plane.
func heldRollout() (*fixture.World, *fixture.Pool) {
	w := fixture.New(v131).Upgrading(v131, v132)
	p := w.Pool("w", v131, 3)
	p.Roll(v132, 1)
	return w, p
}

// lower returns a MachineSet as it is stored after a write that asks for fewer replicas.
func lower(p *fixture.Pool, set int, replicas int32) (*clusterv1.MachineSet, preflight.Decision) {
	ms := p.Sets[set]
	before := *ms.Spec.Replicas
	ms.Spec.Replicas = &replicas
	return ms, hold.JudgeWrite(p.ReadSet(set), ms, before)
}

func TestAHeldPoolKeepsItsMachines(t *testing.T) {
	for name, row := range map[string]struct {
		change func(*fixture.World, *fixture.Pool)
		want   int32
	}{
		"a rollout":                       {func(*fixture.World, *fixture.Pool) {}, 3},
		"a scale-down":                    {func(_ *fixture.World, p *fixture.Pool) { p.MD.Spec.Replicas = new(int32(2)) }, 2},
		"a new Machine exists":            {func(_ *fixture.World, p *fixture.Pool) { p.Fill(p.Sets[1], 1) }, 2},
		"nothing holds":                   {func(w *fixture.World, _ *fixture.Pool) { w.Upgrading(v132, v132) }, 1},
		"a teardown":                      {func(w *fixture.World, _ *fixture.Pool) { fixture.Delete(w.Cluster) }, 1},
		"the MachineSet is paused":        {func(_ *fixture.World, p *fixture.Pool) { p.Sets[0].Annotations[clusterv1.PausedAnnotation] = "" }, 3},
		"OnDelete, with a late status":    {func(_ *fixture.World, p *fixture.Pool) { fixture.OnDelete(p.MD) }, 3},
		"OnDelete, and a person's delete": {func(_ *fixture.World, p *fixture.Pool) { fixture.OnDelete(p.MD); fixture.Delete(p.Machines[0]) }, 2},
	} {
		g := NewWithT(t)
		w, p := heldRollout()
		row.change(w, p)
		ms, d := lower(p, 0, 1)
		g.Expect(*ms.Spec.Replicas).To(Equal(row.want), name)
		g.Expect(metav1.HasAnnotation(ms.ObjectMeta, v1alpha1.ReplicasAskedAnnotation)).To(Equal(row.want > 1), name)
		g.Expect(d.RefusalIfUnconfirmed != "").To(Equal(row.want > 1), name)
	}
}

func TestAnAbandonedMachineSetIsNotKeptForMachinesThatItNeverHad(t *testing.T) {
	_, p := heldRollout()
	p.MD.Spec.Replicas = new(int32(5))
	p.Roll("v1.32.1", 0)
	ms, _ := lower(p, 1, 0)
	NewWithT(t).Expect(*ms.Spec.Replicas).To(BeZero())
}

func TestAHoldWithdrawsAMoveAndItsEndWakesClusterAPI(t *testing.T) {
	g := NewWithT(t)
	w, p := heldRollout()
	p.Sets[0].Annotations[clusterv1.MachineSetMoveMachinesToMachineSetAnnotation] = p.Sets[1].Name
	ms, d := lower(p, 0, 3)
	g.Expect(d.Holds).To(BeTrue())
	g.Expect(ms.Annotations).To(And(HaveKey(v1alpha1.ReplicasAskedAnnotation), Not(HaveKey(clusterv1.MachineSetMoveMachinesToMachineSetAnnotation))))

	hold.Update(p.ReadSet(0), ms)
	g.Expect(ms.Annotations).To(And(HaveKey(v1alpha1.ReplicasAskedAnnotation), HaveKey(v1alpha1.HeldAnnotation)))
	w.Upgrading(v132, v132)
	hold.Update(p.ReadSet(0), ms)
	g.Expect(owned.Found(ms)).To(BeEmpty())
}

func TestOnlyRemediationWaitsForAHold(t *testing.T) {
	for name, row := range map[string]struct {
		change  func(*fixture.World, *fixture.Pool)
		refused bool
	}{
		"held":             {func(*fixture.World, *fixture.Pool) {}, true},
		"the pool's pause": {func(_ *fixture.World, p *fixture.Pool) { p.MD.Annotations[clusterv1.PausedAnnotation] = "" }, true},
		"not held":         {func(w *fixture.World, _ *fixture.Pool) { w.Upgrading(v131, v131) }, false},
		"a scale-down":     {func(_ *fixture.World, p *fixture.Pool) { p.Sets[0].Spec.Replicas = new(int32(1)) }, false},
		"with its pool":    {func(_ *fixture.World, p *fixture.Pool) { fixture.Delete(p.MD) }, false},
		"with its cluster": {func(w *fixture.World, _ *fixture.Pool) { fixture.Delete(w.Cluster) }, false},
	} {
		w := fixture.New(v131).Upgrading(v131, v132)
		p := w.Pool("w", v131, 2)
		row.change(w, p)
		NewWithT(t).Expect(hold.JudgeRemediation(p.ReadSet(0), p.Machines[0]).Refusal != "").To(Equal(row.refused), name)
		NewWithT(t).Expect(hold.JudgeCreation(p.ReadSet(0)).Refusal == "").To(Equal(name == "not held"), name)
	}
}

func verdictOf(d preflight.Decision) string {
	switch {
	case d.Refusal != "":
		return "refused"
	case len(d.Warnings) > 0:
		return "warned"
	}
	return "admitted"
}

func TestAnIncreaseIsRefusedOnlyToAnAutoscalerUnderALastingHold(t *testing.T) {
	for _, row := range []struct{ least, most, hold, scale, karpenter string }{
		{"1", "9", "lasting", "refused", "refused"},
		{"", "9", "lasting", "refused", "refused"},
		{"1", "", "lasting", "warned", "refused"},
		{"0", "0", "lasting", "warned", "refused"},
		{"1", "9", "temporary", "warned", "warned"},
		{"1", "9", "none", "admitted", "admitted"},
	} {
		g, w := NewWithT(t), fixture.New(v131)
		p := w.Pool("w", v131, 1)
		p.MD.Annotations[clusterv1.AutoscalerMinSizeAnnotation], p.MD.Annotations[clusterv1.AutoscalerMaxSizeAnnotation] = row.least, row.most
		switch row.hold {
		case "lasting":
			w.Cluster.Annotations[holdKey] = ""
		case "temporary":
			w.Upgrading(v131, "v1.31.1")
		}
		g.Expect(verdictOf(hold.JudgeScaleUp(p.Read()))).To(Equal(row.scale), "%v", row)
		g.Expect(verdictOf(hold.JudgeKarpenterScaleUp(p.Read(), 1))).To(Equal(row.karpenter), "%v", row)
		g.Expect(hold.JudgeKarpenterScaleUp(p.Read(), 2).Refusal == "").To(Equal(row.hold == "none"), "a second increase, %v", row)
	}
}

func TestAnEditIsWarnedOfOnlyIfItWillBeHeld(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v131)
	p := w.Pool("w", v131, 1)
	warnings := func() []string { return hold.JudgeEdit(p.Read()).Warnings }
	p.Stage("v1.34.0")
	g.Expect(warnings()).To(BeEmpty())
	p.Stage("v1.20.0")
	g.Expect(warnings()).To(ConsistOf(HavePrefix("once it is resumed, MachineDeployment w will fail KubernetesVersionSkew")))

	p.Stage("v1.34.0")
	p.MD.Spec.Paused = nil
	g.Expect(warnings()).To(ConsistOf(HavePrefix("MachineDeployment w fails KubernetesVersionSkew")))
	p.MD.Annotations[clusterv1.MachineSetSkipPreflightChecksAnnotation] = "KubernetesVersionSkew,all"
	g.Expect(warnings()).To(ConsistOf(ContainSubstring("did you mean All")))
}

func says(r hold.Report, conditionType string) string {
	if c := meta.FindStatusCondition(r.Conditions(), conditionType); c != nil {
		return fmt.Sprintf("%s %s: %s", c.Status, c.Reason, c.Message)
	}
	return ""
}

func TestConditionsSayWhyMachinesAreMissing(t *testing.T) {
	grow := func(p *fixture.Pool) { p.MD.Spec.Replicas, p.Sets[0].Spec.Replicas = new(int32(2)), new(int32(2)) }
	for want, change := range map[string]func(*fixture.World, *fixture.Pool){
		"^True Created":   func(w *fixture.World, _ *fixture.Pool) { w.Upgrading(v131, v132) },
		"^False Creating": func(_ *fixture.World, p *fixture.Pool) { grow(p) },
		"^False CreationDisabled: The MachineSet's owner": func(_ *fixture.World, p *fixture.Pool) {
			grow(p)
			p.Sets[0].Annotations[clusterv1.DisableMachineCreateAnnotation] = "true"
		},
		"^False CreationDisabled: .* paused before":            func(w *fixture.World, p *fixture.Pool) { p.Stage(v131); w.Remove(p.Sets[0]) },
		"(?s)^False PreflightCheckFailed: .*The rollout waits": func(_ *fixture.World, p *fixture.Pool) { p.Roll(v132, 1) },
		"^False PreflightCheckFailed: Cluster API's built-in checks": func(_ *fixture.World, p *fixture.Pool) {
			grow(p)
			fixture.SetCondition(p.Sets[0], clusterv1.MachineSetScalingUpCondition, metav1.ConditionTrue, "ScalingUp", "blocked:\n* no (\"KubeadmVersionSkew\" preflight check failed)")
			NewWithT(t).Expect(hold.ReportedFailures(p.ReadSet(0))).To(ConsistOf(v1alpha1.KubeadmVersionSkew))
			NewWithT(t).Expect(hold.HolderOf(p.Read())).To(Equal(hold.ByCore))
		},
	} {
		w := fixture.New(v131)
		p := w.Pool("w", v131, 1)
		change(w, p)
		NewWithT(t).Expect(says(hold.OfPool(p.Read()), v1alpha1.MachinesCreatedCondition)).To(MatchRegexp(want))
	}
}

func TestEachChangeIsAnnouncedOnce(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v131)
	p := w.Pool("w", v131, 2)
	var stored []metav1.Condition
	announce := func() (reasons []string) {
		report := hold.OfPool(p.Read())
		for _, e := range report.Events(stored) {
			reasons = append(reasons, e.Reason)
		}
		stored = report.Conditions()
		g.Expect(report.Events(stored)).To(BeEmpty())
		return reasons
	}
	g.Expect(announce()).To(BeEmpty())
	w.Upgrading(v131, v132)
	g.Expect(announce()).To(ConsistOf(v1alpha1.ScaleUpHeldEvent))
	w.Cluster.Annotations[holdKey] = "Cluster API's built-in checks, not this add-on"
	g.Expect(announce()).To(BeEmpty())
	fixture.MarkUnhealthy(p.Machines[0])
	g.Expect(announce()).To(ConsistOf(v1alpha1.RemediationWaitingEvent))
	g.Expect(says(hold.OfPool(p.Read()), v1alpha1.ScaleUpHeldCondition)).To(HavePrefix("True ControlPlaneUpgrading"))
	w.Upgrading(v131, v131)
	delete(w.Cluster.Annotations, holdKey)
	g.Expect(announce()).To(ConsistOf(v1alpha1.ScaleUpReleasedEvent))
}

func TestTheDeprecatedConditionStaysWithinItsLimit(t *testing.T) {
	w := fixture.New(v131)
	p := w.Pool("w", v131, 0)
	p.Sets[0].Spec.Replicas = new(int32(1))
	for i := range 12 {
		w.Cluster.Annotations[fmt.Sprint(holdKey, i)] = strings.Repeat("\x01", 300)
	}
	report := hold.OfSet(p.ReadSet(0))
	report.Mirror(p.Sets[0], 0)
	g := NewWithT(t)
	g.Expect(len(report.Verdict.Why(preflight.Create))).To(BeNumerically(">", 10240))
	g.Expect(len(v1beta1conditions.GetMessage(p.Sets[0], clusterv1.MachinesCreatedV1Beta1Condition))).To(BeNumerically("~", 8000, 2000))
}

func TestAHeldPoolComesDownToItsReplicasAndNoFurther(t *testing.T) {
	for name, row := range map[string]struct {
		pool        int32
		other       observe.Size
		asked, want int32
	}{
		"a rollout":                            {3, observe.Size{}, 1, 3},
		"a scale-down":                         {2, observe.Size{}, 0, 2},
		"a scale-down that stops short":        {1, observe.Size{}, 2, 2},
		"Machines never made do not count":     {3, observe.Size{Replicas: 2}, 1, 3},
		"Machines about to go do not count":    {3, observe.Size{Replicas: 1, Alive: 2}, 1, 2},
		"a surge is given back":                {3, observe.Size{Replicas: 1, Alive: 1}, 1, 2},
		"a pool that is short is never raised": {5, observe.Size{}, 1, 3},
		"after a revert":                       {3, observe.Size{Replicas: 3, Alive: 3}, 0, 0},
	} {
		_, p := heldRollout()
		p.MD.Spec.Replicas, p.Sets[1].Spec.Replicas = &row.pool, &row.other.Replicas
		p.Fill(p.Sets[1], int(row.other.Alive))
		ms, _ := lower(p, 0, row.asked)
		NewWithT(t).Expect(*ms.Spec.Replicas).To(Equal(row.want), name)
	}
}
