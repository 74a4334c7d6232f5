package bench

import (
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// BenchmarkFleet measures a fleet whose clusters are all in one namespace.
func BenchmarkFleet(b *testing.B) {
	f := newFleet(b, false)
	f.atEachSize(b, f.measureStart)
}

// BenchmarkTenants measures a fleet with a namespace for each cluster, under the fleet's policies.
func BenchmarkTenants(b *testing.B) {
	f := newFleet(b, true)
	f.atEachSize(b, func(b *testing.B) { f.withCoreAtWork(func() { f.measureRollout(b) }) })
}

func (f *fleet) memory(p *sandbox.Process) (now, peak float64) {
	now, peak, err := memoryOf(p.PID())
	f.Must(err)
	return now, peak
}

// measureStart measures three restarts and the memory after the last, and then the requests over ten idle resyncs.
func (f *fleet) measureStart(b *testing.B) {
	const rest = 20 * time.Second
	figures := map[string]float64{}
	withManager(f.Env, func(m *sandbox.Manager) {
		idle(f.Env, m.Process)
		var starts []time.Duration
		for range 3 {
			f.Must(m.Kill())
			began := time.Now()
			f.Must(m.Start(f.Ctx))
			starts = append(starts, time.Since(began))
		}
		figures["s-to-ready"] = median(starts).Seconds()
		idle(f.Env, m.Process)
		time.Sleep(rest)
		figures["MiB"], figures["MiB-peak"] = f.memory(m.Process)
	})
	withManager(f.Env, func(m *sandbox.Manager) {
		idle(f.Env, m.Process)
		before, _ := requests(f.Env, m)
		time.Sleep(rest)
		after, _ := requests(f.Env, m)
		figures["idle-requests"] = after - before
	}, "--sync-period=2s")
	// That is a floor: at work it also keeps a connection and a cache for each workload cluster.
	f.withCoreCaching(func() {
		time.Sleep(rest)
		figures["MiB-cluster-api"], _ = f.memory(f.Sandbox.Core)
	})
	figures["percent-of-cluster-api"] = 100 * figures["MiB"] / figures["MiB-cluster-api"]
	report(b, figures)
}

// watched is the value of Cluster API's watch filter, where it has one.
const watched = "watched"

func withWatchLabel(md *clusterv1.MachineDeployment) {
	md.Labels[clusterv1.WatchLabel], md.Spec.Template.Labels[clusterv1.WatchLabel] = watched, watched
}

// watchedCluster returns one that is still being provisioned, and that passes the watch filter.
func watchedCluster(e *drive.Env, name string) *drive.Cluster {
	c := e.Provisioning(cloud.ManagedControlPlane, name, v131)
	e.Label(c.Object, clusterv1.WatchLabel, watched)
	return c
}

// withCoreCaching has Cluster API cache the whole fleet, and reconcile only what has its watch filter's label.
func (f *fleet) withCoreCaching(run func()) {
	f.restartCore("--namespace=", "--watch-filter="+watched)
	defer f.restartCore("--namespace="+f.live.Namespace, "--watch-filter=")
	f.Eventually(func() string { log, _ := os.ReadFile(f.Sandbox.Core.Log); return lastLife(string(log)) }, "5m").
		Should(ContainSubstring(`"Starting workers" controller="machine"`))
	run()
}

// withCoreAtWork is for a part that needs Cluster API to reconcile a few clusters, which v1.14.2 cannot do under --namespace. It first takes
// the owners off the fleet's control planes. Cluster API's watch on those ignores its filter, and would wake every Cluster, each to fail
// again and again for want of its infrastructure.
func (f *fleet) withCoreAtWork(run func()) {
	f.put(0, f.edited(func(obj *unstructured.Unstructured) { obj.SetOwnerReferences(nil) }, cloud.ManagedControlPlane.Kind))
	f.withCoreCaching(func() {
		run()
		f.Expect(scrape(f.Env, f.Sandbox.Core).Sum("workqueue_depth")).To(BeNumerically("<", f.size/2), "Cluster API leaves the fleet alone")
	})
}

// lastLife cuts a manager's log at its last start.
func lastLife(log string) string { return log[strings.LastIndex(log, "Starting manager")+1:] }
