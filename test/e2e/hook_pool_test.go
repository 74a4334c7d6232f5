package e2e

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

func TestARolloutThatIsCalledOffBeforeItsApprovalCreatesNoMachine(t *testing.T) {
	e := start(t, sandbox.AllGates)
	e.Hook("approval", v1alpha1.PreUpgrade)
	p := e.ManagedCluster("a", v133).Pool("w", v131, 1, drive.Rolling(1, 0)).Settle(1, v131)
	versions := e.workerVersions()
	for i, callOff := range []func(){func() { p.SetVersion(v133) }, func() { p.SetVersion(v131) }, func() { p.Scale(0) }} {
		// The pool lacks a Machine that its old MachineSet may not make, so the new one is asked for it.
		p.Settle(i+1, v131)
		e.Annotate(p.Set(v131), v1alpha1.HoldAnnotationPrefix+"test", "")
		e.Eventually(e.Annotations(p.Set(v131))).Should(HaveKey(v1alpha1.HeldAnnotation))
		p.Scale(int32(i + 2))
		p.SetVersion(v132)
		e.Eventually(replicasOf(p, v132)).Should(BeEquivalentTo(1))
		e.Eventually(p.Passed).Should(held("rollout to v1.32.0"))
		// Stopping the MachineDeployment's controller keeps open the moment before it answers the edit.
		e.Annotate(p.Object, clusterv1.PausedAnnotation, "")
		e.Eventually(e.Condition(p.Object, clusterv1.PausedCondition)).Should(says("True"))
		callOff()
		// A pool that still waits has the MachineSet emptied at once. Otherwise that is held until Cluster API empties it.
		e.Eventually(func() string {
			return fmt.Sprint(replicasOf(p, v132)(), e.Condition(p.Set(v132), v1alpha1.ScaleUpHeldCondition)())
		}).Should(Or(HavePrefix("0"), says("1True AbandonedRollout")))
		e.Unannotate(p.Set(v131), v1alpha1.HoldAnnotationPrefix+"test")
		e.Unannotate(p.Object, clusterv1.PausedAnnotation)
		e.Eventually(p.Sets).ShouldNot(ContainElement(HaveField("Spec", And(HaveField("Template.Spec.Version", v132), HaveField("Replicas", Not(HaveValue(BeZero())))))))
	}
	e.Expect(versions()).To(HaveEach(v131))
}

func TestAnEmptyPoolWhoseOldMachineSetIsReleasedTooWaitsForItsHook(t *testing.T) {
	e := start(t, sandbox.AllGates)
	e.Hook("backup", v1alpha1.PreUpgrade, hangs)
	versions := e.workerVersions()
	c := e.Provisioning(cloud.ManagedControlPlane, "a", v132)
	// The old MachineSet cannot clone this. Otherwise the two would race, and its Machine might come first by luck.
	broken := cloud.Machine.Template().New(e.Namespace, "broken")
	broken.Object["spec"] = cloud.Fields{"template": cloud.Fields{"metadata": cloud.Fields{"labels": cloud.Fields{"not a label": ""}}}}
	e.Create(broken)
	p := c.Pool("w", v131, 1, func(md *clusterv1.MachineDeployment) { md.Spec.Template.Spec.InfrastructureRef.Name = "broken" })
	e.Eventually(replicasOf(p, v131)).Should(BeEquivalentTo(1))
	e.Must(e.Patch(p.Object, cloud.Fields{"spec": cloud.Fields{"template": cloud.Fields{"spec": cloud.Fields{"version": v132, "infrastructureRef": cloud.Fields{"name": "default"}}}}}))
	e.Eventually(replicasOf(p, v132)).Should(BeEquivalentTo(1))

	c.Finish()
	job := e.RunningJob()
	e.Consistently(versions).Should(BeEmpty())
	e.FinishJob(job, corev1.PodSucceeded)
	p.Settle(1, v132)
}

func TestAPoolThatIsRaisedBeforeItsControlPlaneDoesNotBlockIt(t *testing.T) {
	e := start(t, sandbox.AllGates)
	e.Hook("verify", v1alpha1.PostUpgrade, hangs)
	c := e.ManagedCluster("a", v131)
	p := c.Pool("w", v131, 1).Settle(1, v131)
	p.SetVersion(v132)
	e.Eventually(e.Annotations(p.Object)).Should(HaveKey(v1alpha1.PostUpgrade.Annotation("verify")))

	c.Upgrade(v132)
	job := e.RunningJob()
	e.Expect(c.TryUpgrade(v133)).To(refused("post-upgrade.hook"), "the minor after that waits for the hook")
	e.FinishJob(job, corev1.PodSucceeded)
	e.Eventually(upgradeable(c)).Should(says("True"))
}
