// Package bench measures the add-on on a real API server, each figure beside its baseline in the
// same run. Run it with `make bench`. docs/performance.md has the results.
package bench

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

const (
	v131  = "v1.31.0"
	v1311 = "v1.31.1"
)

// start gives a benchmark a sandbox of its own, and a namespace in it.
func start(b *testing.B, coreGates string) *drive.Env {
	ctrl.SetLogger(logr.Discard())
	g := NewWithT(b)
	s, err := sandbox.Start(b.Context(), sandbox.Options{CoreGates: coreGates})
	g.Expect(err).NotTo(HaveOccurred())
	b.Cleanup(func() { g.Expect(s.Stop()).To(Succeed()) })
	return drive.New(context.Background(), g, s, "live")
}

// withManager runs something while our manager looks after every namespace, with all gates on.
func withManager(e *drive.Env, run func(*sandbox.Manager), args ...string) {
	m, err := e.Sandbox.StartManager(e.Ctx, sandbox.ManagerOptions{Gates: sandbox.AllGates, Args: args})
	e.Must(err)
	defer func() { e.Must(m.Stop()) }()
	run(m)
}

func scrape(e *drive.Env, p *sandbox.Process) sandbox.Metrics {
	metrics, err := p.Metrics(e.Ctx)
	e.Must(err)
	return metrics
}

// idle waits until a process has not reconciled for two seconds.
func idle(e *drive.Env, p *sandbox.Process) {
	last := -1.0
	e.Eventually(func() bool {
		m, before := scrape(e, p), last
		// Cluster API probes each workload cluster for as long as it runs.
		last = m.Sum("controller_runtime_reconcile_total") - m.Sum("controller_runtime_reconcile_total", "controller", "clustercache")
		return last == before && m.Sum("controller_runtime_active_workers") == 0
	}, "10m", "2s").Should(BeTrue())
}

func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

// report prints figures, given as unit to value, in place of the time that measuring them took.
func report(b *testing.B, figures map[string]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, value := range figures {
		b.ReportMetric(value, unit)
	}
}
