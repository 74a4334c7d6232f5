package e2e

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

const (
	skipKey = clusterv1.MachineSetSkipPreflightChecksAnnotation
	holdKey = v1alpha1.HoldAnnotationPrefix + "storage"
)

func TestPoolsWaitForAControlPlaneThatProvisionsOrUpgrades(t *testing.T) {
	inBothSetups(t, holdsOnly, func(e *env) {
		c := e.Provisioning(cloud.KubeadmControlPlane, "a", v131)
		deployment, standalone := c.Pool("md", v131, 1, drive.Kubeadm), c.Standalone("ms", v131, 1)
		pools := []*drive.Pool{deployment, standalone, c.Pool("on-delete", v131, 1, drive.OnDelete)}
		control := c.Pool("control", v131, 1, drive.Annotated(skipKey, "ControlPlaneIsStable"))

		for _, p := range pools {
			e.Eventually(p.Created).Should(held("ControlPlaneIsStable", "KubeadmControlPlane a-cp is provisioning"))
		}
		set := deployment.Set(v131)
		e.Eventually(e.Condition(set, v1alpha1.MachinesCreatedCondition)).Should(held("is provisioning"))
		e.Eventually(func() *clusterv1.MachineSet { return drive.Read(e.Env, set) }).Should(HaveField("GetV1Beta1Conditions()", ContainElement(And(
			HaveField("Type", clusterv1.MachinesCreatedV1Beta1Condition), HaveField("Message", ContainSubstring("is provisioning"))))))
		e.Eventually(control.Names).Should(HaveLen(1))
		for _, p := range pools {
			e.Expect(p.Machines()).To(BeEmpty())
		}

		c.Finish()
		for _, p := range pools {
			e.Eventually(p.Names).Should(HaveLen(1))
			e.Eventually(p.Created).Should(says("True Created"))
			e.Expect(p.Passed()).To(passing())
		}
		for _, obj := range []*drive.Pool{deployment, standalone} {
			e.Eventually(e.Events(obj.Object, v1alpha1.ScaleUpHeldEvent)).Should(ConsistOf(ContainSubstring("is provisioning")))
			e.Eventually(e.Events(obj.Object, v1alpha1.ScaleUpReleasedEvent)).Should(HaveLen(1))
		}

		deployment.SetPaused(true)
		c.BeginUpgrade(v1311)
		for _, p := range pools {
			e.Eventually(p.Passed).Should(held("upgrading from v1.31.0 to v1.31.1"), "even with no scale-up waiting")
			e.Expect(p.Created()).To(says("True"))
			p.Scale(2)
		}
		control.Scale(2)
		e.Eventually(control.Names).Should(HaveLen(2))
		for _, p := range pools {
			e.Eventually(p.Created).Should(held("is upgrading"))
			e.Expect(p.Machines()).To(HaveLen(1))
		}

		standalone.Scale(0)
		e.Eventually(standalone.Names).Should(BeEmpty(), "scale-down is never held")
		standalone.Scale(2)
		c.Finish()
		for _, p := range pools {
			e.Eventually(p.Names).Should(HaveLen(2))
		}
	})
}

func TestSkewHoldsUntilTheVersionsFit(t *testing.T) {
	inBothSetups(t, holdsOnly, func(e *env) {
		c := e.Cluster("a", v131)
		newer, ancient := c.Pool("newer", v132, 1), c.Standalone("ancient", "v1.27.0", 1)
		kubeadm := c.Pool("kubeadm", "v1.30.0", 1, drive.Kubeadm)
		control := c.Pool("control", "v1.28.0", 1)

		e.Eventually(newer.Created).Should(held("KubernetesVersionSkew", "newer than the control plane at v1.31.0"))
		e.Eventually(ancient.Created).Should(held("KubernetesVersionSkew", "4 minors behind", "move the pool to v1.31"))
		e.Eventually(kubeadm.Created).Should(And(held("KubeadmVersionSkew"), Not(mentions("KubernetesVersionSkew"))))
		e.Eventually(control.Names).Should(HaveLen(1))
		e.Consistently(func() int { return len(newer.Machines()) + len(ancient.Machines()) + len(kubeadm.Machines()) }).Should(BeZero())

		ancient.SetVersion(v131)
		kubeadm.SetVersion(v131)
		ancient.Settle(1, v131)
		kubeadm.Settle(1, v131)
		c.Upgrade(v132)
		e.Eventually(newer.Names).Should(HaveLen(1))
	})
}

