package bench

import (
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// BenchmarkScaleUp times a scale-up that nothing holds, until its 100 Machines exist and until they are all ready. The busy
// machine has a process spinning for each core.
func BenchmarkScaleUp(b *testing.B) {
	b.Run("quiet", measureScaleUp)
	b.Run("busy", func(b *testing.B) {
		for range runtime.NumCPU() {
			spin := exec.CommandContext(b.Context(), "sh", "-c", "while kill -0 $PPID; do :; done")
			NewWithT(b).Expect(spin.Start()).To(Succeed())
			b.Cleanup(func() { _ = spin.Wait() }) // It ends by being killed.
		}
		measureScaleUp(b)
	})
}

// measureScaleUp has one round to warm up. Then each round with the add-on is compared with the one without it that ran next to it,
// since a shared machine's speed drifts by more than the difference.
func measureScaleUp(b *testing.B) {
	root := start(b, sandbox.Beside)
	timeScaleUp(root)
	times := map[string][]time.Duration{}
	for round := range 10 {
		e := drive.New(root.Ctx, root.Gomega, root.Sandbox, fmt.Sprint("round", round))
		measure := func(side string) {
			created, ready := timeScaleUp(e)
			times["created-"+side], times["ready-"+side] = append(times["created-"+side], created), append(times["ready-"+side], ready)
		}
		if round%4 == 0 || round%4 == 3 {
			measure("without")
		} else {
			withManager(e, func(*sandbox.Manager) { measure("with") })
		}
	}
	b.Log(times)
	figures := map[string]float64{}
	for _, until := range []string{"created", "ready"} {
		with, without := times[until+"-with"], times[until+"-without"]
		var slower []float64
		for i := range with {
			slower = append(slower, 100*(float64(with[i])/float64(without[i])-1))
		}
		figures["ms-"+until+"-with"], figures["ms-"+until+"-without"] = ms(median(with)), ms(median(without))
		figures["percent-slower-"+until] = median(slower)
		figures["percent-slower-"+until+"-min"], figures["percent-slower-"+until+"-max"] = slices.Min(slower), slices.Max(slower)
	}
	report(b, figures)
}

func timeScaleUp(e *drive.Env) (created, ready time.Duration) {
	const size = 100
	c := e.ManagedCluster("a", v131)
	p := c.Pool("w", v131, 0)
	p.Set(v131)
	idle(e, e.Sandbox.Core)
	machines := e.Watch(&clusterv1.MachineList{})
	defer machines.Stop()

	began, timeout := time.Now(), time.After(5*time.Minute)
	p.Scale(size)
	existing, working := sets.New[string](), sets.New[string]()
	for len(working) < size {
		select {
		case event := <-machines.ResultChan():
			e.Expect(event.Object).To(BeAssignableToTypeOf(&clusterv1.Machine{}))
			m := event.Object.(*clusterv1.Machine)
			if !existing.Has(m.Name) {
				existing.Insert(m.Name)
				created = time.Since(began)
			}
			if conditions.IsTrue(m, clusterv1.MachineReadyCondition) {
				working.Insert(m.Name)
			}
		case <-timeout:
			e.Expect(working).To(HaveLen(size))
		}
	}
	ready = time.Since(began)

	e.Must(e.Patch(c.Object, cloud.Fields{"spec": cloud.Fields{"paused": true}}))
	idle(e, e.Sandbox.Core)
	e.Must(e.Client.DeleteAllOf(e.Ctx, &corev1.Node{}, client.MatchingLabels{cloud.NamespaceLabel: e.Namespace}))
	return created, ready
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
