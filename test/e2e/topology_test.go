package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

func TestAChainedUpgradeIsHeldAtEachStepAndRunsToItsEnd(t *testing.T) {
	long(t)
	inBothSetups(t, holdsOnly, func(e *env) {
		c := e.TopologyCluster("a", drive.Worker("w", drive.KubeadmClass, 1))
		p := c.TopologyPool("w").Settle(1, v131)

		c.Stall()
		c.SetTopologyVersion(v135)
		e.Eventually(p.Passed).Should(held("upgrading from v1.31.0 to v1.32.0"))
		p.Scale(2)
		e.Eventually(p.Created).Should(held("ControlPlaneIsStable", "clears with the upgrade to v1.35.0"))
		e.Expect(p.Names()).To(HaveLen(1))

		e.Unannotate(c.ControlPlane, cloud.Stalled)
		e.Eventually(c.Running, "4m").Should(Equal(v135))
		p.Settle(1, v135)
		e.Eventually(p.Passed).Should(passing())
	})
}

func TestAPoolWaitsForTheVersionThatTheTopologyIsAboutToGiveIt(t *testing.T) {
	long(t)
	e := start(t, holdsOnly)
	deferred := drive.Worker("deferred", drive.PlainClass, 0)
	deferred.Metadata.Annotations = map[string]string{clusterv1.ClusterTopologyDeferUpgradeAnnotation: ""}
	c := e.TopologyCluster("a", drive.Worker("first", drive.PlainClass, 1), drive.Worker("second", drive.PlainClass, 0), deferred)
	first, second := c.TopologyPool("first").Settle(1, v131), c.TopologyPool("second")

	// Pools take the new version one at a time, so holding the first keeps the second waiting.
	e.Annotate(first.Object, holdKey, "")
	c.SetTopologyVersion(v1311)
	first.Set(v1311)
	second.Scale(1)
	e.Eventually(second.Created).Should(held("ControlPlaneVersionSkew", "about to receive v1.31.1"))
	control := c.TopologyPool("deferred")
	control.Scale(1)
	control.Settle(1, v131)
	e.Expect(second.Machines()).To(BeEmpty())

	e.Unannotate(first.Object, holdKey)
	first.Settle(1, v1311)
	e.Eventually(second.Passed).Should(passing())
	second.Set(v1311)
}

func TestAnUpgradeThatALifecycleHookStopsIsALastingHold(t *testing.T) {
	e := start(t, holdsOnly)
	c := e.TopologyCluster("a", drive.Worker("w", drive.PlainClass, 0))
	p, hook := c.TopologyPool("w"), clusterv1.BeforeClusterUpgradeHookAnnotationPrefix+"/window"
	e.Annotate(p.Object, clusterv1.AutoscalerMaxSizeAnnotation, "9")
	e.Annotate(c.Object, hook, "")
	c.SetTopologyVersion(v132)
	e.Eventually(p.Passed).Should(held("the upgrade waits for the Cluster's lifecycle hook " + hook))
	e.Expect(p.TryScale(1)).Error().To(refused("cannot grow until someone acts", hook))

	e.Expect(e.shell(commands(e.cli("status", "a"))[0])).To(HaveField("Code", 0))
	e.Eventually(c.Running).Should(Equal(v132))
	e.Eventually(p.Passed).Should(passing())
}
