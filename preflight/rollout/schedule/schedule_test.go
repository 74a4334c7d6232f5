package schedule_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/member"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/schedule"
)

func TestAChangeSettlesAndThenGoesStageByStage(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{PoolStages: stages(60), ClusterStages: stages(600), SettleSeconds: new(int32(30))})
	staging, production := f.cluster("staging", 0), f.cluster("production", 1)
	late, general := f.pool(production, "late", 1), f.pool(staging, "general", 1)
	g.Expect(f.after(10 * time.Second)).To(Equal(reasons{"general": "Settling", "late": "WaitingForClusters"}))
	canary := f.pool(staging, "canary", 0)

	g.Expect(f.after(20 * time.Second)).To(Equal(reasons{"canary": "Settling", "general": "WaitingForPools", "late": "WaitingForClusters"}))
	g.Expect(f.plan.WakeAt).To(Equal(f.now.Add(10 * time.Second)))
	g.Expect(f.after(10 * time.Second)).To(HaveKeyWithValue("canary", "Rolling"))
	g.Expect(f.status(0)).To(And(HaveField("State", "Rolling"), HaveField("Stage", "s0/s0"), HaveField("Progress", "0/3"), HaveField("NextWindow", "open")))

	f.finish(canary)
	g.Expect(f.after(0)).To(Equal(reasons{"canary": "Soaking", "general": "WaitingForPools", "late": "WaitingForClusters"}))
	g.Expect(f.message(general)).To(Equal("Its change of `image` waits until the pool stage s0 of RolloutPolicy p0 has passed its own"))
	g.Expect(f.message(canary)).To(Equal("It soaks until 2027-01-09T12:10:40Z (stage s0)"))
	g.Expect(f.after(59 * time.Second)).To(HaveKeyWithValue("general", "WaitingForPools"))
	g.Expect(f.after(time.Second)).To(Equal(reasons{"canary": "Soaking", "general": "Rolling", "late": "WaitingForClusters"}))

	f.finish(general)
	f.after(time.Hour)
	g.Expect(f.after(599 * time.Second)).To(Equal(reasons{"canary": "UpToDate", "general": "Soaking", "late": "WaitingForClusters"}))
	g.Expect(f.after(time.Second)).To(Equal(reasons{"canary": "UpToDate", "general": "UpToDate", "late": "Rolling"}))
	f.finish(late)
	g.Expect(f.after(0)).To(HaveEach("UpToDate"))
	g.Expect(f.run().Ended.Time).To(Equal(f.now))
	g.Expect(f.run().Stages).To(And(HaveLen(3), HaveEach(HaveField("Result", "Passed"))))
	f.after(1800 * time.Second)
	for _, p := range []*member.Member{canary, general, late} {
		g.Expect(f.state(p).Edits).To(ConsistOf(HaveField("Final", true)))
	}
	g.Expect(f.plan.WakeAt).To(BeZero())
}

func TestWhoDelaysALaterStage(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*fleet, *member.Cluster, *member.Member)
		want   string
	}{
		"a pool with nothing to do": {func(f *fleet, _ *member.Cluster, p *member.Member) { f.finish(p) }, "Rolling"},
		"a pool that is paused later": {func(f *fleet, _ *member.Cluster, p *member.Member) {
			f.after(0)
			f.now = f.now.Add(time.Second)
			p.Paused = true
		}, "Untried"},
		"a pool that is emptied later": {func(f *fleet, _ *member.Cluster, p *member.Member) {
			f.after(0)
			f.now = f.now.Add(time.Second)
			p.Sets, p.Outdated, p.Empty = p.Sets[1:], false, true
		}, "Untried"},
		"a pool whose change is to come": {func(_ *fleet, _ *member.Cluster, p *member.Member) {
			p.Template, p.Sets, p.Outdated, p.Managed, p.AwaitsTopology = "old", p.Sets[:1], false, true, true
			p.Sets[0].Newest = true
		}, "WaitingForClusters"},
		"a pool that is deleted, having begun": {func(f *fleet, c *member.Cluster, _ *member.Member) { f.after(0); c.Members = nil }, "Untried"},
		"a pool that was paused before":        {func(_ *fleet, _ *member.Cluster, p *member.Member) { p.Paused = true }, "Untried"},
		"a held pool":                          {func(_ *fleet, _ *member.Cluster, p *member.Member) { p.Held = true }, "WaitingForClusters"},
		"a pool that is being moved":           {func(_ *fleet, _ *member.Cluster, p *member.Member) { p.Stale = true }, "WaitingForClusters"},
		"an upgrade of another kind":           {func(f *fleet, c *member.Cluster, p *member.Member) { f.finish(p); c.Upgrading = true }, "Rolling"},
		"a halted pool, even if paused":        {func(f *fleet, _ *member.Cluster, p *member.Member) { f.after(0); f.fail(p, "a", "b"); p.Paused = true }, "Halted"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(v1alpha1.RolloutPolicySpec{ClusterStages: stages(600)})
			staging := f.cluster("staging", 0)
			test.change(f, staging, f.pool(staging, "first", 0))
			f.pool(f.cluster("production", 1), "second", 0)
			NewWithT(t).Expect(f.after(0)).To(HaveKeyWithValue("second", test.want))
		})
	}
}

