package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

func TestARolloutKeepsItsCapacityWhileItIsHeld(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		in       *shared
		strategy drive.Option
	}{
		"no surge":                  {instead, drive.Rolling(0, 2)},
		"no surge, beside built-in": {beside, drive.Rolling(0, 2)},
		"surge":                     {instead, drive.Rolling(1, 1)},
		"OnDelete":                  {instead, drive.OnDelete},
	} {
		t.Run(name, func(t *testing.T) {
			e := test.in.namespace(t).startManager(managerWith(holdsOnly))
			c := e.Cluster("a", v131)
			p := c.Pool("w", v131, 3, test.strategy).Settle(3, v131)
			workers := p.Names()

			c.BeginUpgrade(v132)
			p.SetVersion(v132)
			p.Set(v132)
			e.Consistently(p.Names).Should(Equal(workers))
			if name != "OnDelete" {
				e.Eventually(p.Created).Should(held("The rollout waits"))
			}

			p.SetVersion(v131)
			e.Consistently(p.Names).Should(Equal(workers), "reverting loses no Machine")
			p.SetVersion(v132)

			p.Scale(2)
			e.Eventually(p.Names).Should(HaveLen(2))
			e.Consistently(p.Names).Should(And(HaveLen(2), HaveEach(BeElementOf(workers))))
			e.expectQuiet()

			c.Finish()
			if name == "OnDelete" {
				for _, old := range p.Names() {
					e.Delete(p.Machine(old))
				}
			}
			p.Settle(2, v132)
		})
	}
}

func TestWithoutUsTheSameRolloutRunsOnOneWorker(t *testing.T) {
	e := beside.namespace(t).startManager(managerWith(feature.Gates{}))
	c := e.Cluster("a", v131)
	p := c.Pool("w", v131, 3, drive.Rolling(0, 2)).Settle(3, v131)
	c.BeginUpgrade(v132)
	p.SetVersion(v132)
	e.Eventually(p.Names).Should(HaveLen(1))
}

func TestAClusterClassRolloutKeepsItsCapacityWhileItIsHeld(t *testing.T) {
	e := start(t, holdsOnly)
	worker := drive.Worker("w", drive.PlainClass, 3)
	worker.Rollout.Strategy.Type = clusterv1.RollingUpdateMachineDeploymentStrategyType
	worker.Rollout.Strategy.RollingUpdate.MaxSurge = new(intstr.FromInt32(0))
	worker.Rollout.Strategy.RollingUpdate.MaxUnavailable = new(intstr.FromInt32(2))
	c := e.TopologyCluster("a", worker)
	p := c.TopologyPool("w").Settle(3, v131)
	workers := p.Names()
	edit := func(change func(*clusterv1.MachineDeploymentTopology)) { c.EditWorker("w", change) }

	e.Annotate(c.Object, holdKey, "")
	e.Eventually(p.Passed).Should(held("ExternalHold"))
	edit(func(w *clusterv1.MachineDeploymentTopology) { w.FailureDomain = "elsewhere" })
	e.Eventually(p.Created).Should(held("The rollout waits"))
	e.Consistently(p.Names).Should(Equal(workers))

	edit(func(w *clusterv1.MachineDeploymentTopology) { w.FailureDomain = "" })
	e.Eventually(p.Created).Should(says("True"))
	e.Expect(p.Names()).To(Equal(workers))

	c.SetTopologyVersion(v132)
	p.Set(v132)
	edit(func(w *clusterv1.MachineDeploymentTopology) { w.Replicas = new(int32(2)) })
	e.Eventually(p.Names).Should(HaveLen(2))
	e.Consistently(p.Names).Should(And(HaveLen(2), HaveEach(BeElementOf(workers))))
	// The topology controller has made its dry runs on each of those edits.
	e.expectQuiet()

	e.Unannotate(c.Object, holdKey)
	p.Settle(2, v132)
}

func TestDryRunsGetTheRealAnswerAndChangeNothing(t *testing.T) {
	e := start(t, holdsOnly)
	c := e.ManagedCluster("a", v131)
	p := c.Pool("w", v131, 1).Settle(1, v131)
	e.Annotate(c.Object, holdKey, "")
	e.Eventually(p.Passed).Should(held())
	e.expectQuiet()
	set, writes := p.Set(v131), e.writes()

	lowered := set.DeepCopy()
	e.Must(e.Client.Patch(e.Ctx, lowered, cloud.MergePatch(cloud.Fields{"spec": cloud.Fields{"replicas": 0}}), client.DryRunAll))
	e.Expect(lowered.Spec.Replicas).To(HaveValue(BeEquivalentTo(1)))
	e.Expect(lowered.Annotations).To(HaveKey(v1alpha1.ReplicasAskedAnnotation))
	warnings, err := drive.TryEdit(e.Env, p.MD, func(md *clusterv1.MachineDeployment) { md.Spec.Template.Spec.Version = v132 }, client.DryRunAll)
	e.Must(err)
	e.Expect(warnings).To(ConsistOf(mentions("KubernetesVersionSkew")))

	e.Consistently(p.Sets).Should(ConsistOf(HaveField("ResourceVersion", set.ResourceVersion)))
	e.Expect(e.writes()).To(Equal(writes))
}

func TestMistakesShowAsWarningsAtApply(t *testing.T) {
	e := start(t, holdsOnly)
	c := e.ManagedCluster("a", v131)
	deployment, standalone := c.Pool("md", v131, 0), c.Standalone("ms", v131, 0)
	e.Eventually(deployment.Passed).Should(passing())
	for _, p := range []*drive.Pool{deployment, standalone} {
		e.Expect(p.SetVersion(v132)).To(ConsistOf(mentions("KubernetesVersionSkew", "newer than the control plane")))
		e.Expect(p.SetVersion("v1.30.0")).To(BeEmpty())
	}
	e.Expect(e.Kubectl("annotate", "machinedeployment", "md", skipKey+"=all")).To(And(HaveField("Code", 0), HaveField("Stderr", mentions("Warning", "did you mean All"))))

	var warnings []string
	e.Must(e.Client.Create(sandbox.CollectWarnings(e.Ctx, &warnings), c.NewDeployment("new", "v1.30.0", 0, drive.Kubeadm)))
	e.Expect(warnings).To(ConsistOf(mentions("KubeadmVersionSkew")))
}
