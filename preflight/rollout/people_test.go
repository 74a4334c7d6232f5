package rollout

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// decide does what the CLI and the webhook do, a second later.
func (f *fleet) decide(d v1alpha1.RunDecision) {
	key := client.ObjectKeyFromObject(f.policies[0])
	if last := f.runs[key]; last == nil || !last.Spec.Ended.IsZero() {
		f.runs[key] = &v1alpha1.RolloutRun{Spec: *NextRun(f.policies[0], last)}
	}
	f.now = f.now.Add(time.Second)
	d.By, d.Time = "someone", micro(f.now)
	f.run().Decisions = append(f.run().Decisions, d)
	f.now = f.now.Add(time.Second)
}

func (f *fleet) attention() []Attention {
	return f.plan.Attention[client.ObjectKeyFromObject(f.policies[0])]
}

func withApproval() *fleet {
	f := newFleet(v1alpha1.RolloutPolicySpec{ClusterStages: stages(0, 0)})
	f.policies[0].Spec.ClusterStages[1].Approval = v1alpha1.ApprovalRequired
	return f
}

var (
	approve = v1alpha1.RunDecision{Action: v1alpha1.ApproveAction, Stage: "s1"}
	stop    = v1alpha1.RunDecision{Action: v1alpha1.StopAction, Reason: "an incident"}
	resume  = v1alpha1.RunDecision{Action: v1alpha1.ResumeAction}
)

func TestAnApprovalIsAskedForAheadOfTheWindowAndLapsesWithItsChange(t *testing.T) {
	g, f := NewWithT(t), withApproval()
	production := f.cluster("b", 1)
	first, second := f.pool(f.cluster("a", 0), "a", 0), f.pool(production, "b", 0)
	g.Expect(f.after(0)).To(HaveKeyWithValue("b", "WaitingForClusters"))
	f.finish(first)
	f.freeze()
	g.Expect(f.after(0)).To(HaveKeyWithValue("b", "AwaitingApproval"))
	g.Expect(f.attention()).To(Equal([]Attention{{"AwaitingApproval", "s1", production.Key}}))
	f.decide(approve)
	g.Expect(f.after(0)).To(HaveKeyWithValue("b", "InFreeze"))
	g.Expect(f.attention()).To(BeEmpty())

	// A MachineSet that is used again is older than the approval.
	f.edit(second, "other")
	second.Changed = f.now.Add(-time.Hour)
	g.Expect(f.after(0)).To(HaveKeyWithValue("b", "AwaitingApproval"))
	f.decide(approve)
	f.policies[0].Spec.Freezes = nil
	g.Expect(f.after(0)).To(HaveKeyWithValue("b", "Rolling"))
}

func TestAnEditThatIsRefusedIsApprovedByItsVersionEvenAfterTheRunHasEnded(t *testing.T) {
	g, f := NewWithT(t), withApproval()
	c := f.cluster("b", 1)
	cp, staging := f.controlPlane(c), f.pool(f.cluster("a", 0), "a", 0)
	f.arrive(cp)
	cp.To.Version = "v1.31.0"
	f.after(0)
	turn := func(version string) *preflight.Wait {
		stored := *cp
		defer func() { *cp = stored }()
		return Turn(Fleet{f.policies, f.runs, f.clusters}, c.Key, version, f.now)
	}
	f.decide(approve)
	f.decide(v1alpha1.RunDecision{Action: v1alpha1.ApproveAction, Stage: "s1", Version: "v1.32.0"})
	f.finish(staging)
	f.after(0)
	g.Expect(f.run().Ended).NotTo(BeZero())
	g.Expect(turn("v1.32.1").Message).To(HaveSuffix("rollout approve -n ns p0 s1 --version v1.32.1"))
	g.Expect(turn("v1.32.0")).To(BeNil())

	cp.Template, cp.To.Version, cp.Outdated = "v1.32.0", "v1.32.0", true
	begin(cp)
	pool := f.pool(c, "pool", 0)
	f.after(0)
	f.arrive(cp)
	g.Expect(f.after(10 * time.Minute)).To(HaveKeyWithValue("pool", "Rolling"))
	f.edit(pool, "later")
	g.Expect(f.after(0)).To(HaveKeyWithValue("pool", "AwaitingApproval"))
}

func TestAStopOutranksOlderOverridesAndEveryChangeUntilItIsResumed(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{})
	c := f.cluster("a", 0)
	plain, overridden, failed := f.pool(c, "plain", 0), f.pool(c, "overridden", 0), f.pool(f.cluster("b", 0), "failed", 0)
	f.after(0)
	f.fail(failed, "x", "y")
	f.after(time.Second)
	overridden.Override, failed.Override = &preflight.Override{Name: "o", Since: f.now.Add(time.Second)}, &preflight.Override{Name: "o", Since: f.now}
	g.Expect(f.after(0)).To(Equal(reasons{"plain": "Halted", "overridden": "Rolling", "failed": "Rolling"}))

	f.decide(stop)
	halted := reasons{"plain": "Halted", "overridden": "Halted", "failed": "Halted"}
	g.Expect(f.after(0)).To(Equal(halted))
	f.edit(plain, "newer")
	delete(f.runs, client.ObjectKeyFromObject(f.policies[0]))
	g.Expect(f.after(time.Hour)).To(Equal(halted))
	g.Expect(f.message(plain)).To(ContainSubstring(`stopped by someone ("an incident")`))
	overridden.Override = &preflight.Override{Name: "later", Since: f.now}
	g.Expect(f.after(0)).To(HaveKeyWithValue("overridden", "Rolling"))
	failed.Unhealthy = nil
	f.decide(resume)
	g.Expect(f.after(0)).To(HaveEach("Rolling"))
}

