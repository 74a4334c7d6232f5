package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

func TestWhatTheCacheKnowsStillCountsWhenLiveReadsFail(t *testing.T) {
	e := startRelayed(t)
	c, p, sick := sickUnderHold(e)
	rolling := c.Pool("rolling", v131, 2, drive.Rolling(0, 2), drive.Annotated(skipKey, "ControlPlaneIsStable")).Settle(2, v131)
	workers := rolling.Names()
	e.Annotate(c.Object, blockerKey, "")
	e.Eventually(upgradeable(c)).Should(says("False UpgradeBlocked"))
	core := e.As(sandbox.CoreUser, "system:masters")

	e.manager.Relay.ReadsFail.Store(true)
	e.Expect(e.tryMachine(core, p.Set(v131))).To(refused("is upgrading"))
	e.Expect(core.Delete(e.Ctx, sick, client.DryRunAll)).To(refused("remediation"))
	e.Expect(c.TryUpgrade(v132)).To(refused(blockerKey))

	rolling.SetVersion(v133)
	e.Eventually(e.Annotations(rolling.Set(v133))).Should(HaveKeyWithValue(disableCreate, "true"))
	e.Consistently(rolling.Names).Should(Equal(workers))
	p.Scale(1)
	e.Eventually(e.Gone(sick)).Should(BeTrue(), "a scale-down is not held")
	e.Expect(e.Annotations(p.Set(v131))()).To(HaveKeyWithValue(disableCreate, "true"))

	e.manager.Relay.ReadsFail.Store(false)
	e.Eventually(rolling.Created).Should(held("The rollout waits"))
	e.Expect(rolling.Names()).To(Equal(workers))
}

func TestTheCacheAloneAdmitsNothingThatNeedsALiveRead(t *testing.T) {
	t.Parallel()
	for policy, want := range map[string]OmegaMatcher{"Ignore": Succeed(), "Fail": MatchError(mentions("failed calling webhook"))} {
		t.Run(policy, func(t *testing.T) {
			e := instead.namespace(t).startManager(sandbox.ManagerOptions{Gates: checksAndGuard, FailurePolicy: policy, Relayed: true})
			c := e.ManagedCluster("a", v131)
			p := c.Pool("w", v131, 1).Settle(1, v131)
			e.expectQuiet()

			e.manager.Relay.ReadsFail.Store(true)
			e.Expect(e.tryMachine(e.As(sandbox.CoreUser, "system:masters"), p.Set(v131))).To(want)
			e.Expect(c.TryUpgrade(v132, client.DryRunAll)).To(MatchError(mentions("failed calling webhook")), "what moves a control plane fails closed")
			_, err := drive.TryEdit(e.Env, p.Set(v131), func(ms *clusterv1.MachineSet) { ms.Spec.Replicas = new(int32(0)) }, client.DryRunAll)
			e.Expect(err).To(want)
		})
	}
}

func TestALiveReadThatHangsLeavesTheTimeToAnswerFromTheCache(t *testing.T) {
	e := startRelayed(t)
	c := e.ManagedCluster("a", v131)
	p := c.Pool("w", v131, 0)
	c.BeginUpgrade(v1311)
	e.Eventually(e.Annotations(p.Set(v131))).Should(HaveKey(v1alpha1.HeldAnnotation))
	e.manager.Relay.ReadsHang.Store(true)
	e.Expect(e.tryMachine(e.As(sandbox.CoreUser, "system:masters"), p.Set(v131))).To(refused("is upgrading"))
}
