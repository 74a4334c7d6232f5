package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// BenchmarkFleet measures a fleet of 200 clusters and then of 2,000, all in one namespace, which is
// the worst case for every lookup. Cluster API would swamp the machine, so it does not reconcile them.
func BenchmarkFleet(b *testing.B) {
	live := start(b, sandbox.Beside)
	f := newFleet(drive.New(live.Ctx, live.Gomega, live.Sandbox, "fleet"))
	defer f.store.Close()
	f.restartCore("--namespace=" + live.Namespace)

	for _, size := range []int{200, 2000} {
		f.growTo(size)
		b.Run(fmt.Sprint(size, "/start"), f.measureStart)
		withManager(f.Env, func(m *sandbox.Manager) {
			idle(f.Env, m.Process)
			b.Run(fmt.Sprint(size, "/event"), func(b *testing.B) { f.measureEvent(b, m) })
			b.Run(fmt.Sprint(size, "/webhooks"), func(b *testing.B) { f.measureWebhooks(b, m) })
		})
		b.Run(fmt.Sprint(size, "/status"), f.measureStatus)
	}
	b.Run("2000/release", func(b *testing.B) { compareRelease(b, live) })
}

func (f *fleet) restartCore(args ...string) {
	core := f.Sandbox.Core
	core.Args = append(core.Args, args...)
	f.Must(core.Kill())
	f.Must(core.Start(f.Ctx))
	idle(f.Env, core)
}

// memory returns a process's resident and peak resident size in MiB. It needs Linux.
func (f *fleet) memory(p *sandbox.Process) (now, peak float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	f.Must(err)
	read := func(field string) float64 {
		kB, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status)[1]), 64)
		f.Must(err)
		return kB / 1024
	}
	return read("VmRSS"), read("VmHWM")
}

// measureStart measures a restart, the memory after it, and the requests over ten idle resyncs.
func (f *fleet) measureStart(b *testing.B) {
	const rest = 20 * time.Second
	figures := map[string]float64{}
	withManager(f.Env, func(m *sandbox.Manager) {
		idle(f.Env, m.Process)
		f.Must(m.Kill())
		began := time.Now()
		f.Must(m.Start(f.Ctx))
		figures["s-to-ready"] = time.Since(began).Seconds()

		idle(f.Env, m.Process)
		before := scrape(f.Env, m.Process).Sum("rest_client_requests_total")
		time.Sleep(rest)
		figures["idle-requests"] = scrape(f.Env, m.Process).Sum("rest_client_requests_total") - before
		figures["MiB"], figures["MiB-peak"] = f.memory(m.Process)
	}, "--sync-period=2s")

	// With a filter that nothing passes, Cluster API caches the fleet and reconciles none of it. That
	// is a floor: at work it also keeps a connection and a cache for each workload cluster.
	f.restartCore("--namespace=", "--watch-filter=nothing")
	f.Eventually(func() string { log, _ := os.ReadFile(f.Sandbox.Core.Log); return lastLife(string(log)) }, "5m").
		Should(ContainSubstring(`"Starting workers" controller="machine"`))
	time.Sleep(rest)
	figures["MiB-cluster-api"], _ = f.memory(f.Sandbox.Core)
	f.restartCore("--namespace=live", "--watch-filter=")
	report(b, figures)
}

// lastLife cuts a manager's log at its last start.
func lastLife(log string) string { return log[strings.LastIndex(log, "Starting manager")+1:] }

// measureEvent takes the manager's CPU time for a change to one cluster and for its undoing: a hold,
// and a label by which a policy selects the cluster's pools.
func (f *fleet) measureEvent(b *testing.B, m *sandbox.Manager) {
	const clusters, key, poll = 30, v1alpha1.HoldAnnotationPrefix + "bench", 50 * time.Millisecond
	cpuPerChange := func(doAndUndo func(*clusterv1.Cluster)) float64 {
		idle(f.Env, m.Process)
		before := scrape(f.Env, m.Process).Sum("process_cpu_seconds_total")
		for i := 1; i <= clusters; i++ {
			doAndUndo(&clusterv1.Cluster{ObjectMeta: f.Meta(clusterName(i))})
		}
		idle(f.Env, m.Process)
		return 1000 * (scrape(f.Env, m.Process).Sum("process_cpu_seconds_total") - before) / (2 * clusters)
	}
	policy := &v1alpha1.PreflightPolicy{ObjectMeta: f.Meta("bench")}
	policy.Spec.ClusterSelector.MatchLabels = map[string]string{"bench": "in"}
	f.Create(policy)
	defer f.Delete(policy)

	figures := map[string]float64{}
	figures["cpu-ms/hold"] = cpuPerChange(func(c *clusterv1.Cluster) {
		p := f.Deployment(&clusterv1.MachineDeployment{ObjectMeta: f.Meta(c.Name + "-2")})
		f.Annotate(c, key, "")
		f.Eventually(p.Passed).WithPolling(poll).Should(HavePrefix("False"))
		f.Unannotate(c, key)
		f.Eventually(p.Passed).WithPolling(poll).Should(HavePrefix("True"))
	})
	figures["cpu-ms/label"] = cpuPerChange(func(c *clusterv1.Cluster) {
		relabel := func(value string, pools int) {
			f.Must(f.Patch(c, cloud.Fields{"metadata": cloud.Fields{"labels": cloud.Fields{"bench": value}}}))
			f.Eventually(f.SelectedPools(policy)).WithPolling(poll).Should(HaveValue(BeEquivalentTo(pools)))
		}
		relabel("in", 3)
		relabel("out", 0)
	})
	figures["MiB-after"], _ = f.memory(m.Process)
	report(b, figures)
}

// measureStatus counts the requests of `status -A`, through a proxy on loopback.
func (f *fleet) measureStatus(b *testing.B) {
	target, err := url.Parse(f.Sandbox.Config.Host)
	f.Must(err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(f.Sandbox.Config)
	f.Must(err)
	var requests, lists atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1); r.URL.Query().Has("limit") && !r.URL.Query().Has("continue") {
			lists.Add(1)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer server.Close()

	began := time.Now()
	out := f.Run(f.Command(f.Sandbox.Paths.Bin("clusterctl-preflight"), "status", "-A", "--server", server.URL))
	took := time.Since(began)
	f.Expect(strings.Count(out.Stdout, "\n")).To(Equal(f.size+1), out.Stderr)
	report(b, map[string]float64{"lists": float64(lists.Load()), "requests": float64(requests.Load()), "s": took.Seconds()})
}
