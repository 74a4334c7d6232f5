package e2e

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

func TestAnImageThatBreaksADaemonSetCostsOneOfTwentyMachines(t *testing.T) {
	long(t)
	e := start(t, sandbox.AllGates)
	w, c := e.ownWorkloadCluster("system"), e.ManagedCluster("staging", v131)
	p := c.Pool("staging-canary", v131, 20, drive.Rolling(5, 5)).Settle(20, v131)
	e.ManagedCluster("production", v131).Pool("production-canary", v131, 0)
	e.runBlock(e.blocks("docs/staged-upgrade.md")[0])
	e.allowInspection("staging", w)
	for _, name := range []string{"drain", "workloads"} {
		e.Must(e.Patch(&v1alpha1.MachineHook{ObjectMeta: e.Meta(name)}, cloud.Fields{"spec": cloud.Fields{"inspect": cloud.Fields{"kubeconfigSuffix": "inspector", "graceSeconds": 5}}}))
	}
	agent, old := w.DaemonSet("agent"), p.Names()
	agentsRun := func() {
		for _, name := range p.Names() {
			w.RunDaemon(agent, e.Node(name).Name, slices.Contains(old, name))
		}
	}
	e.Eventually(func() int32 { agentsRun(); return drive.Read(w, agent).Status.NumberAvailable }).Should(BeEquivalentTo(20))

	p.SetImage("breaks-the-agent")
	e.Eventually(func() string {
		agentsRun()
		return p.Admitted()
	}).WithTimeout(4 * time.Minute).Should(says("False Halted", "DaemonSet system/agent"))
	e.Consistently(p.Images).Should(Equal(append([]string{"breaks-the-agent"}, slices.Repeat([]string{"default"}, 19)...)))
}

func TestAStepIsExactThroughAScaleAndAnOutage(t *testing.T) {
	e := beside.namespace(t).startManager(managerWith(sandbox.AllGates))
	p := e.ManagedCluster("a", v131).Pool("w", v131, 3, drive.Rolling(3, 2)).Settle(3, v131)
	e.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{MaxUnavailableMachines: new(int32(1)), Steps: []v1alpha1.Step{{Machines: intstr.FromInt32(1)}}})
	e.Hook("check", v1alpha1.PostUpgrade, hangs, func(spec *v1alpha1.MachineHookSpec) {
		spec.Changes, spec.RepeatSeconds, spec.AtSteps = v1alpha1.AnyChange, 600, true
	})
	p.SetImage("second")
	e.Eventually(p.Admitted).Should(says("False StepSoaking", "1 new Machine"))
	e.Eventually(p.Images).Should(Equal([]string{"default", "default", "second"}))
	p.Scale(1)
	e.Eventually(p.Images).Should(Equal([]string{"second"}))
	e.Eventually(e.Events(p.Object, "FailedDelete")).Should(ContainElement(mentions("keeps this MachineSet to grow in")))
	p.Scale(4)
	atStep := Equal([]string{"default", "default", "default", "second"})
	e.Eventually(p.Images).Should(atStep)

	e.Must(e.manager.Kill())
	e.Annotate(p.Object, "example.com/edited", "")
	e.Eventually(e.Events(p.Object, "FailedUpdate")).Should(ContainElement(mentions("the preflight manager did not answer")))
	e.Consistently(p.Images).Should(atStep)
	e.restart(sandbox.AllGates)
	e.FinishJob(e.RunningJob(), corev1.PodSucceeded)
	e.Eventually(func() []string {
		e.Expect(len(p.Images())).To(BeNumerically(">=", 3), "maxUnavailableMachines")
		return p.Images()
	}).Should(Equal(slices.Repeat([]string{"second"}, 4)))
}