func TestAStopWithNoRunOpenHaltsTheNextOne(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{})
	pool := f.pool(f.cluster("a", 0), "a", 0)
	f.finish(pool)
	f.after(0)
	f.decide(stop)
	g.Expect(f.after(24 * time.Hour)).To(HaveEach("UpToDate"))
	g.Expect(f.run()).To(And(HaveField("Started", BeZero()), HaveField("Ended", BeZero())))
	g.Expect(f.status(0).State).To(Equal("Halted"))
	g.Expect(f.attention()).To(Equal([]Attention{{Reason: "Stopped"}}))

	f.edit(pool, "newer")
	g.Expect(f.after(0)).To(HaveEach("Halted"))
	pool.Template, pool.Outdated = "new", false
	g.Expect(f.after(time.Hour)).To(HaveEach("UpToDate"))
	g.Expect(IsHalted(f.run())).To(BeTrue(), "a revert ends no stop")
	f.decide(resume)
	f.after(0)
	g.Expect(f.run().Ended).NotTo(BeZero())
}

func TestAHistoryHasOneEntryForEachRolloutOfTheRunsThatAreKept(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{HistoryLimit: 2})
	pool, history := f.pool(f.cluster("a", 0), "a", 0), &v1alpha1.RolloutHistory{}
	step := func(d time.Duration) {
		f.now = f.now.Add(d)
		before := *pool
		f.step(func() bool { return true })
		entries, keep := f.plan.Entries(&before, pool.Record, f.now)
		for _, entry := range entries {
			AddToHistory(history, entry, keep)
		}
	}
	for _, version := range []string{"1", "2", "3"} {
		pool.To.Version = version
		step(0)
		f.finish(pool)
		step(time.Minute)
		step(time.Hour)
		f.edit(pool, observe.Template(version))
	}
	g.Expect(history.Entries).To(HaveExactElements(
		And(HaveField("Run", int32(2)), HaveField("From.Version", "1"), HaveField("To.Version", "2"), HaveField("Result", "Rolled")),
		And(HaveField("Run", int32(3)), HaveField("Ended.Time", history.Entries[1].Time.Add(time.Minute))),
	))
	step(0)
	f.edit(pool, "fix")
	step(time.Minute)
	g.Expect(history.Entries[1:]).To(HaveExactElements(HaveField("Result", "Superseded"), HaveField("Result", "Rolling")))
}

// A fleet whose Machines take the time that the estimate assumes is driven by the scheduler itself.
func TestTheEarliestFinishIsWhenTheSchedulerFinishes(t *testing.T) {
	g := NewWithT(t)
	f := newFleet(v1alpha1.RolloutPolicySpec{
		ClusterStages: stages(3600), PoolStages: stages(600), MaxConcurrentClusters: new(int32(2)), MaxConcurrentPools: new(int32(1)), SettleSeconds: new(int32(300)),
		Freezes: []v1alpha1.Freeze{{From: metav1.Date(2027, 1, 9, 13, 0, 0, 0, time.UTC), Until: metav1.Date(2027, 1, 10, 0, 0, 0, 0, time.UTC)}},
	})
	var members []*Member
	for i, name := range []string{"s", "a", "b"} {
		c := f.cluster(name, min(i, 1))
		members = append(members, f.pool(c, name+"1", 0), f.pool(c, name+"2", 1), f.pool(c, name+"3", 1))
	}
	states, report, progress := f.after(0), &Report{}, progressOfPolicy(f.policies[0])
	for _, c := range f.clusters {
		for _, m := range c.Members {
			report.add(progress, c.Stages[0], m.Stages[0].Stage, &PoolProgress{Ref: m.Ref, Cluster: c.Key.Name, Reason: states[m.Name], Changed: m.Changed, Replicas: 1, member: m})
		}
	}
	progress.estimateFinish(f.policies[0], f.now)
	g.Expect(progress.Assumptions).To(ConsistOf(HavePrefix("replacing a Machine takes 5m")))

	for slices.ContainsFunc(members, func(m *Member) bool { return m.Outdated }) {
		f.now = f.now.Add(time.Minute)
		for _, m := range members {
			if m.Record.Granted && f.now.Sub(m.Record.Started) >= assumedMachineTime {
				f.finish(m)
			}
		}
		f.after(0)
	}
	g.Expect(progress.EarliestFinish).To(Equal(f.now))
	for _, stage := range progress.Stages {
		for _, p := range stage.Members {
			g.Expect(p.EarliestStart).To(Equal(p.member.Record.Started), p.Name)
		}
	}
}

func TestAHaltIsOneHaltThoughItsRunIsStoredAPlanBeforeItsMember(t *testing.T) {
	g, f := NewWithT(t), newFleet(v1alpha1.RolloutPolicySpec{})
	p := f.pool(f.cluster("a", 0), "w", 0)
	f.after(time.Second)
	f.after(time.Second)
	f.fail(p, "m1", "m2")
	writes := 0
	f.step(func() bool { writes++; return writes == 1 })
	g.Expect(f.run().Halts).To(HaveLen(1))
	g.Expect(p.Record.Halted).To(BeFalse())

	g.Expect(f.after(time.Second)).To(HaveKeyWithValue("w", v1alpha1.HaltedReason))
	g.Expect(f.status(0).Halt).To(ContainSubstring("m1"))
	p.ResumeAsked, p.Unhealthy = true, nil
	f.after(time.Second)
	g.Expect(IsHalted(f.run())).To(BeFalse(), "resuming the member ends the run's halt")
}
