package e2e

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// In these tests Cluster API acts on a change that our cache has yet to see.

func startRelayed(t *testing.T) *env {
	return instead.namespace(t).startManager(sandbox.ManagerOptions{Gates: sandbox.AllGates, Relayed: true})
}

// stall keeps all further changes of some resources from the manager's cache.
func (e *env) stall(resources ...string) (resume func()) {
	e.expectQuiet()
	resume = e.manager.Relay.Stall(resources...)
	e.t.Cleanup(resume)
	return resume
}

func TestARolloutThatOutrunsOurCacheWaitsForItsPreUpgradeHook(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		pools   v1alpha1.PoolScope
		upgrade func(*drive.Pool)
	}{
		"an edit":       {v1alpha1.AllPools, func(p *drive.Pool) { p.SetVersion(v132) }},
		"a short pause": {v1alpha1.PausedPools, func(p *drive.Pool) { p.SetPaused(true); p.SetVersion(v132); p.SetPaused(false) }},
	} {
		t.Run(name, func(t *testing.T) {
			e := startRelayed(t)
			p := e.ManagedCluster("a", v132).Pool("w", v131, 1, drive.Rolling(1, 1)).Settle(1, v131)
			worker := p.Names()
			e.Hook("backup", v1alpha1.PreUpgrade, hangs, func(spec *hookSpec) { spec.Pools = test.pools })

			resume := e.stall("machinedeployments")
			test.upgrade(p)
			p.Set(v132)
			e.Consistently(p.Names).Should(Equal(worker))
			resume()

			e.FinishJob(e.RunningJob(), corev1.PodSucceeded)
			p.Settle(1, v132)
			e.Eventually(e.Annotations(p.Object)).ShouldNot(HaveKey(v1alpha1.WasPausedAnnotation))
		})
	}
}

func TestAWorkerThatOutrunsOurCacheMakesARolloutWaitForItsHook(t *testing.T) {
	e := startRelayed(t)
	p := e.ManagedCluster("a", v132).Pool("w", v131, 0)
	e.Hook("backup", v1alpha1.PreUpgrade, hangs)
	e.Eventually(p.Passed).Should(passing())

	resume := e.stall("machines")
	p.Scale(1)
	worker := p.Settle(1, v131).Names()
	p.SetVersion(v132)
	p.Set(v132)
	e.Consistently(p.Names).Should(Equal(worker))
	resume()

	e.FinishJob(e.RunningJob(), corev1.PodSucceeded)
	p.Settle(1, v132)
}

func TestAJobOutlivesAnOlderViewOfItsPool(t *testing.T) {
	e := startRelayed(t)
	c := e.ManagedCluster("a", v132)
	p := c.Pool("w", v131, 1).Settle(1, v131)
	e.Hook("backup", v1alpha1.PreUpgrade, hangs)

	showPause := e.stall("machinedeployments")
	p.SetPaused(true)
	showRest := e.stall("machinedeployments")
	p.SetVersion(v132)
	p.SetPaused(false)
	// The new MachineSet has the pool read live. The write that starts the run then wakes nothing, so another must.
	e.Eventually(e.Events(p.Object, v1alpha1.HookStartedEvent)).ShouldNot(BeEmpty())
	e.Annotate(c.Object, "test.x-k8s.io/wake", "")
	job := e.RunningJob()

	showPause()
	e.Consistently(e.RunningJobs).Should(ConsistOf(And(HaveField("UID", job.UID), HaveField("DeletionTimestamp", BeNil()))))
	showRest()

	e.FinishJob(job, corev1.PodSucceeded)
	p.Settle(1, v132)
}

