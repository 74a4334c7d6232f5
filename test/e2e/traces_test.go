package e2e

import (
	"encoding/json"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
)

func managerWith(gates feature.Gates) sandbox.ManagerOptions {
	return sandbox.ManagerOptions{Gates: gates}
}

// traces lists what is left of the add-on on Cluster API's objects in the namespace: each mark in the list of
// them, and anything else under our name, which would be a mark that the list lacks.
func (e *env) traces() (found []string) {
	for _, list := range []client.ObjectList{&clusterv1.ClusterList{}, &clusterv1.MachineDeploymentList{}, &clusterv1.MachineSetList{}, &clusterv1.MachinePoolList{}, &clusterv1.MachineList{}} {
		e.Must(e.Client.List(e.Ctx, list, client.InNamespace(e.Namespace)))
		e.Must(meta.EachListItem(list, func(item runtime.Object) error {
			obj := item.(client.Object)
			obj.SetManagedFields(nil)
			text, err := json.Marshal(obj)
			names := append(owned.Found(item.(owned.Object)), unlisted.FindAllString(string(text), -1)...)
			slices.Sort(names)
			for _, name := range slices.Compact(names) {
				found = append(found, observe.RefTo(obj).String()+": "+name)
			}
			return err
		}))
	}
	return found
}

// unlisted spares the annotations that people write, whose keys have a further prefix.
var unlisted = regexp.MustCompile(`"preflight\.cluster\.x-k8s\.io/[^"]*"|PreflightCheckFailed|disable-machine-create":"true"`)