func TestAHoldAnnotationHoldsAtEachLevel(t *testing.T) {
	e := start(t, holdsOnly)
	c := e.ManagedCluster("a", v131)
	p, other := c.Pool("w", v131, 0), c.Pool("other", v131, 0)
	set := p.Set(v131)
	const reason = "rebuilding \"osd\"\n%s $(now)"
	e.Annotate(p.Object, holdKey, reason)
	e.Annotate(set, v1alpha1.HoldAnnotationPrefix+"set", "")
	p.Scale(1)
	other.Scale(1)
	e.Eventually(p.Created).Should(held("ExternalHold", "MachineDeployment w has the annotation "+holdKey, `("rebuilding \"osd\"\n%s $(now)")`, "MachineSet "+set.Name))
	e.Eventually(other.Names).Should(HaveLen(1))

	e.Annotate(c.Object, v1alpha1.HoldAnnotationPrefix+"cluster", "freeze")
	e.Eventually(other.Passed).Should(held("Cluster a", "freeze"))
	e.Unannotate(p.Object, holdKey)
	e.Unannotate(set, v1alpha1.HoldAnnotationPrefix+"set")
	e.Eventually(p.Created).Should(And(held("freeze"), Not(mentions("osd")), Not(mentions("MachineSet"))))
	e.Consistently(p.Machines).Should(BeEmpty())

	e.Unannotate(c.Object, v1alpha1.HoldAnnotationPrefix+"cluster")
	e.Eventually(p.Names).Should(HaveLen(1))
}

func TestTheSkipAnnotationIsReadFromTheBootstrapTemplate(t *testing.T) {
	e := start(t, holdsOnly)
	c := e.ManagedCluster("a", v131)
	p := c.Pool("w", "v1.30.0", 1, drive.Kubeadm)
	overridden := c.Pool("overridden", "v1.30.0", 1, drive.Kubeadm, drive.Annotated(skipKey, "ExternalHold"))
	e.Eventually(p.Created).Should(held("KubeadmVersionSkew"))

	e.Annotate(cloud.KubeadmConfig.Template().New(e.Namespace, "default"), skipKey, " , KubeadmVersionSkew ,")
	e.Eventually(p.Names).Should(HaveLen(1))
	e.Expect(e.Annotations(p.Set("v1.30.0"))()).NotTo(HaveKey(skipKey), "we never write the annotation")
	e.Eventually(overridden.Created).Should(held("KubeadmVersionSkew"), "the MachineSet's own annotation wins")
}

func TestTheFlagPicksTheChecks(t *testing.T) {
	e := start(t, holdsOnly, "--machineset-preflight-checks=KubernetesVersionSkew")
	c := e.Provisioning(cloud.ManagedControlPlane, "a", v131)
	e.Eventually(c.Pool("skewed", v132, 1).Created).Should(And(held("KubernetesVersionSkew"), Not(mentions("ControlPlaneIsStable"))))
	e.Eventually(c.Pool("w", v131, 1).Names).Should(HaveLen(1))

	out := e.Run(e.Command(e.Sandbox.Paths.Bin("manager"), "--machineset-preflight-checks=KubeadmSkew"))
	e.Expect(out).To(And(HaveField("Code", 1), HaveField("Stderr", mentions("did you mean KubeadmVersionSkew"))))
}

func TestWithTheGateOffNothingIsHeldAndNoTraceRemains(t *testing.T) {
	e := start(t, holdsOnly)
	c := e.Provisioning(cloud.ManagedControlPlane, "a", v131)
	pools := []*drive.Pool{c.Pool("md", v131, 1), c.Standalone("ms", v131, 1)}
	for _, p := range pools {
		e.Eventually(p.Created).Should(held())
	}

	e.restart(feature.Gates{})
	for _, p := range append(pools, c.Pool("later", v132, 1)) {
		e.Eventually(p.Names).Should(HaveLen(1))
	}
	e.Eventually(e.traces).Should(BeEmpty())
}

// misreadCluster returns a stable cluster that the built-in checks take to be upgrading. It has never
// reported anything else, which they might still go by.
func (e *env) misreadCluster() *drive.Cluster {
	c := e.Provisioning(cloud.ManagedControlPlane, "a", "v1.33.1")
	c.Report(cloud.Fields{"initialized": true, "ready": true, "externalManagedControlPlane": true, "version": "v1.33.1-k0s.0"})
	return c
}

func TestBesideTheBuiltInChecksTheirBlockIsRelayed(t *testing.T) {
	e := beside.namespace(t).startManager(managerWith(holdsOnly))
	c := e.misreadCluster()
	e.Eventually(c.Pool("empty", "v1.33.1", 0).Passed).Should(passing())
	p := c.Pool("w", "v1.33.1", 1)

	e.Eventually(p.Created).Should(held("Cluster API's built-in checks, not this add-on", "is upgrading"))
	e.Expect(p.Passed()).To(held("built-in checks"))
	e.Expect(e.Annotations(p.Set("v1.33.1"))()).NotTo(HaveKey(v1alpha1.HeldAnnotation))
	e.Expect(e.Events(p.Object, v1alpha1.ScaleUpHeldEvent)()).To(BeEmpty())

	e.Annotate(p.Object, skipKey, "ControlPlaneIsStable")
	e.Eventually(p.Created).Should(says("True"))
	e.Expect(p.Passed()).To(passing())
}

func TestAHoldWithVeryLongReasonsIsStillReported(t *testing.T) {
	e := start(t, holdsOnly)
	options := make([]drive.Option, 12)
	for i := range options {
		options[i] = drive.Annotated(fmt.Sprint(holdKey, i), strings.Repeat("\x01", 300))
	}
	p := e.ManagedCluster("a", v131).Standalone("w", v131, 1, options...)
	e.Eventually(p.Created).Should(And(held("ExternalHold"), WithTransform(func(s string) int { return len(s) }, BeNumerically(">", 10240))))
}
