package e2e

import (
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
)

// expectTrimmingChangesNoAnswer asks every rule about what a test has left behind, which the real controllers
// wrote: once as the manager's cache would hold it, and once whole.
func (e *env) expectTrimmingChangesNoAnswer(gates feature.Gates) {
	var objects []client.Object
	lists := []client.ObjectList{
		&clusterv1.ClusterList{}, &clusterv1.MachineDeploymentList{}, &clusterv1.MachineSetList{}, &clusterv1.MachinePoolList{}, &clusterv1.MachineList{},
		&clusterv1.ClusterClassList{}, &v1alpha1.MachineHookList{}, &v1alpha1.RolloutPolicyList{}, &v1alpha1.PreflightPolicyList{}, &v1alpha1.PreflightOverrideList{},
	}
	for _, kind := range []cloud.Kind{cloud.KubeadmControlPlane, cloud.ManagedControlPlane, cloud.Config.Template(), cloud.Machine.Template()} {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(schema.GroupVersionKind(kind))
		lists = append(lists, list)
	}
	for _, list := range lists {
		// One test removes our CRDs.
		e.Must(client.IgnoreNotFound(e.Client.List(e.Ctx, list, client.InNamespace(e.Namespace))))
		e.Must(meta.EachListItem(list, func(obj runtime.Object) error {
			objects = append(objects, obj.(client.Object))
			return nil
		}))
	}
	trimmed, whole := fixture.TrimmedAndWhole(objects, observe.Options{Gates: gates})
	for question, answer := range whole {
		e.Expect(trimmed[question]).To(Equal(answer), "with trimmed objects, %s", question)
	}
}
