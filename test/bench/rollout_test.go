package bench

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
)

// measureRollout gives every pool a new image under a policy that lets one roll. Cluster API does not reconcile the fleet, so the
// limit is freed by taking the edit back from the pool that has it.
func (f *fleet) measureRollout(b *testing.B) {
	const admissions, rest = 11, 20 * time.Second
	pools := float64(f.size * poolsEach)
	withImage := func(image string) map[string]string {
		return f.edited(func(md *unstructured.Unstructured) {
			f.Must(unstructured.SetNestedField(md.Object, image, "spec", "template", "spec", "infrastructureRef", "name"))
		}, "MachineDeployment")
	}
	// The policy comes after the edit, so that the pools are written once and not twice.
	f.put(0, withImage("new"))
	policy := &v1alpha1.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.AddonNamespace, Name: "fleet"}}
	policy.Spec = v1alpha1.RolloutPolicySpec{Selection: v1alpha1.Selection{NamespaceSelector: &metav1.LabelSelector{}}, MaxConcurrentPools: new(int32(1)), SettleSeconds: new(int32(1))}
	withManager(f.Env, func(m *sandbox.Manager) {
		idle(f.Env, m.Process)
		figures := map[string]float64{}
		writesOf := func(step func()) float64 {
			_, before := requests(f.Env, m)
			step()
			idle(f.Env, m.Process)
			_, after := requests(f.Env, m)
			return after - before
		}
		began := time.Now()
		figures["writes/pool"] = writesOf(func() {
			f.Create(policy)
			f.Eventually(f.pool(f.size-1, 0).Admitted, "10m").ShouldNot(BeEmpty())
		}) / pools
		figures["s-all-reported"] = time.Since(began).Seconds()
		before, _ := requests(f.Env, m)
		time.Sleep(rest)
		after, _ := requests(f.Env, m)
		figures["waiting-requests"] = after - before

		granted, stop := f.watchAdmissions()
		defer stop()
		var times []time.Duration
		figures["writes/admission"] = writesOf(func() {
			var holder *clusterv1.MachineDeployment
			f.Eventually(granted).Should(Receive(&holder))
			for range admissions {
				time.Sleep(2 * time.Second)
				freed := time.Now()
				f.Must(f.Patch(holder, cloud.Fields{"spec": cloud.Fields{"template": cloud.Fields{"spec": cloud.Fields{"infrastructureRef": cloud.Fields{"name": "default"}}}}}))
				f.Eventually(granted).WithPolling(5 * time.Millisecond).Should(Receive(&holder))
				times = append(times, time.Since(freed))
			}
		}) / admissions
		figures["ms-next-admission"], figures["ms-next-admission-max"] = ms(median(times)), ms(slices.Max(times))
		figures["MiB"], figures["MiB-peak"] = f.memory(m.Process)
		report(b, figures)
	})
	f.Delete(policy)
	f.put(0, withImage("default"))
}

// watchAdmissions yields each pool once, when it is first admitted.
func (f *fleet) watchAdmissions() (<-chan *clusterv1.MachineDeployment, func()) {
	pools, err := f.Sandbox.Client.Watch(f.Ctx, &clusterv1.MachineDeploymentList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	f.Must(err)
	granted, seen := make(chan *clusterv1.MachineDeployment, f.size*poolsEach), map[string]bool{}
	var initial atomic.Int64
	go func() {
		for event := range pools.ResultChan() {
			initial.Add(1)
			if md, ok := event.Object.(*clusterv1.MachineDeployment); ok && rollout.RecordOf(md).Granted && !seen[md.Name] {
				seen[md.Name] = true
				granted <- md
			}
		}
	}()
	f.Eventually(initial.Load).Should(BeNumerically(">=", f.size*poolsEach))
	return granted, pools.Stop
}
