package e2e

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

var rolloutsOnly = feature.Gates{Rollouts: true}

// frozen is a policy under which nothing rolls for the next day.
func frozen() v1alpha1.RolloutPolicySpec {
	return v1alpha1.RolloutPolicySpec{Freezes: []v1alpha1.Freeze{{
		From: metav1.NewTime(time.Now().Add(-time.Hour)), Until: metav1.NewTime(time.Now().Add(24 * time.Hour)), Reason: "peak sales",
	}}}
}

// poolsOnly lets a test move control planes as it likes.
func poolsOnly(spec v1alpha1.RolloutPolicySpec) v1alpha1.RolloutPolicySpec {
	spec.ControlPlanes = v1alpha1.IgnoreControlPlanes
	return spec
}

func (e *env) thaw(policy *v1alpha1.RolloutPolicy) {
	drive.Edit(e.Env, policy, func(p *v1alpha1.RolloutPolicy) { p.Spec.Freezes = nil })
}

func TestAPoolThatWaitsGrowsShrinksAndHealsFromWhatItRuns(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		sandbox  *shared
		gates    feature.Gates
		strategy drive.Option
	}{
		"with surge, and no other gate, beside the built-in checks": {beside, rolloutsOnly, drive.Rolling(2, 0)},
		"without surge, and with every gate":                        {instead, sandbox.AllGates, drive.Rolling(0, 2)},
	} {
		t.Run(name, func(t *testing.T) {
			e := test.sandbox.namespace(t).startManager(managerWith(test.gates))
			c := e.Cluster("a", v131)
			p := c.Pool("w", v131, 2, drive.Kubeadm, test.strategy, drive.Annotated(clusterv1.AutoscalerMaxSizeAnnotation, "9")).Settle(2, v131)
			old, policy := p.Names(), e.RolloutPolicy("p", poolsOnly(frozen()))
			e.Eventually(p.Admitted).Should(says("True UpToDate"))

			// The pool is ahead of its control plane, as when the guard has refused that its part of the commit.
			p.SetVersion(v132)
			e.Eventually(p.Admitted).Should(says("False InFreeze", "peak sales", policy.Spec.Freezes[0].Until.UTC().Format(time.RFC3339)))
			e.SetNodeReady(old[0], false)
			e.expectQuiet()
			e.Expect(p.Names()).To(Equal(old), "with no health check, nothing condemns a Machine")
			e.SetNodeReady(old[0], true)
			e.Expect(e.cli("status", "a")).To(prints("can grow, from its old MachineSet", "Wait    RolloutPolicy", "peak sales"))

			e.Expect(p.TryScale(3)).To(BeEmpty(), "the autoscaler gets no refusal and no warning")
			p.Settle(3, v131).Scale(2)
			e.Eventually(p.Names).Should(Equal(old))
			c.HealthCheck(p)
			e.SetNodeReady(old[0], false)
			e.Eventually(p.Names).ShouldNot(ContainElement(old[0]))
			old = p.Settle(2, v131).Names()

			// kubeadm can no longer join at the old minor.
			c.Upgrade(v132)
			p.Scale(3)
			e.Eventually(p.Versions).Should(Equal([]string{v131, v131, v132}))
			p.Scale(2)
			e.Eventually(p.Names).Should(Equal(old))
			e.SetNodeReady(old[0], false)
			e.Eventually(p.Versions).Should(Equal([]string{v131, v132}))
			e.Consistently(p.Names).Should(And(HaveLen(2), ContainElement(old[1])))

			if test.gates == rolloutsOnly {
				e.Delete(policy)
			} else {
				e.restart(feature.Gates{})
			}
			p.Settle(2, v132)
			e.Eventually(e.traces).Should(BeEmpty())
		})
	}
}

