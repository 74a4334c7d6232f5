package kubeadm

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// withRuntimeSDK leaves the built-in checks on.
var withRuntimeSDK = sandbox.Options{CoreGates: sandbox.Beside + ",RuntimeSDK=true", RealKubeadm: true}

func topology(e *drive.Env, name string) *drive.Cluster {
	template := cloud.KubeadmControlPlane.Template().New(e.Namespace, name+"-class")
	template.Object["spec"] = cloud.Fields{"template": cloud.Fields{"spec": cloud.Fields{"kubeadmConfigSpec": externalEtcd(e, name)}}}
	e.Create(template)
	return e.TopologyClusterAt(endpoint, name, drive.Worker("w", drive.KubeadmClass, 1))
}

// machines names each by its cluster, role and version, the oldest first.
func machines(e *drive.Env) (names []string) {
	var list clusterv1.MachineList
	e.Must(e.Client.List(e.Ctx, &list, client.InNamespace(e.Namespace)))
	slices.SortFunc(list.Items, func(a, b clusterv1.Machine) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, m := range list.Items {
		role := " worker "
		if _, is := m.Labels[clusterv1.MachineControlPlaneLabel]; is {
			role = " control plane "
		}
		names = append(names, m.Spec.ClusterName+role+m.Spec.Version)
	}
	return names
}

func closed() v1alpha1.RolloutPolicySpec {
	opens := time.Now().UTC().Add(6 * time.Hour)
	return v1alpha1.RolloutPolicySpec{Windows: []v1alpha1.Window{{Start: opens.Format("15:04"), End: opens.Add(time.Hour).Format("15:04")}}}
}

func TestEditsThatAreSentAgainUpgradeAFleetInOrderAndInItsWindow(t *testing.T) {
	e := start(t, withRuntimeSDK)
	staging, plain := provision(e, "staging"), provision(e, "a-plain")
	class := topology(e, "b-class")
	pools := []*drive.Pool{staging.Finish().Pool("staging", v131, 1, drive.Kubeadm), plain.Finish().Pool("plain", v131, 1, drive.Kubeadm), class.TopologyPool("w")}
	for _, p := range pools {
		p.Settle(1, v131)
	}
	e.Label(staging.Object, drive.StageLabel, "staging")
	spec := closed()
	spec.ClusterStages, spec.MaxConcurrentClusters = []v1alpha1.Stage{drive.Stage("staging", 5)}, new(int32(1))
	policy := e.RolloutPolicy("fleet", spec)
	before := machines(e)
	for _, c := range []*drive.Cluster{staging, plain, class} {
		e.Eventually(e.Annotations(c.ControlPlane)).Should(HaveKeyWithValue(v1alpha1.EnforcedAnnotation, v1alpha1.EnforcedSpec))
	}

	class.SetTopologyVersion(v132)
	plain.SetVersion(v132)
	pools[1].SetVersion(v132)
	staging.SetVersion(v132)
	pools[0].SetVersion(v132)
	for _, c := range []*drive.Cluster{staging, plain, class} {
		e.Eventually(c.Admitted).Should(HavePrefix("False OutsideWindow"))
	}
	e.Consistently(func() []string { return machines(e) }, 10*time.Second).Should(ConsistOf(before))

	// Workers heal at the old version meanwhile.
	for i, c := range []*drive.Cluster{plain, class} {
		sick := pools[i+1].Names()[0]
		c.HealthCheck(pools[i+1])
		e.SetNodeReady(sick, false)
		e.Eventually(pools[i+1].Names).Should(And(HaveLen(1), Not(ContainElement(sick))))
		pools[i+1].Settle(1, v131)
	}

	drive.Edit(e, policy, func(p *v1alpha1.RolloutPolicy) { p.Spec.Windows = nil })
	out := e.Run(e.Command(e.Sandbox.Paths.Bin("clusterctl-preflight"), "rollout", "status", "-n", e.Namespace, "--wait", "--timeout=8m"))
	e.Expect(out.Code).To(BeZero(), out.Stderr)
	e.Expect(machines(e)).To(Equal([]string{
		"staging control plane v1.32.0", "staging worker v1.32.0", "b-class control plane v1.32.0", "b-class worker v1.32.0",
		"a-plain control plane v1.32.0", "a-plain worker v1.32.0",
	}), "the edit that was sent first has waited longest")
}

func TestAControlPlaneThatIsRevertedBeforeItsHaltGetsPastItsMachineWithNoNode(t *testing.T) {
	e := start(t, withRuntimeSDK)
	c := provision(e, "a").Finish()
	e.CreateImage(cloud.BadImage)
	e.RolloutPolicy("fleet", v1alpha1.RolloutPolicySpec{Halt: v1alpha1.Halt{ProgressDeadlineSeconds: 30}})
	e.Eventually(e.Annotations(c.ControlPlane)).Should(HaveKeyWithValue(v1alpha1.EnforcedAnnotation, v1alpha1.EnforcedSpec))
	names := func() (names []string) {
		var list clusterv1.MachineList
		e.Must(e.Client.List(e.Ctx, &list, client.InNamespace(e.Namespace)))
		for _, m := range list.Items {
			names = append(names, m.Name)
		}
		return names
	}
	setImage := func(name string) {
		e.Must(c.Send(func() error {
			return e.Patch(c.ControlPlane.DeepCopy(), cloud.Fields{"spec": cloud.Fields{"machineTemplate": cloud.Fields{"spec": cloud.Fields{"infrastructureRef": cloud.Fields{"name": name}}}}})
		}))
	}
	before := names()

	setImage(cloud.BadImage)
	e.Eventually(names).Should(HaveLen(2))
	setImage("default")
	e.Eventually(c.Admitted).Should(ContainSubstring("goes back to what had passed"))
	e.Expect(names()).To(HaveLen(2), "it has its deadline still")
	e.Eventually(names).Should(Equal(before))
	e.Eventually(c.Admitted).Should(HavePrefix("True UpToDate"))
}
