package rollout

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// controlPlane adds one that has just been changed, and waits. It has its cluster's name.
func (f *fleet) controlPlane(c *Cluster) *Member {
	m := f.pool(c, c.Key.Name)
	m.Kind, m.AtOnce, m.Unstoppable, m.To.Version, m.Ran.Version = "Cluster", 1, &Unstoppable{Waits: true}, "v1.31.1", "v1.31.0"
	for _, place := range c.Stages {
		m.Stages = append(m.Stages, Place{place.Policy, controlPlaneIndex})
	}
	return m
}

func begin(m *Member) { m.Unstoppable, m.Machines, m.Available = &Unstoppable{Rolls: true}, 3, 3 }

func (f *fleet) arrive(m *Member) {
	f.finish(m)
	m.Unstoppable = &Unstoppable{}
}

func (f *fleet) freeze() {
	f.policies[0].Spec.Freezes = []v1alpha1.Freeze{{From: metav1.NewTime(f.now), Until: metav1.NewTime(f.now.AddDate(0, 1, 0))}}
}

func TestAControlPlaneGoesFirstInItsClustersStageAndTakesItsPlace(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{ClusterStages: stages(60), MaxConcurrentClusters: new(int32(1))})
	a, b, s := f.cluster("a", 1), f.cluster("b", 1), f.cluster("s", 0)
	cpA, cpS, poolA, poolS := f.controlPlane(a), f.controlPlane(s), f.pool(a, "a1", 0), f.pool(s, "s1", 0)
	f.controlPlane(b)
	g.Expect(f.after(0)).To(Equal(reasons{"s": "Rolling", "s1": "WaitingForControlPlane", "a": "WaitingForClusters", "a1": "WaitingForClusters", "b": "WaitingForClusters"}))
	f.arrive(cpS)
	g.Expect(f.after(time.Minute)).To(And(HaveKeyWithValue("s1", "Rolling"), HaveKeyWithValue("a", "WaitingForClusters")))
	f.finish(poolS)
	g.Expect(f.after(0)).To(HaveKeyWithValue("a", "WaitingForClusters"))
	g.Expect(f.after(time.Minute)).To(And(HaveKeyWithValue("a", "Rolling"), HaveKeyWithValue("a1", "WaitingForControlPlane"), HaveKeyWithValue("b", "WaitingForClusters")))
	f.arrive(cpA)
	g.Expect(f.after(0)).To(And(HaveKeyWithValue("a1", "Rolling"), HaveKeyWithValue("b", "WaitingForClusters")))
	f.finish(poolA)
	g.Expect(f.after(0)).To(HaveKeyWithValue("b", "Rolling"))
}

func TestAControlPlaneThatHasBegunIsNeverStoppedAndAnEditJoinsIt(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{})
	cp := f.controlPlane(f.cluster("a", 0))
	f.after(0)
	begin(cp)
	f.freeze()
	started := cp.Record.Started
	cp.Template = "newer"
	g.Expect(f.after(time.Minute)).To(Equal(reasons{"a": "Rolling"}))
	g.Expect(cp.Record.Change).To(And(HaveField("Granted", true), HaveField("Started", started), HaveField("OutOfTurn", false)))
}

func TestAControlPlaneThatGetsNoFurtherByItsDeadlineHaltsTheRun(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{ClusterStages: stages(0)})
	cp := f.controlPlane(f.cluster("s", 0))
	f.controlPlane(f.cluster("a", 1))
	f.after(0)
	begin(cp)
	f.after(0)
	cp.Unstoppable.Step = "a second Machine"
	f.after(29 * time.Minute)
	g.Expect(f.after(29 * time.Minute)).To(HaveKeyWithValue("s", "Rolling"))
	g.Expect(f.after(time.Minute)).To(Equal(reasons{"s": "Halted", "a": "Halted"}))
	g.Expect(f.message(cp)).To(ContainSubstring("got no further"))
	f.arrive(cp)
	g.Expect(f.after(time.Hour)).To(Equal(reasons{"s": "Halted", "a": "Halted"}))
	cp.ResumeAsked = true
	g.Expect(f.after(time.Second)).To(HaveKeyWithValue("a", "Rolling"))
}

func TestAChainedUpgradeLetsItsPoolsGoBetweenItsStepsWithNoDeadline(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{MaxConcurrentPools: new(int32(1))})
	c := f.cluster("a", 0)
	cp := f.controlPlane(c)
	f.pool(c, "a1", 0)
	f.after(0)
	begin(cp)
	cp.Unstoppable.Rolls, c.AwaitsPools = false, true
	g.Expect(f.after(0)).To(Equal(reasons{"a": "Rolling", "a1": "Rolling"}))
	g.Expect(f.after(5 * time.Hour)).To(HaveKeyWithValue("a", "Rolling"))
	cp.Unstoppable.Rolls, c.AwaitsPools = true, false
	g.Expect(f.after(time.Minute)).To(Equal(reasons{"a": "Rolling", "a1": "WaitingForControlPlane"}))
}

