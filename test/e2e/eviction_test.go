package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/internal/inspector"
	"github.com/capi-preflight/cluster-api-preflight/preflight/inspect"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

type budgetSpec = policyv1.PodDisruptionBudgetSpec

func atLeast(n string) budgetSpec { return budgetSpec{MinAvailable: new(intstr.Parse(n))} }

func atMost(n string) budgetSpec { return budgetSpec{MaxUnavailable: new(intstr.Parse(n))} }

func alwaysAllow(spec budgetSpec) budgetSpec {
	spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow)
	return spec
}

// workloadCluster gives a test a namespace of the same name in the workload cluster.
func (e *env) workloadCluster() *drive.Env {
	return drive.New(e.Ctx, e.Gomega, workloads.get(e.t), e.Namespace)
}

func TestDrainAgreesWithTheEvictionAPI(t *testing.T) {
	t.Parallel()
	w := (&env{t: t, Env: &drive.Env{Gomega: NewWithT(t), Ctx: t.Context(), Namespace: "evictions"}}).workloadCluster()
	type example struct {
		// replicas is 0 for a bare Pod, which is Pending if ready is negative.
		replicas, ready int
		budgets         []budgetSpec
		want            inspect.Result
	}
	examples := []example{
		{3, 3, []budgetSpec{atMost("0")}, inspect.Fail}, {2, 2, []budgetSpec{atLeast("2")}, inspect.Fail}, {4, 4, []budgetSpec{atLeast("80%")}, inspect.Fail},
		{0, 1, []budgetSpec{atMost("1")}, inspect.Fail}, {2, 0, []budgetSpec{atMost("1")}, inspect.Fail}, {3, 3, []budgetSpec{atMost("1"), atLeast("1")}, inspect.Fail},
		{0, -1, []budgetSpec{atMost("0")}, inspect.Pass}, {2, 0, []budgetSpec{alwaysAllow(atMost("0"))}, inspect.Pass}, {5, 5, []budgetSpec{atLeast("80%")}, inspect.Pass},
		{3, 2, []budgetSpec{atMost("1")}, inspect.Warn},
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		replicas, amount := random.IntN(5), []string{"0", "1", "2", "3", "0%", "25%", "50%", "100%"}[random.IntN(8)]
		spec := []func(string) budgetSpec{atLeast, atMost}[random.IntN(2)](amount)
		if random.IntN(3) == 0 {
			spec = alwaysAllow(spec)
		}
		examples = append(examples, example{replicas, max(1, replicas) - random.IntN(max(1, replicas)+1)*random.IntN(2), []budgetSpec{spec}, ""})
	}

	for i, x := range examples {
		name := fmt.Sprint("app-", i)
		if x.replicas > 0 {
			w.App(name, name, int32(x.replicas), x.ready)
		} else {
			pod := &corev1.Pod{ObjectMeta: w.Meta(name), Spec: corev1.PodSpec{NodeName: name, Containers: []corev1.Container{{Name: "work", Image: "simulated"}}}}
			pod.Labels = map[string]string{drive.AppLabel: name}
			if w.Create(pod); x.ready >= 0 {
				w.SetPodReady(pod, x.ready > 0)
			}
		}
		var budgets []*policyv1.PodDisruptionBudget
		for j, spec := range x.budgets {
			budgets = append(budgets, w.Budget(fmt.Sprint(name, "-", j), name, spec))
		}
		refused := func() bool {
			return slices.ContainsFunc(w.Pods(name), func(pod corev1.Pod) bool {
				return w.Client.SubResource("eviction").Create(w.Ctx, &pod, &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}) != nil
			})
		}
		// The budgets of all the earlier examples are on other Nodes.
		report := inspector.Run(w.Ctx, &inspect.Request{Checks: []v1alpha1.Inspection{v1alpha1.DrainInspection}, Pools: []inspect.Pool{{Name: "w", Nodes: []string{name}}}},
			inspector.Access{Config: func() (*rest.Config, error) { return rest.CopyConfig(w.Sandbox.Config), nil }})
		w.Expect(report.Result() != inspect.Pass).To(Equal(refused()), "%d: %v: %v", i, x, report.Findings)
		w.Expect(x.want).To(BeElementOf(report.Result(), inspect.Result("")), "%d: %v", i, report.Findings)

		// A warning is of what ends once the Pods are ready. A failure is not, unless no Pod is.
		if report.Result() != inspect.Pass && x.ready > 0 && x.ready < x.replicas {
			for _, pod := range w.Pods(name) {
				w.SetPodReady(&pod, true)
			}
			w.Eventually(func() int32 { return drive.Read(w, budgets[0]).Status.CurrentHealthy }).Should(BeEquivalentTo(x.replicas))
		}
		if x.ready > 0 {
			w.Expect(report.Result() == inspect.Fail).To(Equal(refused()), "%d with all its Pods ready: %v: %v", i, x, report.Findings)
		}
	}
}
