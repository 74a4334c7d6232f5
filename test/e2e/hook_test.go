package e2e

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

type hookSpec = v1alpha1.MachineHookSpec

var (
	hooksOnly = feature.Gates{Hooks: true}

	hangs    = drive.WithJob(corev1.PodRunning)
	succeeds = drive.WithJob(corev1.PodSucceeded)
	fails    = drive.WithJob(corev1.PodFailed)

	pausedPoolKey = v1alpha1.PreDrain.Annotation(v1alpha1.PausedPoolHook)
)

func continues(spec *hookSpec) { spec.FailurePolicy = v1alpha1.Continue }

func whilePaused(spec *hookSpec) { spec.Pools = v1alpha1.PausedPools }

func within(seconds int32) drive.HookOption {
	return func(spec *hookSpec) { spec.TimeoutSeconds = seconds }
}

func only(causes ...v1alpha1.Cause) drive.HookOption {
	return func(spec *hookSpec) { spec.Causes = causes }
}

func (e *env) hooks(obj client.Object) func() string {
	return e.Condition(obj, v1alpha1.LifecycleHooksSucceededCondition)
}

// jobRuns gives "hook/cause" for every Job that there has been.
func (e *env) jobRuns() func() []string {
	jobs := record[*batchv1.Job](e, &batchv1.JobList{})
	return func() (runs []string) {
		for _, job := range jobs() {
			runs = append(runs, job.Labels[v1alpha1.HookLabel]+"/"+drive.JobEnv(job)["PREFLIGHT_CAUSE"])
		}
		return runs
	}
}

// withHook waits until each of a pool's Machines has a hook, and returns them.
func (e *env) withHook(p *drive.Pool, key string) (machines []*clusterv1.Machine) {
	for _, name := range p.Names() {
		machines = append(machines, p.Machine(name))
		e.EventuallyWithOffset(1, e.Annotations(p.Machine(name))).Should(HaveKeyWithValue(key, v1alpha1.HookOwner))
	}
	return machines
}

func (e *env) cordoned(machine string) bool {
	return drive.Read(e.Env, e.Node(machine)).Spec.Unschedulable
}

func TestEachHookRunsOnceInOrderWithTheNodeAsPromised(t *testing.T) {
	e := start(t, sandbox.AllGates)
	c := e.Cluster("a", v132)
	p := c.Pool("w", v131, 2).Settle(2, v131)
	workloads, runs := map[string]*corev1.Pod{}, e.jobRuns()
	for _, name := range p.Names() {
		workloads[name] = e.Workload(name)
	}
	for i, point := range v1alpha1.Points() {
		e.Hook(fmt.Sprint("hook-", i), point, hangs, whilePaused, func(spec *hookSpec) { spec.Job.MountWorkloadKubeconfig = true })
	}
	p.SetPaused(true)
	p.SetVersion(v132)
	e.withHook(p, v1alpha1.PreDrain.Annotation("hook-3"))
	e.Consistently(runs).Should(BeEmpty())
	p.SetPaused(false)

	perMachine := []v1alpha1.Point{v1alpha1.PreSchedule, v1alpha1.PostSchedule, v1alpha1.PreDrain, v1alpha1.PreTerminate}
	order := append(append(append([]v1alpha1.Point{v1alpha1.PreUpgrade}, perMachine...), perMachine...), v1alpha1.PostUpgrade)
	seen := map[string]int{}
	for _, point := range order {
		job := e.RunningJob()
		env := drive.JobEnv(job)
		machine := env["PREFLIGHT_MACHINE"]
		seen[machine]++
		want := map[string]string{
			"PREFLIGHT_NAMESPACE": e.Namespace, "PREFLIGHT_CLUSTER": "a", "PREFLIGHT_POOL": "w", "PREFLIGHT_POINT": string(point),
			"PREFLIGHT_CAUSE": "Rollout", "PREFLIGHT_FROM_VERSION": v131, "PREFLIGHT_TO_VERSION": v132,
			"PREFLIGHT_MACHINE": machine, "PREFLIGHT_NODE": "", "PREFLIGHT_PROVIDER_ID": "", "KUBECONFIG": "/var/run/preflight/workload/kubeconfig",
		}
		if machine != "" {
			want["PREFLIGHT_NODE"], want["PREFLIGHT_PROVIDER_ID"] = e.Node(machine).Name, "sim://"+e.Node(machine).Name
		}
		e.Expect(env).To(Equal(want))
		e.Expect(job.Spec.Template.Spec.Volumes).To(ConsistOf(HaveField("Secret.SecretName", "a-kubeconfig")))

		switch point {
		case v1alpha1.PreUpgrade:
			e.Expect(p.Machines()).To(And(HaveLen(2), HaveEach(HaveField("Spec.Version", v131))))
		case v1alpha1.PreSchedule:
			e.Expect(e.Taints(machine)()).To(ConsistOf(v1alpha1.PreScheduleTaint))
		case v1alpha1.PostSchedule:
			e.Expect(e.Taints(machine)()).To(BeEmpty())
			e.Expect(e.Condition(p.Machine(machine), clusterv1.MachineAvailableCondition)()).NotTo(says("True"))
		case v1alpha1.PreDrain:
			e.Expect(e.cordoned(machine)).To(BeFalse())
			e.Expect(drive.Read(e.Env, workloads[machine]).DeletionTimestamp).To(BeNil())
		case v1alpha1.PreTerminate:
			e.Expect(e.cordoned(machine)).To(BeTrue())
			e.Expect(e.Gone(workloads[machine])()).To(BeTrue())
			e.Expect(drive.Read(e.Env, cloud.Machine.New(e.Namespace, machine)).GetDeletionTimestamp()).To(BeNil())
		case v1alpha1.PostUpgrade:
			e.Expect(p.Machines()).To(And(HaveLen(2), HaveEach(HaveField("Spec.Version", v132))))
			e.Eventually(upgradeable(c)).Should(says("False UpgradeBlocked", "post-upgrade.hook"))
		}
		e.FinishJob(job, corev1.PodSucceeded)
	}

	e.Eventually(upgradeable(c)).Should(says("True"))
	e.Expect(seen).To(And(HaveLen(5), HaveEach(2)), "the pool and each of four Machines has two hooks")
	e.Eventually(e.Annotations(p.Object)).ShouldNot(HaveKey(v1alpha1.WasPausedAnnotation))
	e.Expect(p.Settle(2, v132).Machines()).To(HaveEach(And(HaveField("Spec.ReadinessGates", BeEmpty()), HaveField("Spec.Taints", BeEmpty()))))

	p.Scale(1)
	p.Settle(1, v132)
	e.Expect(runs()).To(HaveLen(len(order)), "the rollout after the pause has ended, and the hooks with it")
}

