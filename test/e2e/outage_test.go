package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	v1beta1conditions "sigs.k8s.io/cluster-api/util/conditions/deprecated/v1beta1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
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
