package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

func TestAHoldSurvivesARestartAndEndsWithItsCause(t *testing.T) {
	e := start(t, holdsOnly)
	a, b := e.Provisioning(cloud.ManagedControlPlane, "a", v131), e.Provisioning(cloud.ManagedControlPlane, "b", v131)
	stays, ends := a.Pool("stays", v131, 1), b.Standalone("ends", v131, 1)
	e.Eventually(stays.Created).Should(held())
	e.Eventually(ends.Created).Should(held())
	e.Eventually(e.Events(stays.Object, v1alpha1.ScaleUpHeldEvent)).Should(HaveLen(1))
	e.expectQuiet()

	e.Must(e.manager.Kill())
	b.Finish()
	e.Consistently(ends.Machines).Should(BeEmpty(), "a hold outlasts an outage")
	e.Eventually(a.Standalone("meanwhile", v131, 1).Names).Should(HaveLen(1), "the webhooks fail open")

	e.Must(e.manager.Start(e.Ctx))
	e.Eventually(ends.Created).Should(says("True"))
	e.Expect(stays.Created()).To(held())
	e.Expect(stays.Machines()).To(BeEmpty())
	e.Expect(e.Events(stays.Object, v1alpha1.ScaleUpHeldEvent)()).To(HaveLen(1))
}

func TestStrictWebhooksStopWritesWhileTheManagerIsDown(t *testing.T) {
	e := instead.namespace(t).startManager(sandbox.ManagerOptions{Gates: holdsOnly, FailurePolicy: "Fail"})
	c := e.Provisioning(cloud.KubeadmControlPlane, "a", v131)
	p := c.Standalone("w", v131, 0)
	e.Must(e.manager.Kill())
	_, err := p.TryScale(1)
	e.Expect(err).To(MatchError(ContainSubstring("failed calling webhook")))
	c.Finish()
	e.Eventually(e.Gone(p.Machine("a-cp"))).Should(BeFalse(), "control plane Machines never reach our webhooks")
}

func TestAPausedClusterIsLeftAlone(t *testing.T) {
	e := start(t, holdsOnly)
	c := e.ManagedCluster("a", v131)
	wasHeld := c.Standalone("held", v131, 1, drive.Annotated(holdKey, ""))
	e.Eventually(wasHeld.Created).Should(held())
	c.SetPaused(true)
	e.expectQuiet()

	before := e.writes()
	e.Unannotate(wasHeld.Object, holdKey)
	skewed := c.Standalone("skewed", v132, 1)
	e.Consistently(e.Annotations(skewed.Object)).ShouldNot(HaveKey(disableCreate))
	e.Expect(e.Annotations(wasHeld.Object)()).To(HaveKeyWithValue(disableCreate, "true"))
	e.Expect(e.writes()).To(Equal(before))

	c.SetPaused(false)
	e.Eventually(wasHeld.Names).Should(HaveLen(1))
	e.Eventually(skewed.Created).Should(held("KubernetesVersionSkew"))
	e.Expect(skewed.Machines()).To(BeEmpty())
}

func TestAClusterOutsideTheWatchFilterIsLeftAlone(t *testing.T) {
	e := start(t, holdsOnly, "--watch-filter=blue")
	c := e.Provisioning(cloud.ManagedControlPlane, "a", v131)
	p := c.Pool("w", v131, 1)
	e.Eventually(p.Names).Should(HaveLen(1))
	e.Expect(e.traces()).To(BeEmpty())

	e.Must(e.Patch(c.Object, cloud.Fields{"metadata": cloud.Fields{"labels": cloud.Fields{clusterv1.WatchLabel: "blue"}}}))
	e.Eventually(p.Passed).Should(held("is provisioning"))
}

func TestAnotherNamespaceIsLeftAlone(t *testing.T) {
	// The webhooks still cover the test's namespace, and would refuse if they could not answer.
	e := instead.namespace(t).startManager(sandbox.ManagerOptions{Gates: sandbox.AllGates, FailurePolicy: "Fail", Args: []string{"--namespace=elsewhere,too"}})
	c := e.Provisioning(cloud.ManagedControlPlane, "a", v131)
	p := c.Pool("w", v131, 0)
	p.Scale(1)
	e.Eventually(p.Names).Should(HaveLen(1))
	e.Expect(c.TryUpgrade("v1.36.0")).To(Succeed())
	e.Expect(e.traces()).To(BeEmpty())
	e.Expect(e.cli("status", "-o", "json")).To(prints(`"state": "Absent"`))
}

func TestStatusAsksAConfinedManagerAboutEachNamespace(t *testing.T) {
	// These two namespaces come before those of the other tests, whose managers may be down.
	e := instead.namespace(t)
	first := drive.New(e.Ctx, e.Gomega, e.Sandbox, "0-"+e.Namespace)
	e.Env = drive.New(e.Ctx, e.Gomega, e.Sandbox, "1-"+e.Namespace)
	t.Cleanup(first.Retire)
	t.Cleanup(e.Retire)
	e.startManager(sandbox.ManagerOptions{Gates: holdsOnly})
	first.Provisioning(cloud.ManagedControlPlane, "a", v131)
	e.Provisioning(cloud.ManagedControlPlane, "a", v131)
	e.Expect(e.cli("status", "-A", "-o", "json")).To(prints(`"state": "Up"`, "No manager looks after these namespaces", ": "+first.Namespace))
}

// The annotation stops the controller of the one object that has it. Those below carry on, and so must we.
func TestThePausedAnnotationIsNotInherited(t *testing.T) {
	e := start(t, sandbox.AllGates)
	c := e.Cluster("a", v131)
	p := c.Pool("w", v131, 2, drive.Kubeadm).Settle(2, v131)
	workers, set := p.Names(), p.Set(v131)
	e.Annotate(p.Object, clusterv1.PausedAnnotation, "")
	e.Annotate(c.Object, clusterv1.PausedAnnotation, "")
	c.Upgrade(v132)
	e.Hook("h", v1alpha1.PreDrain, hangs)

	e.SetNodeReady(workers[0], false)
	c.HealthCheck(p)
	e.Eventually(e.Condition(set, v1alpha1.RemediationWaitingCondition)).Should(says("True", workers[0]))
	e.Delete(e.withHook(p, hookKey)[1])
	e.FinishJob(e.RunningJob(), corev1.PodSucceeded)
	e.Eventually(e.Gone(p.Machine(workers[1]))).Should(BeTrue())
	e.Consistently(p.Names).Should(Equal(workers[:1]))
}