func TestAPausedPoolDrainsOnlyForScaleDownAndRemediation(t *testing.T) {
	e := start(t, hooksOnly)
	c := e.Cluster("a", v131)
	p := c.Pool("w", v131, 4).Settle(4, v131)
	p.SetPaused(true)
	machines := e.withHook(p, pausedPoolKey)
	stray, surplus, sick, counted := machines[0], machines[1], machines[2], machines[3]

	p.Pick(surplus.Name)
	p.Scale(3)
	e.Eventually(e.Gone(surplus)).Should(BeTrue())

	e.Delete(counted)
	e.Eventually(e.hooks(counted)).Should(says("False Waiting"))
	p.Scale(2)
	e.Eventually(e.Gone(counted)).Should(BeTrue(), "a scale-down takes a waiting Machine as its own")

	e.Delete(stray)
	e.Eventually(e.Events(stray, v1alpha1.DrainWaitingEvent)).Should(ConsistOf(mentions("annotate machine " + stray.Name + " " + pausedPoolKey + "-")))
	// This Node stays ready, so it is the cause that lets its Machine through.
	e.Annotate(sick, clusterv1.RemediateMachineAnnotation, "")
	c.HealthCheck(p)
	e.Eventually(e.Gone(sick)).Should(BeTrue())
	e.Expect(e.hooks(p.Object)()).To(says("False Waiting", "Machine "+stray.Name, "until MachineDeployment w is resumed"))
	e.Expect(e.cordoned(stray.Name)).To(BeFalse())

	e.Eventually(p.Names).Should(HaveLen(1))
	down := e.withHook(p, pausedPoolKey)[0]
	e.Eventually(e.Condition(down, clusterv1.MachineNodeReadyCondition)).Should(says("True"))
	e.Delete(down)
	e.Eventually(e.hooks(down)).Should(says("False Waiting"))
	e.SetNodeReady(down.Name, false)
	e.Eventually(e.Gone(down)).Should(BeTrue(), "there is nothing to protect on a Node that is down")

	p.SetPaused(false)
	e.Eventually(e.Gone(stray)).Should(BeTrue())
	e.Expect(p.Settle(2, v131).Machines()).To(HaveEach(HaveField("Annotations", Not(HaveKey(pausedPoolKey)))))
}