func TestAPoolThatIsHeldBeforeItHasBegunCountsAgainstNoLimit(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{MaxConcurrentPools: new(int32(1))})
	c := f.cluster("a", 0)
	held, unapproved, free := f.pool(c, "a", 0), f.pool(c, "b", 0), f.pool(c, "c", 0)
	held.Held, unapproved.AwaitsApproval = true, true
	f.after(0)
	g.Expect([]bool{f.rolls(held), f.rolls(unapproved), f.rolls(free)}).To(Equal([]bool{false, false, true}))
	g.Expect([]bool{f.state(held).HooksMayRun, f.state(unapproved).HooksMayRun}).To(Equal([]bool{false, true}))

	unapproved.AwaitsApproval = false
	free.Held, free.Replacing = true, true
	g.Expect(f.after(0)).To(HaveKeyWithValue("b", "WaitingForPools"), "a replacement is under way")
	free.Replacing = false
	f.after(0)
	g.Expect([]bool{f.rolls(unapproved), f.rolls(free)}).To(Equal([]bool{true, false}))
}

func TestAnAdmissionEndsWithItsWindowAndAnInterruptedPoolGoesOnFirst(t *testing.T) {
	g := NewWithT(t)
	f := newFleet(v1alpha1.RolloutPolicySpec{MaxConcurrentPools: new(int32(1)), Windows: []v1alpha1.Window{{Start: "12:00", End: "13:00"}}})
	c := f.cluster("a", 0)
	interrupted := f.pool(c, "z", 0)
	f.after(0)
	g.Expect(f.state(interrupted).Until.Time).To(Equal(f.now.Add(time.Hour)))
	f.after(time.Second)
	f.pool(c, "a", 0)
	g.Expect(f.after(time.Hour)).To(HaveEach("OutsideWindow"))
	g.Expect(f.message(interrupted)).To(HaveSuffix("2027-01-10T12:00:00Z"))
	g.Expect(f.status(0).NextWindow).To(Equal("2027-01-10T12:00:00Z"))
	g.Expect(f.after(23 * time.Hour)).To(Equal(reasons{"z": "Rolling", "a": "WaitingForPools"}))

	f.policies[0].Spec.Freezes = []v1alpha1.Freeze{{From: metav1.NewTime(f.now), Until: metav1.NewTime(f.now.Add(time.Minute)), Reason: "peak\nsales"}}
	g.Expect(f.after(0)).To(HaveEach("InFreeze"))
	g.Expect(f.message(interrupted)).To(ContainSubstring(`"peak\nsales"`))

	f.policies[0].Spec.Windows[0].TimeZone = "Mars/Olympus"
	g.Expect(f.after(time.Minute)).To(HaveEach("OutsideWindow"))
	g.Expect(f.status(0).Conditions).To(ContainElement(HaveField("Reason", "InvalidWindow")))
}

func TestAHaltAndWhatEndsIt(t *testing.T) {
	for name, test := range map[string]struct {
		end          func(*fleet, *member.Member)
		want, others string
	}{
		"time does not": {func(*fleet, *member.Member) {}, "Halted", "Halted"},
		"nor do Machines that have just recovered": {func(f *fleet, p *member.Member) { f.finish(p); p.Newest().Unhealthy = nil }, "Halted", "Halted"},
		"a new template, which waits its turn":     {func(f *fleet, p *member.Member) { f.edit(p, "fixed") }, "OutsideWindow", "Halted"},
		"a resume of the pool, likewise":           {func(_ *fleet, p *member.Member) { p.ResumeAsked = true }, "OutsideWindow", "WaitingForPools"},
		"a resume of all":                          {func(f *fleet, _ *member.Member) { f.decide(resume) }, "OutsideWindow", "OutsideWindow"},
		"a revert, at once":                        {func(f *fleet, p *member.Member) { f.edit(p, "old") }, "Rolling", "Halted"},
	} {
		t.Run(name, func(t *testing.T) {
			g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{PoolStages: stages(0), Windows: []v1alpha1.Window{{Start: "12:00", End: "13:00"}}})
			c := f.cluster("a", 0)
			canary, beside := f.pool(c, "canary", 0), f.pool(c, "beside", 0)
			f.pool(c, "general", 1)
			f.after(0)
			f.fail(canary, "m1")
			canary.Newest().Unhealthy = append(canary.Newest().Unhealthy, member.Unhealthy{Name: "m2", Since: f.now})
			g.Expect(f.after(1799 * time.Second)).To(HaveKeyWithValue("canary", "Rolling"))
			g.Expect(f.plan.WakeAt).To(Equal(f.now.Add(time.Second)))
			g.Expect(f.after(time.Second)).To(Equal(reasons{"canary": "Halted", "beside": "Halted", "general": "Halted"}))
			g.Expect(f.message(canary)).To(ContainSubstring("Machine m1 broke, and Machine m2"))
			g.Expect(f.rolls(beside)).To(BeFalse())

			f.after(time.Hour)
			test.end(f, canary)
			g.Expect(f.after(0)).To(And(HaveKeyWithValue("canary", test.want), HaveKeyWithValue("general", test.others)))
		})
	}
}