func TestAClusterThatCannotBeDrainedDoesNotTakeTheMinor(t *testing.T) {
	e := start(t, sandbox.AllGates)
	c, w := e.Cluster("a", v131), e.workloadCluster()
	p := c.Pool("w", v131, 1, drive.Kubeadm).Settle(1, v131)
	e.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{})
	e.Eventually(c.Admitted).Should(says("True UpToDate"))
	e.allowInspection("a", w)
	ofControlPlane := func(spec *v1alpha1.MachineHookSpec) { spec.ControlPlane = true }
	e.Hook("drain", v1alpha1.PreUpgrade, inspects(v1alpha1.DrainInspection))
	e.Hook("backup", v1alpha1.PreUpgrade, ofControlPlane)
	e.Hook("verify", v1alpha1.PostUpgrade, ofControlPlane, fails)
	w.App("database", e.Node(p.Names()[0]).Name, 1, 1)
	budget := w.Budget("database", "database", atMost("0"))

	c.SetVersion(v132)
	p.SetVersion(v132)
	e.Eventually(c.Admitted).Should(says("False Held", "PodDisruptionBudget "+e.Namespace+"/database", "pool w"))
	e.Expect(e.cli("hook", "list")).To(prints("cluster/a", "backup"))
	e.Expect(e.cli("hook", "approve", "cluster/a", "backup", "--version", v132)).To(And(prints(), HaveField("Stderr", Not(mentions("approves nothing")))))
	e.Consistently(c.Running).Should(Equal(v131))

	w.Delete(budget)
	e.Eventually(c.Running).Should(Equal(v132))
	e.Eventually(c.Admitted).Should(says("False Halted", "hook verify failed"))
	e.Expect(e.cli("status", "a")).To(prints("hook complete -n " + e.Namespace + " cluster/a verify"))
	e.Consistently(p.Versions).Should(Equal([]string{v131}))
	e.Expect(e.cli("hook", "complete", "cluster/a", "verify")).To(prints())
	e.Expect(e.cli("rollout", "resume")).To(prints())
	p.Settle(1, v132)
	e.restart(feature.Gates{})
	e.Eventually(e.traces).Should(BeEmpty())
}

func TestAnOverrideKeepsTheLimitsAndCoversNoLaterEdit(t *testing.T) {
	e := start(t, sandbox.AllGates)
	c := e.ManagedCluster("a", v131)
	first, second, ahead := c.Pool("first", v131, 1).Settle(1, v131), c.Pool("second", v131, 1).Settle(1, v131), c.Pool("third", v131, 1).Settle(1, v131)
	spec := frozen()
	spec.MaxConcurrentPools = new(int32(1))
	e.RolloutPolicy("p", spec)
	slow := e.Hook("slow", v1alpha1.PostSchedule)
	first.SetImage("cve")
	e.Eventually(first.Admitted).Should(says("False InFreeze"))
	second.SetImage("cve")
	ahead.SetVersion(v132)
	e.Expect(e.cli("override", "a", "--checks", "RolloutPolicy", "--for", "1h", "--reason", "CVE")).To(prints("no later one"))
	e.Eventually(first.Machines).Should(HaveLen(2))
	e.Eventually(ahead.Admitted).Should(says("False Held"))
	e.Consistently(second.Admitted).Should(says("False WaitingForPools"))
	e.Expect(second.Machines()).To(HaveLen(1))

	e.Delete(slow)
	e.Eventually(second.Images).Should(Equal([]string{"cve"}))
	first.SetImage("later")
	c.SetVersion(v132)
	e.Eventually(first.Admitted).Should(says("False InFreeze"))
	e.Eventually(c.Admitted).Should(says("False InFreeze"))
	e.Consistently(c.Running).Should(Equal(v131))
}

func TestThePageOnUrgentChangesWorksAsWritten(t *testing.T) {
	e := start(t, sandbox.AllGates)
	staging, production := e.Cluster("staging", v131), e.Cluster("production", v131)
	e.CreateImage("unpatched")
	unpatched := func(md *clusterv1.MachineDeployment) { md.Spec.Template.Spec.InfrastructureRef.Name = "unpatched" }
	pools := []*drive.Pool{staging.Pool("staging-a", v131, 1, unpatched), production.Pool("production-a", v131, 1, unpatched), production.Pool("production-b", v131, 1, unpatched)}
	for _, p := range pools {
		p.Settle(1, v131)
	}
	e.CreateImage("patched")
	machines := e.Watch(&clusterv1.MachineList{})
	defer machines.Stop()

	e.Expect(e.runPage("docs/urgent-changes.md")).To(mentions("These are expedited", "production-b: infrastructure unpatched to patched"))
	// Each pool has its new Machine, and loses its old one, before the next begins.
	var order []string
	for len(machines.ResultChan()) > 0 {
		event := <-machines.ResultChan()
		if m := event.Object.(*clusterv1.Machine); event.Type != watch.Modified && m.Labels[drive.PoolLabel] != "" {
			order = append(order, m.Labels[drive.PoolLabel])
		}
	}
	e.Expect(order[len(pools):]).To(Equal([]string{"staging-a", "staging-a", "production-a", "production-a", "production-b", "production-b"}))
	e.Expect(staging.Running()).To(Equal(v131))
	e.Expect(staging.Admitted()).To(says("False InFreeze"))
}