func TestABlockedHookCostsThePoolNoOldWorker(t *testing.T) {
	t.Parallel()
	for point, strategy := range map[v1alpha1.Point]drive.Option{v1alpha1.PreUpgrade: drive.Rolling(0, 2), v1alpha1.PreSchedule: drive.Rolling(1, 0)} {
		t.Run(string(point), func(t *testing.T) {
			e := start(t, sandbox.AllGates)
			p := e.ManagedCluster("a", v132).Pool("w", v131, 2, strategy, drive.Annotated(skipKey, "All")).Settle(2, v131)
			workers := p.Names()
			h := e.Hook("check", point, fails)

			p.SetVersion(v132)
			e.Eventually(e.hooks(p.Object)).Should(says("False HookFailed", string(point)+" hook check failed"))
			e.Consistently(p.Names).Should(ContainElements(workers))
			if point == v1alpha1.PreUpgrade {
				e.Expect(p.Passed()).To(mentions("grows and heals from its old template", "PreUpgradeHook", "one has failed"))
			}

			e.Delete(h)
			p.Settle(2, v132)
		})
	}
}

func TestANodeThatNeverPassedItsHookTakesNoPodsOnItsWayOut(t *testing.T) {
	e := start(t, hooksOnly)
	e.Hook("smoke", v1alpha1.PreSchedule, hangs)
	e.Hook("h", v1alpha1.PreDrain)
	p := e.ManagedCluster("a", v131).Pool("w", v131, 1)
	m := p.Machine(drive.JobEnv(e.RunningJob())["PREFLIGHT_MACHINE"])

	p.Scale(0)
	e.Eventually(e.hooks(m)).Should(And(mentions("PreDrain hook h has until"), Not(mentions("smoke"))))
	e.Eventually(e.RunningJobs).Should(BeEmpty())
	e.Consistently(e.Taints(m.Name)).Should(ConsistOf(v1alpha1.PreScheduleTaint))
	e.Unannotate(m, hookKey)
	e.Eventually(e.Gone(m)).Should(BeTrue())
}

func TestAnyonesPreUpgradeAnnotationHoldsAVersionRollout(t *testing.T) {
	e := start(t, sandbox.AllGates)
	key := v1alpha1.PreUpgrade.Annotation("backup")
	p := e.ManagedCluster("a", v132).Pool("w", v131, 1, drive.Rolling(0, 1), drive.Annotated(key, "mine")).Settle(1, v131)
	worker := p.Names()
	p.SetVersion(v132)
	e.Eventually(p.Passed).Should(mentions("PreUpgradeHook", "(backup)"))
	e.Consistently(p.Names).Should(Equal(worker))
	e.Unannotate(p.Object, key)
	p.Settle(1, v132)
}

func TestCausesPickTheMachines(t *testing.T) {
	e := start(t, hooksOnly)
	c := e.Cluster("a", v131)
	p := c.Standalone("w", v131, 0)
	runs := e.jobRuns()
	e.Hook("born", v1alpha1.PostSchedule, succeeds, only(v1alpha1.ScaleUp, v1alpha1.Remediation))
	e.Hook("gone", v1alpha1.PreTerminate, succeeds, only(v1alpha1.ScaleDown, v1alpha1.Remediation))
	e.Hook("paused", v1alpha1.PreDrain, succeeds, whilePaused)
	replace := func(remove func(*clusterv1.Machine)) {
		m := p.Machine(p.Names()[0])
		remove(m)
		e.Eventually(e.Gone(m)).Should(BeTrue())
		p.Settle(1, v131)
	}

	p.Scale(1)
	p.Settle(1, v131)
	replace(func(m *clusterv1.Machine) { e.Delete(m) })
	e.Expect(runs()).To(Equal([]string{"born/ScaleUp"}))
	replace(func(m *clusterv1.Machine) { e.SetNodeReady(m.Name, false); c.HealthCheck(p) })
	p.Scale(0)
	p.Settle(0, v131)
	e.Expect(runs()).To(Equal([]string{"born/ScaleUp", "gone/Remediation", "born/Remediation", "gone/ScaleDown"}))
}

func TestAHookThatCannotBeEnforcedSaysSoAndStopsNothing(t *testing.T) {
	e := beside.namespace(t).startManager(managerWith(hooksOnly))
	p := e.ManagedCluster("a", v132).Pool("w", v131, 0)
	for point, gate := range map[v1alpha1.Point]string{
		v1alpha1.PreSchedule: "MachineTaintPropagation", v1alpha1.PreUpgrade: "MachineSetPreflightChecks", v1alpha1.PostUpgrade: "UpgradeGuard",
	} {
		h := e.Hook(fmt.Sprint("hook-", len(gate)), point)
		e.Eventually(e.Condition(h, v1alpha1.ActiveCondition)).Should(says("False NotEnforceable", gate))
	}
	runs := e.jobRuns()
	control := e.Hook("control", v1alpha1.PostSchedule, succeeds)
	e.Expect(e.Condition(control, v1alpha1.ActiveCondition)()).To(says("True"))

	p.Scale(1)
	p.Settle(1, v131)
	p.SetVersion(v132)
	p.Settle(1, v132)
	e.Expect(runs()).To(Equal([]string{"control/ScaleUp", "control/Rollout"}))
}