func TestAFailureTakesAPassBack(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{ClusterStages: stages(60), Halt: v1alpha1.Halt{MaxFailures: 1, ProgressDeadlineSeconds: 7200}})
	early, slow := f.pool(f.cluster("a", 0), "early", 0), f.pool(f.cluster("b", 0), "slow", 0)
	f.pool(f.cluster("c", 1), "production", 0)
	f.after(0)
	f.finish(early)
	f.after(0)
	f.finish(slow)
	f.after(time.Hour)
	f.fail(early, "m")
	g.Expect(f.after(59 * time.Second)).To(Equal(reasons{"early": "Halted", "slow": "Soaking", "production": "Halted"}))

	early.Newest().Unhealthy = nil
	f.decide(resume)
	g.Expect(f.after(time.Hour)).To(HaveKeyWithValue("production", "WaitingForClusters"), "the soak begins anew")
	g.Expect(f.after(time.Minute)).To(HaveKeyWithValue("production", "Rolling"))
}

func TestPoliciesThatOrderTwoPoolsBothWaysSaySoAndDoNotHang(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{PoolStages: stages(0, 0)}, v1alpha1.RolloutPolicySpec{PoolStages: stages(0)})
	c := f.cluster("a", 0, 0)
	first, x, y := f.pool(c, "first", 0, -1), f.pool(c, "x", 2, 0), f.pool(c, "y", 1, 1)
	g.Expect(f.after(0)).To(Equal(reasons{"first": "Rolling", "x": "WaitingForPools", "y": "WaitingForPools"}), "neither overtakes a pool outside the cycle")
	for i := range 2 {
		g.Expect(f.status(i).Conditions).To(ContainElement(And(HaveField("Reason", "PoliciesDisagree"), HaveField("Message", ContainSubstring("ns/x, ns/y in")))))
	}
	f.finish(first)
	g.Expect(f.after(0)).To(Equal(reasons{"first": "UpToDate", "x": "WaitingForPools", "y": "Rolling"}))
	f.finish(y)
	f.after(0)
	g.Expect(f.rolls(x)).To(BeTrue())
}

func TestATopologyKeepsItsOwnLimitAndOrderWithinTheStages(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{PoolStages: stages(0)}, v1alpha1.RolloutPolicySpec{})
	c := f.cluster("a", 0)
	pools := []*member.Member{f.pool(c, "z", 1), f.pool(c, "unselected"), f.pool(c, "a", 1), f.pool(c, "canary", 0)}
	for i, p := range pools {
		p.Entry = i + 1
		upgrade(p, "v1.31.1")
	}
	for _, next := range []int{1, 3, 0, 2} {
		f.after(0)
		for i, p := range pools {
			g.Expect(f.rolls(p)).To(Equal(i == next), "%s, in the turn of %s", p.Name, pools[next].Name)
		}
		f.finish(pools[next])
	}
	g.Expect(f.status(1).Conditions).To(ConsistOf(HaveField("Reason", "NothingSelected")))
}

func TestAControlPlaneMayNotPassTheOldestOfAnEarlierStage(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{ClusterStages: stages(0), GuardControlPlanes: true}, v1alpha1.RolloutPolicySpec{ClusterStages: stages(0)})
	for _, minor := range []string{"v1.32", "v1.31", ""} {
		f.cluster("staging"+minor, 0, 0).Minor = minor
	}
	production := f.cluster("production", 1, 1)
	upgrade := preflight.Upgrade{EarlierStages: schedule.MinorsOf(f.clusters).Before(production)}
	g.Expect(upgrade.ObstaclesTo(preflight.Version{Major: 1, Minor: 31})).To(BeEmpty())
	g.Expect(upgrade.ObstaclesTo(preflight.Version{Major: 1, Minor: 32})).To(ConsistOf(And(HaveField("Reason", "EarlierStageBehind"), HaveField("Version", "v1.31"))))
	g.Expect(schedule.MinorsOf(f.clusters).Before(f.clusters[0])).To(BeEmpty())
	f.clusters[2].Minor = preflight.UnknownMinor
	upgrade.EarlierStages = schedule.MinorsOf(f.clusters).Before(production)
	g.Expect(upgrade.ObstaclesTo(preflight.Version{Major: 1, Minor: 31})).To(ConsistOf(HaveField("Message", ContainSubstring("cannot be read"))))
}

