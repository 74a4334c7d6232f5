package e2e

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	hooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// serveUpdater registers a runtime extension that offers to change any version in place.
func (e *env) serveUpdater() {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response := cloud.Fields{"status": hooksv1.ResponseStatusSuccess}
		switch {
		case strings.HasSuffix(r.URL.Path, "/discovery"):
			var handlers []hooksv1.ExtensionHandler
			for _, hook := range []string{"CanUpdateMachineSet", "UpdateMachine"} {
				handlers = append(handlers, hooksv1.ExtensionHandler{
					Name: strings.ToLower(hook), RequestHook: hooksv1.GroupVersionHook{APIVersion: hooksv1.GroupVersion.String(), Hook: hook},
				})
			}
			response["handlers"] = handlers
		case strings.HasSuffix(r.URL.Path, "/canupdatemachineset"):
			var request hooksv1.CanUpdateMachineSetRequest
			if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
				e.t.Error(err)
			}
			response["machineSetPatch"] = hooksv1.Patch{
				PatchType: hooksv1.JSONMergePatchType,
				Patch:     []byte(`{"spec":{"template":{"spec":{"version":"` + request.Desired.MachineSet.Spec.Template.Spec.Version + `"}}}}`),
			}
		}
		_ = json.NewEncoder(w).Encode(response)
	}))
	config := &unstructured.Unstructured{Object: cloud.Fields{
		"apiVersion": "runtime.cluster.x-k8s.io/v1beta2", "kind": "ExtensionConfig", "metadata": cloud.Fields{"name": e.Namespace},
		"spec": cloud.Fields{
			"clientConfig":      cloud.Fields{"url": server.URL, "caBundle": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			"namespaceSelector": metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: e.Namespace}},
		},
	}}
	e.Create(config)
	e.t.Cleanup(func() {
		e.Delete(config)
		server.Close()
	})
	e.Eventually(func() cloud.Fields { return drive.Read(e.Env, config).Object }).Should(HaveKeyWithValue("status", HaveKey("handlers")))
}

func TestAnInPlaceRolloutAcrossAMinorWaitsForAnUpdaterThatDrains(t *testing.T) {
	e := start(t, checksAndGuard)
	e.serveUpdater()
	c := e.ManagedCluster("a", v132)
	p := c.Pool("w", v131, 2, drive.Rolling(0, 1), drive.Bootstrapped).Settle(2, v131)
	workers := p.Names()

	p.SetVersion(v1311)
	e.Expect(p.Settle(2, v1311).Names()).To(Equal(workers), "a patch change is made in place")

	old := p.Set(v1311)
	untouched := HaveEach(And(HaveField("Spec.Version", v1311), HaveField("OwnerReferences", ConsistOf(HaveField("Name", old.Name))),
		HaveField("Annotations", Not(HaveKey(clusterv1.UpdateInProgressAnnotation)))))
	p.SetVersion(v132)
	e.Eventually(p.Created).Should(held("InPlaceUpdate", "from v1.31.1 to v1.32.0", v1alpha1.InPlaceDrainAnnotation))
	e.Consistently(p.Machines).Should(And(HaveLen(2), untouched))

	p.Scale(1)
	e.Eventually(p.Machines).Should(And(HaveLen(1), untouched), "a scale-down deletes, and moves nothing")
	e.expectQuiet()
	kept := p.Names()

	e.Annotate(p.Object, v1alpha1.InPlaceDrainAnnotation, "true")
	e.Expect(p.Settle(1, v132).Names()).To(Equal(kept))
}

func TestTheInPlaceRuleSaysWhenItCannotBeEnforced(t *testing.T) {
	e := start(t, guardOnly)
	e.serveUpdater()
	p := e.ManagedCluster("a", v132).Pool("w", v131, 3, drive.Rolling(0, 1), drive.Bootstrapped).Settle(3, v131)
	p.SetVersion(v132)
	guarded := e.Condition(p.Object, v1alpha1.InPlaceUpdateGuardedCondition)
	e.Eventually(guarded).Should(says("False NotEnforceable", "MachineSetPreflightChecks"))
	p.Settle(3, v132)
	e.Eventually(guarded).Should(BeEmpty())
}
