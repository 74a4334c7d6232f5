package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// stuck returns a cluster whose upgrade does not end, and a pool of it that lacks a worker.
func stuck(e *env) *drive.Pool {
	c := e.Cluster("prod", v131)
	p := c.Pool("general", v131, 1, drive.Kubeadm).Settle(1, v131)
	c.BeginUpgrade(v132)
	e.Eventually(p.Passed).Should(held())
	p.Scale(2)
	e.Eventually(p.Created).Should(held("ControlPlaneIsStable", "KubeadmVersionSkew"))
	return p
}

func TestFromAStuckUpgradeANewWorkerTakesTwoCommands(t *testing.T) {
	e := start(t, sandbox.AllGates)
	p, blocks := stuck(e), e.blocks("docs/capacity-now.md")
	printed := regexp.MustCompile(`For capacity now: (.*)`).FindStringSubmatch(e.runBlock(blocks[0]))
	e.Expect(printed).To(HaveLen(2))
	e.Expect(blocks[1]).To(Equal(strings.Replace(printed[1], e.Namespace, "default", 1)+"\n"), "the page shows what is printed")

	e.bind("on-call", "capi-preflight-cli")
	e.Eventually(e.can("on-call", "create", "preflightoverrides")).Should(BeTrue())
	e.Expect(e.shell(printed[1] + " --as on-call")).To(prints("lifts ControlPlaneIsStable,KubeadmVersionSkew", "this add-on does not hold it"))
	p.Settle(2, v131)
	e.Eventually(p.Passed).Should(says("True Overridden", "PreflightOverride prod-", `"on-call"`, "until 20"))
	e.Expect(e.metrics().Sum(metricPrefix+"override_end_timestamp_seconds", "cluster_name", "prod")).To(BeNumerically("~", time.Now().Add(2*time.Hour).Unix(), 300))

	e.Expect(e.runBlock(blocks[2])).To(mentions("on-call", "need capacity", "ended"))
	e.Eventually(p.Passed).Should(held())
	cluster := &clusterv1.Cluster{ObjectMeta: e.Meta("prod")}
	e.Expect(e.Events(cluster, v1alpha1.OverrideStartedEvent)()).To(HaveLen(1))
	e.Eventually(e.Events(cluster, v1alpha1.OverrideEndedEvent)).Should(ConsistOf(mentions("was deleted")))

	e.Expect(e.cli("override", "prod", "--for", "8s", "--reason", "r", "--checks", "ControlPlaneIsStable,KubeadmVersionSkew")).To(prints())
	e.Eventually(p.Passed).Should(says("True Overridden"))
	e.Eventually(p.Passed).Should(held(), "the hold returns by itself")
	e.Eventually(e.Events(cluster, v1alpha1.OverrideEndedEvent)).Should(ContainElement(mentions("has expired")))
	e.Eventually(e.metrics).ShouldNot(HaveKey(metricPrefix + "override_end_timestamp_seconds"))

	e.Must(e.manager.Kill())
	e.Expect(e.cli("status", "prod")).To(prints("The manager is down", "For capacity now: clusterctl preflight cleanup"))
	p.Scale(3)
	e.restart(holdsOnly)
	e.Eventually(p.Created).Should(held())
	e.Expect(e.cli("status")).To(HaveField("Stderr", mentions("gates are off: MachineLifecycleHooks, RolloutControl, UpgradeGuard")))
	e.Eventually(func() drive.Output { return e.cli("cleanup", "--dry-run") }).Should(prints("then it creates 1 Machine"))
}

func TestBesideTheBuiltInChecksAnOverrideGivesTheirSkipAnnotation(t *testing.T) {
	e := beside.namespace(t).startManager(managerWith(holdsOnly))
	p := stuck(e)
	out := e.cli("override", "prod", "--for", "1h", "--reason", "r")
	e.Expect(out).To(prints("not ours to lift"))
	e.Eventually(p.Created).Should(held("built-in checks, not this add-on"))
	e.Expect(e.shell(commands(out)[0])).To(HaveField("Code", 0))
	e.Eventually(p.Names).Should(HaveLen(2))
}

func TestAnOverrideIsBoundedUneditableAndNamesItsAuthor(t *testing.T) {
	e := start(t, rolloutsOnly)
	c := e.ManagedCluster("a", v1311)
	p := c.Pool("w", v131, 1).Settle(1, v131)
	e.RolloutPolicy("p", frozen())
	p.SetVersion(v1311)
	e.Eventually(p.Admitted).Should(says("False InFreeze"))
	override := func(name string, check v1alpha1.Check, length time.Duration) *v1alpha1.PreflightOverride {
		return &v1alpha1.PreflightOverride{ObjectMeta: e.Meta(name), Spec: v1alpha1.PreflightOverrideSpec{
			ClusterName: "a", Checks: []v1alpha1.Check{check}, Expires: metav1.NewTime(time.Now().Add(length)), RequestedBy: "ann",
		}}
	}

	e.Expect(e.Client.Create(e.Ctx, override("o", v1alpha1.ExternalHold, 8*24*time.Hour))).To(refused("spec.expires", "7 days"))
	e.Expect(e.Client.Create(e.Ctx, override("o", "Everything", time.Hour))).To(refused("spec.checks[0]", "RolloutPolicy"))
	o := override("o", v1alpha1.RolloutPolicyCheck, time.Hour)
	e.Must(e.As("bob", "system:masters").Create(e.Ctx, o))
	e.Expect(o.Spec.RequestedBy).To(Equal("bob"))
	e.Expect(e.Patch(o, cloud.Fields{"spec": cloud.Fields{"requestedBy": "ann"}})).To(MatchError(mentions("cannot be edited")))
	p.Settle(1, v1311)

	// This is how clusterctl move creates one.
	c.SetPaused(true)
	moved := override("moved", v1alpha1.ExternalHold, -time.Hour)
	e.Must(e.As("bob", "system:masters").Create(e.Ctx, moved))
	e.Expect(moved).To(And(HaveField("Spec.RequestedBy", "ann"), HaveField("Annotations", HaveKeyWithValue(v1alpha1.CopiedByAnnotation, "bob"))))
}