func TestAnAuditedPoolGetsNoStateAndAnOverriddenOneNeedNotBeAdmitted(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{MaxConcurrentPools: new(int32(1)), PoolStages: stages(0)})
	c := f.cluster("a", 0)
	audited, enforced, overridden, late := f.pool(c, "a", 0), f.pool(c, "b", 0), f.pool(c, "c", 1), f.pool(c, "d", 1)
	audited.Audited, late.Audited, overridden.Override = true, true, &preflight.Override{Name: "o", Since: f.now}
	g.Expect(f.after(0)).To(HaveKeyWithValue("c", "WaitingForPools"), "it keeps to the limit")
	*f.policies[0].Spec.MaxConcurrentPools = 2
	g.Expect(f.after(0)).To(HaveKeyWithValue("c", "Rolling"))
	g.Expect(c.State.Spec.Members).To(HaveExactElements(HaveField("Name", "b"), HaveField("Name", "c")))
	g.Expect(f.message(late)).To(HavePrefix("Audit mode, or this would hold: Its change"))
	g.Expect([]bool{f.rolls(enforced), f.rolls(overridden)}).To(Equal([]bool{true, false}))
	overridden.Override = nil
	g.Expect(f.after(0)).To(HaveKeyWithValue("c", "WaitingForPools"))
}

func TestAMemberThatSettlesSaysWhatItWillWaitForNextAndNothingRollsEarly(t *testing.T) {
	g := NewWithT(t)
	approval := v1alpha1.Stage{Name: "approved", Approval: v1alpha1.ApprovalRequired}
	f := newFleet(v1alpha1.RolloutPolicySpec{SettleSeconds: new(int32(60)), MaxConcurrentPools: new(int32(1)), MaxConcurrentClusters: new(int32(1)), ClusterStages: append(stages(0), approval)})
	a := f.cluster("a", 0)
	first := f.pool(a, "a1", 0)
	f.pool(a, "a2", 0)
	f.pool(f.cluster("b", 0), "b1", 0)
	f.pool(f.cluster("c", 1), "c1", 0)
	foreseen := reasons{"a1": "Settling", "a2": "WaitingForPools", "b1": "WaitingForClusters", "c1": "WaitingForClusters"}
	g.Expect(f.after(0)).To(Equal(foreseen))
	g.Expect(f.rolls(first)).To(BeFalse())
	before := f.plan
	foreseen["a1"] = "Rolling"
	g.Expect(f.after(time.Minute)).To(Equal(foreseen))
	for _, name := range []string{"b", "c"} {
		key := client.ObjectKey{Namespace: "ns", Name: name}
		g.Expect(f.plan.Members[key][0].Condition).To(Equal(before.Members[key][0].Condition), "it is not written again")
	}
}

func TestAMemberThatSettlesAsksNobodyYetAndKeepsNoOtherFromItsPlace(t *testing.T) {
	g := NewWithT(t)
	f := newFleet(v1alpha1.RolloutPolicySpec{SettleSeconds: new(int32(60)), ClusterStages: []v1alpha1.Stage{{Name: "approved", Approval: v1alpha1.ApprovalRequired}}})
	f.pool(f.cluster("a", 0), "a1", 0)
	g.Expect(f.after(0)).To(Equal(reasons{"a1": "Settling"}))

	f = newFleet(v1alpha1.RolloutPolicySpec{SettleSeconds: new(int32(60)), MaxConcurrentClusters: new(int32(1))})
	editedAgain := f.pool(f.cluster("a", 0), "a1", 0)
	f.pool(f.cluster("b", 0), "b1", 0)
	f.after(0)
	f.after(30 * time.Second)
	f.edit(editedAgain, "newer")
	f.after(0)
	g.Expect(f.after(30 * time.Second)).To(Equal(reasons{"a1": "WaitingForClusters", "b1": "Rolling"}))
}

func TestEachPolicyOfAMemberThatFailsReportsItsOwnHalt(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{}, v1alpha1.RolloutPolicySpec{})
	p := f.pool(f.cluster("a", 0, 0), "w", 0, 0)
	f.after(0)
	f.now = f.now.Add(time.Minute)
	f.fail(p, "m1", "m2", "m3")
	g.Expect(f.after(0)).To(Equal(reasons{"w": "Halted"}))
	g.Expect([]string{f.status(0).Halt, f.status(1).Halt}).To(HaveEach(ContainSubstring("ns/w is halted")))
}
