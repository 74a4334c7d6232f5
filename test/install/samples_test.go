//go:build linux

package install

import (
	"maps"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// runSamples runs each sample's script with the real kubectl. KubeVirt, Rook and a GPU's driver cannot run here, so the
// test writes their objects: first as while the hook must wait, and then as when it may go on.
func (e *env) runSamples() {
	vm, ceph := cloud.Kind{Group: "kubevirt.io", Version: "v1", Kind: "VirtualMachineInstance"}, cloud.Kind{Group: "ceph.rook.io", Version: "v1", Kind: "CephCluster"}
	_, err := envtest.InstallCRDs(e.Sandbox.Config, envtest.CRDInstallOptions{CRDs: []*apiextensionsv1.CustomResourceDefinition{vm.CRD(), ceph.CRD()}})
	e.Must(err)
	e.run("kubectl create namespace rook-ceph; kubectl label namespace " + e.Namespace + " pod-security.kubernetes.io/enforce=restricted")
	e.run("for sample in " + checkout + "/config/samples/hook-*.yaml; do sed 's|image: example.com/.*|image: localhost/kubectl:test|' $sample | kubectl -n " + e.Namespace + " apply -f -; done")
	for _, name := range []string{"gpu-smoke-test", "live-migration", "storage-rebuilt"} {
		e.Eventually(e.Condition(&v1alpha1.MachineHook{ObjectMeta: e.Meta(name)}, v1alpha1.ActiveCondition)).Should(HavePrefix("True"))
	}
	p := e.ManagedCluster("samples", v131).Pool("samples", v131, 1, func(md *clusterv1.MachineDeployment) {
		maps.Copy(md.Labels, map[string]string{"gpu": "true", "virtual-machines": "true", "storage": "true"})
	})
	waitsFor := func(hook string) {
		running := func() (hooks []string) {
			for _, job := range e.RunningJobs() {
				hooks = append(hooks, job.Labels[v1alpha1.HookLabel])
			}
			return hooks
		}
		e.EventuallyWithOffset(1, running).Should(ConsistOf(hook))
		e.ConsistentlyWithOffset(1, running).Should(ConsistOf(hook))
	}
	setStatus := func(obj client.Object, status cloud.Fields) {
		e.Must(e.Client.Status().Patch(e.Ctx, obj, cloud.MergePatch(cloud.Fields{"status": status})))
	}

	waitsFor("gpu-smoke-test")
	m := p.Machine(p.Names()[0])
	setStatus(e.Node(m.Name), cloud.Fields{"allocatable": cloud.Fields{"nvidia.com/gpu": "1"}})
	p.Settle(1, v131)

	guest, storage := vm.New(e.Namespace, "guest"), ceph.New("rook-ceph", "ceph")
	guest.SetLabels(map[string]string{"kubevirt.io/nodeName": e.Node(m.Name).Name})
	e.Create(guest)
	e.Create(storage)
	setStatus(storage, cloud.Fields{"ceph": cloud.Fields{"health": "HEALTH_WARN"}})
	p.Scale(0)
	waitsFor("live-migration")
	e.Eventually(e.Taints(m.Name)).Should(ContainElement("kubevirt.io/drain"))
	e.Delete(guest)
	waitsFor("storage-rebuilt")
	setStatus(storage, cloud.Fields{"ceph": cloud.Fields{"health": "HEALTH_OK"}})
	e.Eventually(e.Gone(m)).Should(BeTrue())
}

// runInspection has a hook look inside a cluster from a real Pod of the manager's own image. The namespace of runSamples is restricted.
func (e *env) runInspection() {
	p := e.ManagedCluster("inspected", v131).Pool("inspected", v131, 1).Settle(1, v131)
	e.Hook("drain", v1alpha1.PreUpgrade, drive.For(p), func(spec *v1alpha1.MachineHookSpec) {
		spec.Changes, spec.Inspect = v1alpha1.AnyChange, &v1alpha1.Inspect{Checks: []v1alpha1.Inspection{v1alpha1.DrainInspection, v1alpha1.RemovedAPIsInspection}}
	})
	p.SetImage("second")
	e.Eventually(p.Images).Should(Equal([]string{"second"}))
	image := func(selection string) string {
		return e.run("kubectl get pods -o 'jsonpath={.items[0].spec.containers[0].image}' " + selection)
	}
	ofHook := "-n " + e.Namespace + " -l " + v1alpha1.HookLabel + "=drain"
	e.Expect(image(ofHook)).To(Equal(image("-n capi-preflight-system")))
	e.Expect(e.run("kubectl get pods -o 'jsonpath={.items[*].status.containerStatuses[0].state.terminated.message}' " + ofHook)).To(Equal(`{"result":"Pass"}`))
}