func TestAPausedControlPlaneThatNeedsRepairGoesAtOnceUnlessTheRunIsHalted(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{ClusterStages: stages(0)})
	canary, a, b := f.pool(f.cluster("s", 0), "s1", 0), f.controlPlane(f.cluster("a", 1)), f.controlPlane(f.cluster("b", 1))
	a.Unstoppable.Repair, a.Unstoppable.RepairDue = "its certificates are due", f.now.Add(time.Minute)
	g.Expect(f.after(0)).To(HaveKeyWithValue("a", "WaitingForClusters"))
	g.Expect(f.plan.WakeAt).To(Equal(a.Unstoppable.RepairDue))
	g.Expect(f.after(time.Minute)).To(HaveKeyWithValue("a", "Rolling"))

	f.fail(canary, "x", "y")
	f.after(time.Second)
	b.Unstoppable.Repair = "Machine m is unhealthy"
	g.Expect(f.after(time.Second)).To(HaveKeyWithValue("b", "NeedsRepair"))
	g.Expect(f.message(b)).To(And(ContainSubstring("take its edit back"), ContainSubstring("rollout resume -n ns cluster/b")))
	b.ResumeAsked = true
	g.Expect(f.after(time.Second)).To(HaveKeyWithValue("b", "Rolling"))
}

func TestAControlPlaneThatRollsForItsOwnReasonsKeepsItsPoolsStillAndIsNoChange(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{})
	c := f.cluster("a", 0)
	cp := f.controlPlane(c)
	f.arrive(cp)
	f.after(0)
	cp.Template = "the same spec in another API version"
	g.Expect(f.after(0)).To(Equal(reasons{"a": "UpToDate"}))
	g.Expect(f.runs).To(BeEmpty())
	begin(cp)
	cp.Outdated = true
	f.pool(c, "a1", 0)
	g.Expect(f.after(time.Hour)).To(Equal(reasons{"a": "UpToDate", "a1": "WaitingForControlPlane"}))
}

func TestAControlPlaneThatHasPassedProvesNothingForAPausedPool(t *testing.T) {
	f := newFleet(v1alpha1.RolloutPolicySpec{ClusterStages: stages(0)})
	s := f.cluster("s", 0)
	cp, canary := f.controlPlane(s), f.pool(s, "s1", 0)
	f.pool(f.cluster("a", 1), "a1", 0)
	f.after(0)
	canary.Paused = true
	f.after(time.Second)
	f.arrive(cp)
	NewWithT(t).Expect(f.after(time.Hour)).To(HaveKeyWithValue("a1", "WaitingForClusters"))
}

func TestAMachinePoolThatCannotBeHeldIsReportedOutOfTurnAndStalled(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{})
	mp := f.pool(f.cluster("a", 0), "mp", 0)
	mp.Kind = "MachinePool"
	begin(mp)
	mp.Outdated, mp.Unstoppable.Rolls = false, false
	f.freeze()
	f.after(0)
	f.edit(mp, "newer")
	begin(mp)
	before := *mp
	g.Expect(f.after(time.Second)).To(Equal(reasons{"mp": "Rolling"}))
	g.Expect(Events(&before, mp.Record)).To(ContainElement(HaveField("Reason", v1alpha1.OutOfTurnEvent)))
	g.Expect(f.after(30 * time.Minute)).To(Equal(reasons{"mp": "Stalled"}))
}

func TestAnEditThatCannotWaitHasItsTurnOnlyAfterTheEarlierStagesRunItsVersion(t *testing.T) {
	for name, test := range map[string]struct {
		change func(f *fleet, staging, other *Cluster)
		want   preflight.Reason
	}{
		"nothing":             {func(*fleet, *Cluster, *Cluster) {}, ""},
		"a patch behind":      {func(_ *fleet, staging, _ *Cluster) { staging.Version = "v1.31.0" }, "EarlierStageBehind"},
		"a stage of EKS":      {func(_ *fleet, staging, _ *Cluster) { staging.Version = "1.31" }, ""},
		"a freeze":            {func(f *fleet, _, _ *Cluster) { f.freeze() }, "InFreeze"},
		"a stage that rolls":  {func(f *fleet, staging, _ *Cluster) { f.pool(staging, "s1", 0) }, "WaitingForClusters"},
		"another just before": {func(_ *fleet, _, other *Cluster) { other.NoteBegun() }, "WaitingForClusters"},
	} {
		f := newFleet(v1alpha1.RolloutPolicySpec{ClusterStages: stages(0), MaxConcurrentClusters: new(int32(1)), SettleSeconds: new(int32(300))})
		staging, asking, other := f.cluster("s", 0), f.cluster("a", 1), f.cluster("b", 1)
		staging.Version = "v1.31.1"
		for _, c := range f.clusters {
			f.arrive(f.controlPlane(c))
		}
		f.after(0)
		test.change(f, staging, other)
		var got preflight.Reason
		if wait := Turn(Fleet{f.policies, f.runs, f.clusters}, asking.Key, "v1.31.1", f.now); wait != nil {
			got = wait.Reason
		}
		NewWithT(t).Expect(got).To(Equal(test.want), name)
	}
}
