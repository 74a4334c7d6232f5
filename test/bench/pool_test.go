package bench

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// BenchmarkScaleUp times a scale-up that nothing holds, until its 100 Machines exist. The rounds
// with and without the add-on alternate, each in a new namespace.
func BenchmarkScaleUp(b *testing.B) {
	root := start(b, sandbox.Beside)
	var with, without, ourCPU []time.Duration
	for round := range 10 {
		e := drive.New(root.Ctx, root.Gomega, root.Sandbox, fmt.Sprint("round", round))
		if round%4 == 0 || round%4 == 3 {
			without = append(without, timeScaleUp(e))
		} else {
			withManager(e, func(m *sandbox.Manager) {
				with = append(with, timeScaleUp(e))
				ourCPU = append(ourCPU, time.Duration(scrape(e, m.Process).Sum("process_cpu_seconds_total")*float64(time.Second)))
			})
		}
	}
	b.Logf("with the add-on %v, without %v", with, without)
	report(b, map[string]float64{
		"cpu-ms-ours": ms(median(ourCPU)),
		"ms-with":     ms(median(with)), "ms-without": ms(median(without)), "percent-slower": 100 * (float64(median(with))/float64(median(without)) - 1),
	})
}

func timeScaleUp(e *drive.Env) time.Duration {
	c := e.ManagedCluster("a", v131)
	p := c.Pool("w", v131, 0)
	p.Set(v131)
	idle(e, e.Sandbox.Core)
	machines := e.Watch(&clusterv1.MachineList{})
	defer machines.Stop()

	began := time.Now()
	p.Scale(100)
	for created, timeout := 0, time.After(5*time.Minute); created < 100; {
		select {
		case event := <-machines.ResultChan():
			e.Expect(event.Object).To(BeAssignableToTypeOf(&clusterv1.Machine{}))
			if event.Type == watch.Added {
				created++
			}
		case <-timeout:
			e.Expect(created).To(Equal(100))
		}
	}
	took := time.Since(began)

	e.Must(e.Patch(c.Object, cloud.Fields{"spec": cloud.Fields{"paused": true}}))
	idle(e, e.Sandbox.Core)
	e.Must(e.Client.DeleteAllOf(e.Ctx, &corev1.Node{}, client.MatchingLabels{cloud.NamespaceLabel: e.Namespace}))
	return took
}

// BenchmarkWrites counts our writes, events included, from the start of a hold until the Machines
// that waited for it exist. The pool doubles meanwhile.
func BenchmarkWrites(b *testing.B) {
	e := start(b, sandbox.Instead)
	withManager(e, func(m *sandbox.Manager) {
		writes := func() float64 {
			idle(e, m.Process)
			metrics := scrape(e, m.Process)
			return metrics.Sum("rest_client_requests_total") - metrics.Sum("rest_client_requests_total", "method", "GET") -
				metrics.Sum("rest_client_requests_total", "code", "409")
		}
		figures := map[string]float64{}
		for _, size := range []int{1, 40} {
			c := e.ManagedCluster(fmt.Sprint("c", size), v131)
			p := c.Pool(c.Object.Name, v131, int32(size)).Settle(size, v131)
			before := writes()
			c.BeginUpgrade(v1311)
			e.Eventually(p.Passed).Should(HavePrefix("False"))
			p.Scale(int32(2 * size))
			e.Eventually(p.Created).Should(HavePrefix("False"))
			idle(e, m.Process)
			c.Finish()
			p.Settle(2*size, v131)
			figures[fmt.Sprintf("writes-pool-of-%d", size)] = writes() - before
		}
		report(b, figures)
	})
}
