package e2e

import (
	"encoding/json"
	"regexp"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
)

func managerWith(gates feature.Gates) sandbox.ManagerOptions {
	return sandbox.ManagerOptions{Gates: gates}
}

// trace matches anything of ours in an object. It spares the annotations that people write.
var trace = regexp.MustCompile(`"(preflight\.cluster\.x-k8s\.io|[a-z.-]+\.hook\.[a-z.0-9-]+|retry\.[a-z.0-9-]+)/[^"]*"` +
	`|PreflightChecksPassed|PreflightCheckFailed|"reason":"(Created|Creating)"|Upgradeable|PoolPaused|LifecycleHooksSucceeded|disable-machine-create":"true"`)

// traces lists what is left of the add-on on Cluster API's objects in the namespace.
func (e *env) traces() (found []string) {
	for _, kind := range []string{"Cluster", "MachineDeployment", "MachineSet", "Machine"} {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(clusterv1.GroupVersion.WithKind(kind + "List"))
		e.Must(e.Client.List(e.Ctx, list, client.InNamespace(e.Namespace)))
		for _, obj := range list.Items {
			obj.SetManagedFields(nil)
			text, err := json.Marshal(obj.Object)
			e.Must(err)
			for _, match := range trace.FindAllString(string(text), -1) {
				found = append(found, kind+" "+obj.GetName()+": "+match)
			}
		}
	}
	return found
}
