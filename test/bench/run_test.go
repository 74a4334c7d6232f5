package bench

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/prometheus/procfs"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// BenchmarkRun takes 200 clusters of one worker to a new image under the real Cluster API: 20 in staging, a soak, and then the rest, 30 at
// a time. In the baseline there is no add-on, and the benchmark edits each pool at the moment at which its turn would come. Both are timed
// from the end of the settle time.
func BenchmarkRun(b *testing.B) {
	const clusters, staging, limit, boot, soak = 200, 20, 30, 60, 30 * time.Second
	e := start(b, sandbox.Beside)
	var all []*drive.Cluster
	for i := range clusters {
		all = append(all, e.Provisioning(cloud.ManagedControlPlane, clusterName(i), v131))
		e.Unannotate(all[i].ControlPlane, cloud.Stalled)
		if i < staging {
			e.Label(all[i].Object, drive.StageLabel, "staging")
		}
	}
	var pools []*drive.Pool
	for _, c := range all {
		pools = append(pools, c.Finish().Pool(c.Object.Name, v131, 1, ownTemplate(c)))
		for _, image := range []string{"without", "with"} {
			template := cloud.Machine.Template().New(e.Namespace, c.Object.Name+"-"+image)
			template.Object["spec"] = cloud.Fields{"template": cloud.Fields{"spec": cloud.Fields{"bootSeconds": boot}}}
			e.Create(template)
		}
	}
	awaitWorkers(e, clusters)
	edit := func(i int, image string) error {
		return e.Patch(pools[i].MD, cloud.Fields{"spec": cloud.Fields{"template": cloud.Fields{"spec": cloud.Fields{"infrastructureRef": cloud.Fields{"name": clusterName(i) + "-" + image}}}}})
	}
	// A pool has rolled when it has one Machine, which it did not have before.
	rolledSince := func(before sets.Set[string]) (rolled int) {
		now := machinesByPool(e)
		for _, machines := range now {
			if len(machines) == 1 && !before.Has(machines[0]) {
				rolled++
			}
		}
		return rolled
	}
	present := func() (names sets.Set[string]) {
		names = sets.New[string]()
		for _, machines := range machinesByPool(e) {
			names.Insert(machines...)
		}
		return names
	}

	idle(e, e.Sandbox.Core)
	before, began, edited, busy := present(), time.Now(), 0, busyTime(e)
	for _, end := range []int{staging, clusters} {
		e.Eventually(func() int {
			rolled := rolledSince(before)
			next := min(end, rolled+limit)
			inParallel(e, next-edited, func(i int) error { return edit(edited+i, "without") })
			edited = next
			return rolled
		}, "30m", "1s").Should(Equal(end))
		if end == staging {
			time.Sleep(soak)
		}
	}
	without := time.Since(began)
	coresWithout := float64(busyTime(e)-busy) / float64(without)

	withManager(e, func(m *sandbox.Manager) {
		e.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{
			ClusterStages: []v1alpha1.Stage{drive.Stage("staging", int32(soak.Seconds()))}, MaxConcurrentClusters: new(int32(limit)), SettleSeconds: new(int32(settle.Seconds())),
		})
		idle(e, m.Process)
		idle(e, e.Sandbox.Core)
		before, began, busy = present(), time.Now().Add(settle), busyTime(e)
		inParallel(e, clusters, func(i int) error { return edit(i, "with") })
		e.Eventually(rolledSince, "30m", "1s").WithArguments(before).Should(Equal(clusters))
		with := time.Since(began)
		report(b, map[string]float64{
			"s-with": with.Seconds(), "s-without": without.Seconds(), "percent-longer": 100 * (with.Seconds()/without.Seconds() - 1),
			"cores-with": float64(busyTime(e)-busy) / float64(with+settle), "cores-without": coresWithout,
		})
	})
}

// busyTime returns how long the machine's cores have worked in all. It needs Linux.
func busyTime(e *drive.Env) time.Duration {
	proc, err := procfs.NewDefaultFS()
	e.Must(err)
	stat, err := proc.Stat()
	e.Must(err)
	cpu := stat.CPUTotal
	return time.Duration((cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ) * float64(time.Second))
}

// machinesByPool lists from the API server's cache, and without the objects' content, so that polling costs little.
func machinesByPool(e *drive.Env) map[string][]string {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(clusterv1.GroupVersion.WithKind("MachineList"))
	e.Must(e.Client.List(e.Ctx, list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}))
	byPool := map[string][]string{}
	for _, m := range list.Items {
		byPool[m.Labels[drive.PoolLabel]] = append(byPool[m.Labels[drive.PoolLabel]], m.Name)
	}
	return byPool
}

// awaitWorkers waits until n Machines are available.
func awaitWorkers(e *drive.Env, n int) {
	e.Eventually(func() (available int) {
		var machines clusterv1.MachineList
		e.Must(e.Client.List(e.Ctx, &machines, client.InNamespace(e.Namespace)))
		for _, m := range machines.Items {
			if conditions.IsTrue(&m, clusterv1.MachineAvailableCondition) {
				available++
			}
		}
		return available
	}, "15m", "5s").Should(Equal(n))
}