func TestAHookOutlivesAnOlderViewOfItsPool(t *testing.T) {
	e := startRelayed(t)
	p := e.ManagedCluster("a", v132).Pool("w", v131, 1).Settle(1, v131)
	worker := p.Names()[0]
	e.Hook("driver", v1alpha1.PreSchedule, func(spec *hookSpec) { spec.PoolSelector.MatchLabels = map[string]string{"gpu": "yes"} })
	key := v1alpha1.PreSchedule.Annotation("driver")

	showPause := e.stall("machinedeployments")
	p.SetPaused(true)
	showRest := e.stall("machinedeployments")
	drive.Edit(e.Env, p.MD, func(md *clusterv1.MachineDeployment) {
		md.Labels["gpu"], md.Spec.Template.Spec.Version, md.Spec.Paused = "yes", v132, nil
	})
	e.Eventually(p.Names).Should(HaveLen(2))
	m := p.Machine(slices.DeleteFunc(p.Names(), func(name string) bool { return name == worker })[0])
	e.Expect(e.Annotations(m)()).To(HaveKey(key))

	showPause()
	e.Consistently(e.Annotations(m)).Should(HaveKey(key))
	showRest()

	drive.Edit(e.Env, p.MD, func(md *clusterv1.MachineDeployment) { delete(md.Labels, "gpu") })
	p.Settle(1, v132)
}

func TestAHookThatIsReplacedAheadOfOurCacheIsStillReleased(t *testing.T) {
	e := startRelayed(t)
	_, m := e.leaving()
	h := e.NewHook("h", v1alpha1.PreDrain, func(spec *hookSpec) { spec.ClusterSelector.MatchLabels = map[string]string{"other": "cluster"} })

	showDeletion := e.stall("machinehooks")
	e.Delete(h)
	showCreation := e.stall("machinehooks")
	e.Create(h)
	showDeletion()
	// The new hook selects no cluster, so its arrival would wake none.
	e.Eventually(e.Gone(m)).Should(BeTrue())
	showCreation()
}

func TestADeletionThatOutrunsOurCacheGetsItsCause(t *testing.T) {
	e := startRelayed(t)
	p, m := e.hooked(hangs, only(v1alpha1.Rollout))
	drive.Edit(e.Env, p.MD, drive.Rolling(0, 1))

	resume := e.stall("machinedeployments", "machinesets")
	p.SetVersion("v1.30.0")
	e.Eventually(p.Names).ShouldNot(ContainElement(m.Name))
	e.Consistently(e.Annotations(m)).Should(HaveKey(hookKey))
	resume()

	e.Expect(drive.JobEnv(e.RunningJob())).To(And(HaveKeyWithValue("PREFLIGHT_CAUSE", "Rollout"), HaveKeyWithValue("PREFLIGHT_TO_VERSION", "v1.30.0")))
}

func TestACreationThatOutrunsOurCacheGetsItsCause(t *testing.T) {
	e := startRelayed(t)
	p := e.ManagedCluster("a", v131).Standalone("w", v131, 1).Settle(1, v131)
	runs := e.jobRuns()
	e.Hook("born", v1alpha1.PostSchedule, succeeds, only(v1alpha1.ScaleUp))
	e.Hook("gone", v1alpha1.PreDrain, succeeds)
	first := e.withHook(p, v1alpha1.PreDrain.Annotation("gone"))[0]
	e.Delete(first)
	e.Eventually(e.Gone(first)).Should(BeTrue())
	p.Settle(1, v131)

	// At its cached size, the MachineSet would still be replacing that Machine.
	resume := e.stall("machinesets")
	p.Scale(2)
	e.Eventually(p.Names).Should(HaveLen(2))
	resume()

	p.Settle(2, v131)
	e.Eventually(runs).Should(Equal([]string{"gone/Manual", "born/ScaleUp"}))
}

func TestADeleteThatOutrunsOurCacheStillLowersAHeldOnDeletePool(t *testing.T) {
	e := startRelayed(t)
	_, p := e.heldOnDelete()
	old := p.Set(v131)

	resume := e.stall("machines")
	e.Delete(p.Machine(p.Names()[0]))
	e.Eventually(e.Annotations(old)).Should(HaveKey(v1alpha1.ReplicasAskedAnnotation))
	e.Consistently(replicasOf(p, v131)).Should(BeEquivalentTo(3))
	resume()

	e.Eventually(replicasOf(p, v131)).Should(BeEquivalentTo(2))
	e.Eventually(replicasOf(p, v132)).Should(BeEquivalentTo(1))
	e.expectQuiet()
}