func TestAPoolWhoseOldTemplateIsPrunedHealsFromTheNewOne(t *testing.T) {
	rolloutTest(t, func(e *env) {
		p := e.ManagedCluster("a", v131).Pool("w", v131, 2).Settle(2, v131)
		e.RolloutPolicy("p", frozen())
		p.SetImage("second")
		e.Eventually(p.Admitted).Should(says("False InFreeze"))
		// Under InPlaceUpdates, Cluster API creates no new MachineSet without the old template, with or without us.
		e.Eventually(p.Sets).Should(HaveLen(2))
		e.Delete(cloud.Machine.Template().New(e.Namespace, "default"))
		e.Delete(p.Machine(p.Names()[0]))
		e.Eventually(p.Images).Should(Equal([]string{"default", "second"}))
		e.Consistently(p.Images).Should(Equal([]string{"default", "second"}))
	})
}

func TestAPoolGrowsFromItsOldVersionWhileAPreUpgradeHookWaits(t *testing.T) {
	rolloutTest(t, func(e *env) {
		p := e.ManagedCluster("a", v1311).Pool("w", v131, 1).Settle(1, v131)
		e.Hook("approval", v1alpha1.PreUpgrade)
		p.SetVersion(v1311)
		e.Eventually(e.hooks(p.Object)).Should(says("False Waiting", "to complete it"))
		p.Scale(2)
		p.Settle(2, v131)
		e.Expect(e.cli("hook", "complete", "md/w", "approval")).To(prints())
		p.Settle(2, v1311)
	})
}

func TestAPolicyThatComesInMidRolloutStopsItAtTheNextMachineEvenThroughAnOutage(t *testing.T) {
	long(t)
	e := start(t, sandbox.AllGates)
	p := e.ManagedCluster("a", v1311).Pool("w", v131, 3).Settle(3, v131)
	hook := e.Hook("slow", v1alpha1.PostSchedule)
	p.SetVersion(v1311)
	e.Eventually(p.Versions).Should(Equal([]string{v131, v131, v131, v1311}))

	policy := e.RolloutPolicy("p", frozen())
	e.Eventually(p.Admitted).Should(says("False InFreeze"))
	e.Delete(hook)
	stopped := []string{v131, v131, v1311}
	e.Eventually(p.Versions).Should(Equal(stopped), "the replacement that was under way is finished")
	e.Consistently(p.Versions).Should(Equal(stopped))

	kept := p.Names()
	e.Must(e.manager.Kill())
	e.Annotate(p.Object, "example.com/edited", "")
	e.Eventually(e.Events(p.Object, "FailedUpdate")).Should(ContainElement(mentions("the preflight manager did not answer")))
	e.Expect(p.Names()).To(ContainElements(kept))

	e.restart(sandbox.AllGates)
	e.thaw(policy)
	p.Settle(3, v1311)
	e.Eventually(p.Admitted).Should(says("True UpToDate"))
}

func TestAnApprovalIsAskedForInThePoolsTurnAndCountsAgainstNoLimit(t *testing.T) {
	e := start(t, sandbox.AllGates)
	c := e.ManagedCluster("a", v1311)
	approved, other := c.Pool("a", v131, 1).Settle(1, v131), c.Pool("b", v131, 1).Settle(1, v131)
	e.Hook("approval", v1alpha1.PreUpgrade, drive.For(approved))
	spec := frozen()
	spec.MaxConcurrentPools = new(int32(1))
	policy := e.RolloutPolicy("p", spec)
	approved.SetVersion(v1311)
	other.SetVersion(v1311)
	e.Eventually(approved.Admitted).Should(says("False InFreeze"))
	e.Eventually(e.hooks(approved.Object)).Should(says("False Waiting", "waits for its turn"))

	e.thaw(policy)
	e.Eventually(e.hooks(approved.Object)).Should(says("False Waiting", "to complete it"))
	other.Settle(1, v1311)
	e.Expect(approved.Versions()).To(Equal([]string{v131}))
	e.Expect(e.cli("hook", "complete", "md/a", "approval")).To(prints())
	approved.Settle(1, v1311)
}

