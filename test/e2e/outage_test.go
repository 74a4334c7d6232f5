package e2e

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	v1beta1conditions "sigs.k8s.io/cluster-api/util/conditions/deprecated/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// In these tests no manager answers, under the default failure policy, and Cluster API writes to a held MachineSet. It
// does that after its own restart, which test/install shows, and after any edit of the pool.

func TestAHeldRolloutOutlastsAnOutageAndStillScalesDown(t *testing.T) {
	e := start(t, holdsOnly)
	c := e.ManagedCluster("a", v131)
	surging, shrinking := c.Pool("surging", v131, 2).Settle(2, v131), c.Pool("shrinking", v131, 2, drive.Rolling(0, 1)).Settle(2, v131)
	pools, versions := []*drive.Pool{surging, shrinking}, e.workerVersions()
	c.BeginUpgrade(v132)
	for _, p := range pools {
		p.SetVersion(v132)
		e.Eventually(p.Created).Should(held("The rollout waits"))
	}
	e.Eventually(e.Annotations(shrinking.Set(v131))).Should(HaveKey(v1alpha1.ReplicasAskedAnnotation))
	e.Must(e.manager.Kill())

	for _, p := range pools {
		e.Annotate(p.Object, "example.com/edited", "")
		e.Eventually(e.Events(p.Object, "FailedUpdate")).Should(ContainElement(mentions("the preflight manager did not answer")))
	}
	e.ManagedCluster("b", v131).Pool("free", v131, 1).Settle(1, v131)

	for _, p := range pools {
		p.Scale(1)
	}
	e.Eventually(surging.Names).Should(HaveLen(1))
	e.Eventually(func() string {
		return v1beta1conditions.GetMessage(surging.Set(v132), clusterv1.MachinesCreatedV1Beta1Condition)
	}).Should(mentions("the preflight manager did not answer"))
	e.Consistently(shrinking.Names).Should(HaveLen(2), "with the scale-down, its rollout would take it to zero")
	e.Expect(versions()).To(HaveEach(v131))

	e.Delete(shrinking.Object)
	e.Eventually(shrinking.Machines).Should(BeEmpty())
	e.Expect(e.cli("cleanup")).To(HaveField("Code", 0))
	surging.Settle(1, v132)
}

func TestAnOutageOnlyDelaysRolloutsAndUpgrades(t *testing.T) {
	rolloutTest(t, func(e *env) {
		const down = "the preflight manager did not answer"
		c, doomed := e.ManagedCluster("a", v131), e.ManagedCluster("b", v131)
		waiting := c.Pool("waiting", v131, 2, func(md *clusterv1.MachineDeployment) {
			md.Spec.Rollout.Strategy.Type, md.Spec.Rollout.Strategy.RollingUpdate.MaxSurge = clusterv1.RollingUpdateMachineDeploymentStrategyType, new(intstr.FromString("100%"))
		})
		fresh, steady, gone := c.Pool("fresh", v131, 1, drive.Rolling(0, 1)), c.Pool("steady", v131, 1), doomed.Pool("gone", v131, 1)
		c.HealthCheck(steady)
		e.RolloutPolicy("p", frozen())
		kept := slices.Concat(waiting.Settle(2, v131).Names(), fresh.Settle(1, v131).Names())
		names := func() []string { return slices.Concat(waiting.Names(), fresh.Names()) }
		waiting.SetImage("second")
		e.Eventually(waiting.Admitted).Should(says("False InFreeze"))
		e.Eventually(waiting.Sets).Should(HaveLen(2))
		for _, obj := range []client.Object{c.ControlPlane, fresh.Set(v131), steady.Settle(1, v131).Set(v131), gone.Settle(1, v131).Set(v131)} {
			e.Eventually(e.Annotations(obj)).Should(HaveKey(v1alpha1.EnforcedAnnotation))
		}
		e.Must(e.manager.Kill())

		e.Annotate(waiting.Object, "example.com/edited", "")
		fresh.SetImage("second")
		e.Eventually(e.Events(waiting.Object, "FailedUpdate")).Should(ContainElement(mentions(down, "annotate machinedeployment waiting")))
		e.Eventually(e.Events(fresh.Object, "FailedCreate")).Should(ContainElement(mentions(down)))
		e.Expect(c.TryUpgrade(v132)).To(MatchError(mentions(down, "To go on without it")))

		sick := steady.Names()[0]
		e.SetNodeReady(sick, false)
		steady.Scale(3)
		e.Eventually(steady.Names).ShouldNot(ContainElement(sick))
		steady.Settle(3, v131).Scale(1)
		e.Delete(doomed.Object)
		e.Eventually(steady.Names).Should(HaveLen(1))
		e.Eventually(e.Gone(doomed.Object)).Should(BeTrue())
		e.Expect(names()).To(Equal(kept))

		// A pool that runs the manager, and is broken, can be rolled to a fix by the command in the refusal.
		e.Unannotate(fresh.Object, v1alpha1.EnforcedAnnotation)
		e.Eventually(fresh.Images).Should(Equal([]string{"second"}))

		// A pool that waits gets capacity, and gives back the surge that came with that.
		waiting.Scale(3)
		e.Eventually(waiting.Images).Should(ContainElement("second"))
		e.restart(sandbox.AllGates)
		e.Eventually(waiting.Names).Should(And(HaveLen(3), ContainElements(kept[:2])))
		e.Eventually(func() error { return c.TryUpgrade(v132) }).Should(refused("peak sales"), "the manager answers again")
	})
}

func TestTheWayOutOfAnOutageReleasesAPoolThatWaitsAndATopology(t *testing.T) {
	long(t)
	e := start(t, sandbox.AllGates)
	c := e.TopologyCluster("a", drive.Worker("w", drive.KubeadmClass, 1))
	p := c.TopologyPool("w").Settle(1, v131)
	e.RolloutPolicy("p", frozen())
	c.SetClassImage("second")
	e.Eventually(p.Admitted).Should(says("False InFreeze"))
	old := p.Names()
	e.Eventually(e.Annotations(c.Object)).Should(HaveKey(v1alpha1.EnforcedAnnotation))
	e.Must(e.manager.Kill())

	e.Expect(c.TrySetTopologyVersion(v1311)).To(MatchError(mentions("did not answer", "annotate clusters a")))
	e.Unannotate(p.Object, v1alpha1.EnforcedAnnotation)
	e.Eventually(p.Names).Should(And(HaveLen(1), Not(Equal(old))))
	e.Unannotate(c.Object, v1alpha1.EnforcedAnnotation)
	c.SetTopologyVersion(v1311)
}