func TestAVersionThatWasApprovedInAdvanceRollsWithNobodyAwake(t *testing.T) {
	e := start(t, sandbox.AllGates)
	c := e.ManagedCluster("a", v1311)
	e.Label(c.Object, "environment", "prod")
	approved, other := c.Pool("approved", v131, 1).Settle(1, v131), c.Pool("other", v131, 1).Settle(1, v131)
	e.Hook("approval", v1alpha1.PreUpgrade)
	e.Expect(e.cli("hook", "approve", "-l", "pool=approved", "approval", "--version", v1311, "--as", "ann", "--as-group", "system:masters")).To(prints("approved is approved"))
	e.Expect(e.cli("hook", "approve", "cluster/a", "approval", "--version", v132)).To(And(prints(), HaveField("Stderr", "")))
	e.Expect(e.Annotations(c.Object)()).To(HaveKeyWithValue(v1alpha1.ApprovedByAnnotationPrefix+"approval", v132+" by admin"))

	approved.SetVersion(v1311)
	other.SetVersion(v1311)
	approved.Settle(1, v1311)
	e.Expect(e.Events(approved.Object, v1alpha1.HookSucceededEvent)()).To(ConsistOf(mentions(`in advance, by "ann"`)))
	e.Expect(other.Versions()).To(Equal([]string{v131}), "the cluster's approval is of another version")
	e.Expect(e.cli("hook", "list", "-l", "environment=prod").Stdout).To(MatchRegexp(`machinedeployment/other +PreUpgrade +approval +Running +\S+ +\d\w+ +\d+m`))
	e.Expect(e.cli("hook", "list", "-l", "pool=approved")).To(prints("No step waits"))
	e.Expect(e.cli("hook", "logs", "md/other", "approval")).To(failsWith("has no Job"))
	e.Expect(e.cli("cleanup", "--dry-run")).To(prints("then its rollout to v1.31.1 begins"))

	e.Expect(e.cli("hook", "complete", "-l", "environment=prod", "approval")).To(prints("MachineDeployment other no longer waits"))
	other.Settle(1, v1311)
	e.Expect(e.cli("pause", "-l", "environment=prod,pool!=other").Stdout).To(Equal("MachineDeployment approved paused\n"))
	e.Expect(e.cli("status", "a", "-l", "pool=other").Stdout).NotTo(ContainSubstring("MachineDeployment approved ("))
	e.Expect(e.cli("status", "-l", "environment=test")).To(prints("No Clusters found"))
	e.Expect(e.cli("resume", "-l", "environment=test")).To(failsWith("no MachineDeployment matches"))
}

func TestTheSandboxsManifestsCanBeCopiedAndAnApplyEndsNoPauseThatItDidNotSet(t *testing.T) {
	e := start(t, guardOnly)
	apply := func(name, edit string) drive.Output {
		return e.shell(fmt.Sprintf("sed '%s' %s/test/sandbox/demo/manifests/%s.yaml | kubectl -n %s apply -f -", edit, e.Sandbox.Paths.Root, name, e.Namespace))
	}
	e.Expect(apply("demo", "s/demo/copy/g")).To(HaveField("Code", 0))
	e.Expect(apply("classy", "")).To(HaveField("Code", 0))
	e.Deployment(&clusterv1.MachineDeployment{ObjectMeta: e.Meta("copy-workers")}).Settle(2, v131)
	p := (&drive.Cluster{Env: e.Env, Object: &clusterv1.Cluster{ObjectMeta: e.Meta("classy")}}).TopologyPool("workers").Settle(2, v131)

	e.Expect(e.cli("pause", p.MD.Name)).To(prints("paused"))
	e.Expect(apply("classy", "")).To(HaveField("Stderr", mentions(`the pool "workers" stays paused`)))
	deferrals := func() string {
		return e.Kubectl("get", "cluster", "classy", "-o", "jsonpath={.spec.topology.workers}").Stdout
	}
	e.Expect(deferrals()).To(mentions(clusterv1.ClusterTopologyDeferUpgradeAnnotation))

	const inManifest = `s|name: workers|&, metadata: {annotations: {topology.cluster.x-k8s.io/defer-upgrade: ""}}|`
	e.Expect(apply("classy", inManifest)).To(HaveField("Code", 0))
	e.Expect(apply("classy", "")).To(HaveField("Code", 0))
	e.Expect(deferrals()).NotTo(mentions(clusterv1.ClusterTopologyDeferUpgradeAnnotation), "a manifest ends its own pause")
}
