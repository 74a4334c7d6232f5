package e2e

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// heldOnDelete returns an OnDelete pool of 3 whose new MachineSet is held.
func (e *env) heldOnDelete() (*drive.Cluster, *drive.Pool) {
	c := e.ManagedCluster("a", v131)
	p := c.Pool("w", v131, 3, drive.OnDelete).Settle(3, v131)
	c.BeginUpgrade(v132)
	p.SetVersion(v132)
	e.Eventually(e.Condition(p.Set(v132), v1alpha1.PreflightChecksPassedCondition)).Should(held())
	return c, p
}

func replicasOf(p *drive.Pool, version string) func() int32 {
	return func() int32 { return *p.Set(version).Spec.Replicas }
}

func TestAHeldOnDeletePoolLosesNoWorkerToALateStatus(t *testing.T) {
	e := start(t, holdsOnly)
	_, p := e.heldOnDelete()
	workers := p.Names()

	// Cluster API puts the status right at once, and may do so before its MachineDeployment has looked.
	e.Eventually(func() map[string]string {
		old := p.Set(v131)
		e.Expect(old.Spec.Replicas).To(HaveValue(BeEquivalentTo(3)))
		e.Must(e.Client.Status().Patch(e.Ctx, old, cloud.MergePatch(cloud.Fields{"status": cloud.Fields{"replicas": 1}})))
		return old.Annotations
	}).Should(HaveKey(v1alpha1.ReplicasAskedAnnotation))
	e.Consistently(p.Names).Should(Equal(workers))
}

func TestAHeldOnDeletePoolLosesNoWorkerToAScaleUpThatIsTakenBack(t *testing.T) {
	e := start(t, holdsOnly)
	c, p := e.heldOnDelete()
	workers := p.Names()

	p.Scale(5)
	e.Eventually(replicasOf(p, v132)).Should(BeEquivalentTo(2))
	p.Scale(3)
	e.Eventually(e.Annotations(p.Set(v131))).Should(HaveKey(v1alpha1.ReplicasAskedAnnotation))
	e.Consistently(p.Names).Should(Equal(workers))
	e.expectQuiet()

	c.Finish()
	e.Eventually(p.Machines).Should(ConsistOf(HaveField("Spec.Version", v131), HaveField("Spec.Version", v132), HaveField("Spec.Version", v132)))
}

func TestAHeldOnDeletePoolFollowsAPersonsDelete(t *testing.T) {
	e := start(t, holdsOnly)
	c, p := e.heldOnDelete()
	workers := p.Names()

	e.Delete(p.Machine(workers[0]))
	e.Eventually(replicasOf(p, v131)).Should(BeEquivalentTo(2))
	e.Eventually(replicasOf(p, v132)).Should(BeEquivalentTo(1))
	e.Eventually(p.Created).Should(held())
	e.Consistently(p.Names).Should(Equal(workers[1:]))

	c.Finish()
	e.Eventually(p.Names).Should(And(HaveLen(3), ContainElements(workers[1:])))
}