func TestAnUnpauseThatOutrunsOurCacheLosesNoWorker(t *testing.T) {
	e := startRelayed(t)
	c := e.ManagedCluster("a", v131)
	p := c.Pool("w", v131, 2, drive.Rolling(0, 2)).Settle(2, v131)
	workers := p.Names()
	c.SetPaused(true)
	e.Eventually(e.Condition(p.Object, clusterv1.PausedCondition)).Should(says("True"))
	c.BeginUpgrade(v132)
	p.SetVersion(v132)

	e.stall("clusters")
	c.SetPaused(false)
	e.Eventually(e.Annotations(p.Set(v131))).Should(HaveKey(v1alpha1.ReplicasAskedAnnotation))
	e.Consistently(p.Names).Should(Equal(workers))
}

func TestASurplusThatIsGoneAheadOfOurCacheLetsNoRemediationThrough(t *testing.T) {
	e := startRelayed(t)
	c := e.ManagedCluster("a", v131)
	p := c.Pool("w", v131, 2).Settle(2, v131)
	c.BeginUpgrade(v132)
	e.Eventually(p.Passed).Should(HavePrefix("False"))

	e.stall("machines")
	p.Scale(1)
	e.Eventually(p.Names).Should(HaveLen(1))
	sick := p.Names()
	e.SetNodeReady(sick[0], false)
	c.HealthCheck(p)
	e.Eventually(e.Condition(p.Machine(sick[0]), clusterv1.MachineOwnerRemediatedCondition)).Should(ContainSubstring(clusterv1.MachineSetMachineRemediationMachineDeletingReason))
	e.Consistently(p.Names).Should(Equal(sick))
}

func TestAHeldRolloutDoesNotCountOnAMachineThatIsGoneAheadOfOurCache(t *testing.T) {
	e := startRelayed(t)
	p := e.ManagedCluster("a", v132).Pool("w", v131, 3, drive.Rolling(0, 1)).Settle(3, v131)
	before := p.Names()
	// The first new Machine never becomes available, which stops the rollout there.
	e.Hook("driver", v1alpha1.PreSchedule, hangs)
	p.SetVersion(v132)
	e.RunningJob()
	e.Eventually(p.Names).Should(HaveLen(3))
	newcomer := slices.DeleteFunc(p.Names(), func(name string) bool { return slices.Contains(before, name) })[0]
	e.Annotate(p.MD, v1alpha1.HoldAnnotationPrefix+"test", "")
	e.Eventually(p.Passed).Should(HavePrefix("False"))

	e.stall("machines")
	e.Delete(p.Machine(newcomer))
	e.Eventually(p.Names).Should(HaveLen(2))
	workers := p.Names()
	p.Scale(2)
	e.Eventually(e.Annotations(p.Set(v131))).Should(HaveKey(v1alpha1.ReplicasAskedAnnotation))
	e.Consistently(p.Names).Should(Equal(workers))
}

func TestAPoolThatWaitsDoesNotCountOnAMachineThatIsGoneAheadOfOurCache(t *testing.T) {
	e := startRelayed(t)
	p := e.ManagedCluster("a", v132).Pool("w", v131, 2, drive.Rolling(0, 1)).Settle(2, v131)
	workers := p.Names()
	e.RolloutPolicy("p", frozen())
	e.Eventually(p.Admitted).Should(says("True UpToDate"))
	p.SetVersion(v132)
	e.Eventually(p.Admitted).Should(says("False InFreeze"))
	p.Scale(3)
	e.Eventually(p.Names).Should(HaveLen(3))
	newcomer := p.Machine(slices.DeleteFunc(p.Names(), func(name string) bool { return slices.Contains(workers, name) })[0])
	e.Eventually(e.Condition(newcomer, clusterv1.MachineAvailableCondition)).Should(says("True"))
	// Its replacement never becomes available.
	e.Hook("driver", v1alpha1.PreSchedule, hangs)

	e.stall("machines")
	e.Delete(newcomer)
	e.Eventually(e.Gone(newcomer)).Should(BeTrue())
	p.Scale(2)
	e.Eventually(e.Annotations(p.Set(v131))).Should(HaveKeyWithValue(clusterv1.DesiredReplicasAnnotation, "2"))
	e.Consistently(p.Names).Should(ContainElements(workers))
}