func TestAnInPlaceRolloutWaitsForItsTurnToo(t *testing.T) {
	long(t)
	e := start(t, rolloutsOnly)
	e.serveUpdater()
	p := e.ManagedCluster("a", v1311).Pool("w", v131, 2, drive.Rolling(0, 1), drive.Bootstrapped).Settle(2, v131)
	policy := e.RolloutPolicy("p", frozen())
	p.SetVersion(v1311)
	e.Eventually(e.Annotations(p.Set(v131))).Should(HaveKey(v1alpha1.ReplicasAskedAnnotation))
	p.Scale(1)
	e.Eventually(p.Versions).Should(Equal([]string{v131}), "a scale-down deletes, and moves nothing")
	e.Consistently(p.Versions).Should(Equal([]string{v131}))
	kept := p.Names()
	e.thaw(policy)
	e.Expect(p.Settle(1, v1311).Names()).To(Equal(kept))
}

func TestPauseStopsAClusterClassRolloutOrSaysThatItCannot(t *testing.T) {
	e := start(t, feature.Gates{Hooks: true})
	c := e.TopologyCluster("a", drive.Worker("w", drive.PlainClass, 2))
	p := c.TopologyPool("w").Settle(2, v131)
	hook := e.Hook("slow", v1alpha1.PostSchedule)
	c.SetTopologyVersion(v1311)
	e.Eventually(p.Versions).Should(Equal([]string{v131, v131, v1311}))
	e.Expect(e.cli("pause", p.MD.Name)).To(failsWith("cannot be stopped", "RolloutControl"))

	e.restart(feature.Gates{Hooks: true, Rollouts: true})
	e.Expect(e.cli("pause", p.MD.Name)).To(prints("its rollout stops"))
	e.Delete(hook)
	e.Eventually(p.Versions).Should(Equal([]string{v131, v1311}))
	e.Consistently(p.Versions).Should(Equal([]string{v131, v1311}))
	e.Expect(e.cli("resume", p.MD.Name)).To(prints("resumed"))
	p.Settle(2, v1311)
}

func TestABadRolloutPolicyIsRefusedWithItsField(t *testing.T) {
	e := start(t, feature.Gates{})
	apply := func(spec string) drive.Output {
		return e.shell(fmt.Sprintf(`echo '{apiVersion: preflight.cluster.x-k8s.io/v1alpha1, kind: RolloutPolicy, metadata: {name: p}, spec: {%s}}' | sed '1i---' | kubectl -n %s apply -f -`, spec, e.Namespace))
	}
	for spec, field := range map[string]string{
		`windows: [{start: "22:00", end: "04:00", timeZone: Europe/Berlyn}]`:            "spec.windows[0].timeZone",
		`windows: [{start: 10pm, end: "04:00"}]`:                                        "spec.windows[0].start",
		`freezes: [{from: "2027-11-30T00:00:00Z", until: "2027-11-25T00:00:00Z"}]`:      "spec.freezes[0].until",
		`freezes: [{from: "2027-11-25T00:00:00+99:00", until: "2027-11-30T00:00:00Z"}]`: "spec.freezes[0].from",
		`poolStages: [{name: a}, {name: a}]`:                                            "spec.poolStages",
		`clusterStages: [{name: a, selector: {matchLabels: {"a b": c}}}]`:               "spec.clusterStages[0].selector",
	} {
		e.Expect(apply(spec)).To(failsWith(field))
	}
	e.Expect(apply("")).To(And(HaveField("Code", 0), HaveField("Stderr", mentions("no effect while the feature gate RolloutControl is off"))))
	e.restart(rolloutsOnly)
	policy := &v1alpha1.RolloutPolicy{ObjectMeta: e.Meta("p")}
	e.Eventually(e.Condition(policy, v1alpha1.ActiveCondition)).Should(says("False NothingSelected"))
	e.Expect(drive.Read(e.Env, policy).Spec).To(And(HaveField("SettleSeconds", HaveValue(BeEquivalentTo(300))), HaveField("Halt.MaxFailures", BeEquivalentTo(2))))
}
