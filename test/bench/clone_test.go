package bench

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	etcd "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// fleet is copies of one cluster that the real controllers made, status and managed fields and all.
// They are put straight into etcd: through the API server, 2,000 would take most of the run.
type fleet struct {
	*drive.Env
	// live is the one namespace that Cluster API watches, since the fleet would swamp the machine.
	live  *drive.Env
	store *etcd.Client
	// tenants gives each copy a namespace of its own. Otherwise all share one, which is the worst case for every lookup.
	tenants bool
	// original maps etcd's keys to its values.
	original map[string]string
	size     int
}

const (
	originalName     = "c0000"
	poolsEach        = 3
	machineTemplates = "infrastructure.cluster.x-k8s.io/simmachinetemplates"
)

// newFleet makes the first cluster: 3 pools with 10 Machines among them.
func newFleet(b *testing.B, tenants bool) *fleet {
	live, namespace := start(b, sandbox.Beside), "fleet"
	if tenants {
		namespace = originalName
	}
	e := drive.New(live.Ctx, live.Gomega, live.Sandbox, namespace)
	f := &fleet{Env: e, live: live, tenants: tenants, original: map[string]string{}, size: 1}
	withManager(e, func(m *sandbox.Manager) {
		// The copies then have their records, which would take minutes to write.
		if tenants {
			e.Create(fleetPolicy())
		}
		c := e.ManagedCluster(originalName, v131)
		for i, replicas := range [poolsEach]int{4, 3, 3} {
			c.Pool(fmt.Sprint(originalName, "-", i), v131, int32(replicas), drive.Kubeadm).Settle(replicas, v131)
		}
		idle(e, e.Sandbox.Core)
		idle(e, m.Process)
	})
	var err error
	f.store, err = e.Sandbox.Etcd()
	e.Must(err)
	b.Cleanup(func() { e.Must(f.store.Close()) })
	for _, resource := range []string{
		"cluster.x-k8s.io/clusters", "cluster.x-k8s.io/machinedeployments", "cluster.x-k8s.io/machinesets", "cluster.x-k8s.io/machines",
		"infrastructure.cluster.x-k8s.io/simmanagedcontrolplanes",
	} {
		stored, err := f.store.Get(e.Ctx, fmt.Sprintf("/registry/%s/%s/%s", resource, e.Namespace, originalName), etcd.WithPrefix())
		e.Must(err)
		for _, kv := range stored.Kvs {
			f.original[string(kv.Key)] = string(kv.Value)
		}
	}
	e.Expect(f.original).To(HaveLen(18))
	if tenants {
		for _, resource := range []string{"bootstrap.cluster.x-k8s.io/kubeadmconfigtemplates", machineTemplates} {
			stored, err := f.store.Get(e.Ctx, fmt.Sprintf("/registry/%s/%s/default", resource, e.Namespace))
			e.Must(err)
			f.original[string(stored.Kvs[0].Key)] = string(stored.Kvs[0].Value)
		}
	}
	f.restartCore("--namespace=" + live.Namespace)
	return f
}

func (f *fleet) restartCore(args ...string) {
	core := f.Sandbox.Core
	core.Args = append(core.Args, args...)
	f.Must(core.Kill())
	f.Must(core.Start(f.Ctx))
	idle(f.Env, core)
}

// atEachSize measures at 200 clusters and then at 2,000. Either can run alone.
func (f *fleet) atEachSize(b *testing.B, measure func(*testing.B)) {
	for _, size := range []int{200, 2000} {
		b.Run(fmt.Sprint(size, "-clusters"), func(b *testing.B) {
			f.restore()
			f.growTo(size)
			measure(b)
		})
	}
}

var uidStart = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}-[0-9a-f]{4}-)`)

func clusterName(i int) string { return fmt.Sprintf("c%04d", i) }

// meta names an object of one cluster, by what follows the cluster's name.
func (f *fleet) meta(i int, suffix string) metav1.ObjectMeta {
	named := f.Meta(clusterName(i) + suffix)
	if f.tenants {
		named.Namespace = clusterName(i)
	}
	return named
}

func (f *fleet) pool(cluster, pool int) *drive.Pool {
	return f.Deployment(&clusterv1.MachineDeployment{ObjectMeta: f.meta(cluster, fmt.Sprint("-", pool))})
}

func (f *fleet) growTo(size int) {
	from := f.size
	f.size = size
	if f.tenants {
		inParallel(f.Env, size-from, func(i int) error {
			return f.Client.Create(f.Ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: clusterName(from + i)}})
		})
	}
	f.put(from, f.original)
}

// put stores copies of some objects for each cluster from one on, and waits until the API server's own cache has them.
func (f *fleet) put(from int, objects map[string]string) {
	var revision int64
	for i := from; i < f.size; i++ {
		var puts []etcd.Op
		for key, value := range objects {
			value = strings.ReplaceAll(value, originalName, clusterName(i))
			if i > 0 {
				value = uidStart.ReplaceAllString(value, fmt.Sprintf("%08d$1", i))
			}
			puts = append(puts, etcd.OpPut(strings.ReplaceAll(key, originalName, clusterName(i)), value))
		}
		response, err := f.store.Txn(f.Ctx).Then(puts...).Commit()
		f.Must(err)
		revision = response.Header.Revision
	}
	for _, value := range objects {
		last := &unstructured.Unstructured{}
		f.Must(last.UnmarshalJSON([]byte(strings.ReplaceAll(value, originalName, clusterName(f.size-1)))))
		f.Eventually(func() (int64, error) {
			if err := f.Client.Get(f.Ctx, client.ObjectKeyFromObject(last), last, &client.GetOptions{Raw: &metav1.GetOptions{ResourceVersion: "0"}}); err != nil {
				return 0, err
			}
			return strconv.ParseInt(last.GetResourceVersion(), 10, 64)
		}, "10m").Should(BeNumerically(">=", revision))
	}
}

// edited returns the original's objects of some kinds, with a change to each.
func (f *fleet) edited(change func(*unstructured.Unstructured), kinds ...string) map[string]string {
	objects := map[string]string{}
	for key, value := range f.original {
		obj := &unstructured.Unstructured{}
		f.Must(obj.UnmarshalJSON([]byte(value)))
		if slices.Contains(kinds, obj.GetKind()) {
			change(obj)
			text, err := obj.MarshalJSON()
			f.Must(err)
			objects[key] = string(text)
		}
	}
	return objects
}

// restore undoes what an earlier measurement has left.
func (f *fleet) restore() {
	if f.size == 1 {
		return
	}
	for _, resource := range []string{"rolloutruns", "clusterrollouts"} {
		_, err := f.store.Delete(f.Ctx, "/registry/"+v1alpha1.Group+"/"+resource+"/", etcd.WithPrefix())
		f.Must(err)
	}
	f.put(0, f.original)
}
