package bench

import (
	"math"
	"testing"

	. "github.com/onsi/gomega"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// measureWebhooks sends dry runs of each kind of write, one at a time, and reads the time in our
// handler from the manager's histogram. A p99 is therefore the upper edge of its bucket.
func (f *fleet) measureWebhooks(b *testing.B, m *sandbox.Manager) {
	const requests = 300
	type fields = cloud.Fields
	name := clusterName(100)
	p := f.Deployment(&clusterv1.MachineDeployment{ObjectMeta: f.Meta(name + "-0")})
	set, core := p.Set(v131), f.As(sandbox.CoreUser, "system:masters")
	sick := p.Machine(p.Names()[0])
	stored := drive.Read(f.Env, sick)
	conditions.Set(stored, metav1.Condition{Type: clusterv1.MachineOwnerRemediatedCondition, Status: metav1.ConditionFalse, Reason: clusterv1.MachineSetMachineRemediationMachineDeletingReason})
	f.Must(f.Client.Status().Update(f.Ctx, stored))

	patch := func(obj client.Object, change fields) func() error {
		return func() error { return f.Patch(obj, change, client.DryRunAll) }
	}
	create := func() error {
		machine := &clusterv1.Machine{ObjectMeta: f.Meta("new"), Spec: set.Spec.Template.Spec}
		machine.OwnerReferences = sick.OwnerReferences
		return core.Create(f.Ctx, machine, client.DryRunAll)
	}
	sick.OwnerReferences = stored.OwnerReferences
	figures := map[string]float64{}
	for _, write := range []struct {
		name, webhook string
		send          func() error
	}{
		{"machineset", "mutate-machineset", patch(set, fields{"spec": fields{"replicas": 9}})},
		{"machineset-lowered", "mutate-machineset", patch(set, fields{"spec": fields{"replicas": 1}})},
		{"machine-arm", "mutate-machine", create},
		{"machine-create", "validate-machine-create", create},
		{"machine-delete", "validate-machine-delete", func() error { return core.Delete(f.Ctx, sick, client.DryRunAll) }},
		{"scale", "validate-scale", func() error {
			return f.Client.SubResource("scale").Patch(f.Ctx, p.MD.DeepCopy(), cloud.MergePatch(fields{"spec": fields{"replicas": 9}}),
				client.WithSubResourceBody(&autoscalingv1.Scale{}), client.DryRunAll)
		}},
		{"edit", "validate-machinedeployment-edit", patch(p.MD, fields{"spec": fields{"template": fields{"spec": fields{"version": v1311}}}})},
		{"revision", "mutate-machinedeployment", patch(p.MD, fields{"metadata": fields{"annotations": fields{clusterv1.RevisionAnnotation: ""}}})},
		{"controlplane-minor", "validate-controlplane", patch(cloud.ManagedControlPlane.New(f.Namespace, name+"-cp"), fields{"spec": fields{"version": "v1.32.0"}})},
	} {
		before := scrape(f.Env, m.Process)
		for range requests {
			f.Must(write.send())
		}
		figures["ms-p99-"+write.name] = 1000 * f.p99(before, scrape(f.Env, m.Process), write.webhook, requests)
	}
	report(b, figures)
}

func (f *fleet) p99(before, after sandbox.Metrics, webhook string, requests int) float64 {
	const name = "capi_preflight_webhook_duration_seconds"
	calls := after.Sum(name, "webhook", webhook) - before.Sum(name, "webhook", webhook)
	f.Expect(calls).To(BeNumerically(">=", requests), "%s should have been called", webhook)
	for i, bucket := range after.Series(name, "webhook", webhook)[0].GetHistogram().GetBucket() {
		within := bucket.GetCumulativeCount()
		for _, earlier := range before.Series(name, "webhook", webhook) {
			within -= earlier.GetHistogram().GetBucket()[i].GetCumulativeCount()
		}
		if float64(within) >= 0.99*calls {
			return bucket.GetUpperBound()
		}
	}
	return math.Inf(1)
}
