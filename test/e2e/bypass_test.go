package e2e

import (
	"context"
	"encoding/pem"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
)

func TestNoPauseOrLabelIsAWayAroundTheGuard(t *testing.T) {
	e := start(t, guardOnly)
	c := e.ManagedCluster("a", v131)
	c.Pool("w", "v1.28.0", 0)
	e.Eventually(upgradeable(c)).Should(says("False WorkersTooOld"))
	stranded := refused("4 minors behind")

	e.Must(e.Patch(c.ControlPlane, cloud.Fields{"metadata": cloud.Fields{"labels": cloud.Fields{clusterv1.ClusterTopologyOwnedLabel: ""}}}))
	e.Expect(c.TryUpgrade(v132)).To(stranded)
	e.Annotate(c.ControlPlane, clusterv1.PausedAnnotation, "")
	e.Expect(c.TryUpgrade(v132)).To(stranded)
	c.SetPaused(true)
	e.Expect(c.TryUpgrade(v132)).To(stranded)
	e.Expect(c.TryUpgrade(v1311)).To(Succeed())
}

func TestOurFieldManagersNameIsNoWayAroundAHold(t *testing.T) {
	e := start(t, holdsOnly)
	p := e.Provisioning(cloud.ManagedControlPlane, "a", v131).Standalone("w", v131, 0)
	e.Eventually(e.Annotations(p.Object)).Should(HaveKey(v1alpha1.HeldAnnotation))
	written := p.Object.DeepCopyObject().(client.Object)
	e.Must(e.Client.Patch(e.Ctx, written, cloud.MergePatch(cloud.Fields{"metadata": cloud.Fields{"annotations": nil}}), client.FieldOwner(v1alpha1.FieldManager)))
	e.Expect(written.GetAnnotations()).To(HaveKeyWithValue(disableCreate, "true"))
}

func TestADamagedRecordStartsNoJobEarlyAndHangsNoDeletion(t *testing.T) {
	e := start(t, hooksOnly)
	now := time.Now().UTC().Format(time.RFC3339)
	records := []string{
		`[{"point":"PreTerminate","hook":"h","started":"` + now + `"}]`,
		`[{"point":"PreTerminate","hook":"h","outcome":"Finished"},{"point":"PostUpgrade","hook":"h"},null]`,
		`[{"point":"PreTerminate","hook":"h","started":"2999-01-01T00:00:00Z","retries":-7}]`,
	}
	runs := e.jobRuns()
	e.Hook("h", v1alpha1.PreTerminate, succeeds)
	p := e.ManagedCluster("a", v131).Standalone("w", v131, 3).Settle(3, v131)
	for i, m := range e.withHook(p, v1alpha1.PreTerminate.Annotation("h")) {
		e.Annotate(m, v1alpha1.HookRunsAnnotation, records[i])
	}
	e.Consistently(runs).Should(BeEmpty())

	p.Scale(0)
	e.Eventually(p.Machines).Should(BeEmpty())
	e.Expect(runs()).To(HaveLen(3))
}

func TestAHookThatWasStoredUncheckedRunsNoJobUntilItIsChecked(t *testing.T) {
	// With no manager there is no webhook, as after a cleanup. A signature can be copied from anywhere.
	e := instead.namespace(t)
	h := e.NewHook("h", v1alpha1.PreDrain, succeeds)
	h.Annotations = map[string]string{v1alpha1.AuthorCheckedAnnotation: strings.Repeat("0", 64)}
	e.Create(h)
	e.startManager(managerWith(hooksOnly))
	p := e.ManagedCluster("a", v131).Standalone("w", v131, 1).Settle(1, v131)
	m := e.withHook(p, hookKey)[0]
	e.Delete(m)
	e.Eventually(e.hooks(m)).Should(says("False JobCannotStart", v1alpha1.AuthorCheckedCondition))
	e.Eventually(e.Condition(h, v1alpha1.ActiveCondition)).Should(says("False AuthorNotChecked"))
	e.Expect(e.Jobs()).To(BeEmpty())

	_, command, _ := strings.Cut(e.Condition(h, v1alpha1.AuthorCheckedCondition)(), "and then: ")
	e.Expect(e.shell(command)).To(HaveField("Code", 0))
	e.Eventually(e.Gone(m)).Should(BeTrue())

	e.Expect(e.apply(`{"apiVersion": "preflight.cluster.x-k8s.io/v1alpha1", "kind": "MachineHook", "metadata": {"name": "applied"},
		"spec": {"point": "PreDrain", "job": {"template": {"spec": {"containers": [{"name": "c", "image": "i"}]}}}}}`, "--server-side")).To(HaveField("Code", 0))
	e.Eventually(e.Condition(&v1alpha1.MachineHook{ObjectMeta: e.Meta("applied")}, v1alpha1.AuthorCheckedCondition)).Should(says("True"))
}

func TestALaterWebhookCannotStripAMachinesHooks(t *testing.T) {
	e := start(t, hooksOnly)
	p := e.ManagedCluster("a", v131).Pool("w", v131, 0)
	e.Hook("h", v1alpha1.PreDrain)

	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Patched("", webhook.JSONPatchOp{Operation: "add", Path: "/metadata/annotations", Value: map[string]string{}})
	})})
	t.Cleanup(server.Close)
	// Configurations are called in the order of their names.
	later := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "z-" + e.Namespace}, Webhooks: []admissionv1.MutatingWebhook{{
		Name: "strip.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
		ClientConfig:      admissionv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: e.Namespace}},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{clusterv1.GroupVersion.Group}, APIVersions: []string{"*"}, Resources: []string{"machines"}},
		}},
	}}}
	e.Create(later)

	p.Scale(1)
	e.Eventually(func() float64 {
		return e.metrics().Sum(metricPrefix+"refusals_total", "webhook", "validate-machine-create")
	}).ShouldNot(BeZero())
	e.Expect(p.Machines()).To(BeEmpty())
	e.Delete(later)
	e.Expect(p.Settle(1, v131).Machines()[0].Annotations).To(HaveKey(hookKey))
}
