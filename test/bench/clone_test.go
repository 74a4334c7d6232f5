package bench

import (
	"fmt"
	"regexp"
	"strings"

	. "github.com/onsi/gomega"
	etcd "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// fleet is copies of one cluster that the real controllers made, status and managed fields and all.
// They are put straight into etcd: through the API server, 2,000 would take most of the run.
type fleet struct {
	*drive.Env
	store *etcd.Client
	// original maps etcd's keys to its values.
	original map[string]string
	size     int
}

const originalName = "c0000"

// newFleet makes the first cluster: 3 pools with 10 Machines among them.
func newFleet(e *drive.Env) *fleet {
	f := &fleet{Env: e, original: map[string]string{}, size: 1}
	withManager(e, func(m *sandbox.Manager) {
		c := e.ManagedCluster(originalName, v131)
		for i, replicas := range []int{4, 3, 3} {
			c.Pool(fmt.Sprint(originalName, "-", i), v131, int32(replicas), drive.Kubeadm).Settle(replicas, v131)
		}
		idle(e, e.Sandbox.Core)
		idle(e, m.Process)
	})

	var err error
	f.store, err = e.Sandbox.Etcd()
	e.Must(err)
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
	return f
}

var uidStart = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}-[0-9a-f]{4}-)`)

func clusterName(i int) string { return fmt.Sprintf("c%04d", i) }

func (f *fleet) growTo(size int) {
	for ; f.size < size; f.size++ {
		var puts []etcd.Op
		for key, value := range f.original {
			value = uidStart.ReplaceAllString(strings.ReplaceAll(value, originalName, clusterName(f.size)), fmt.Sprintf("%08d$1", f.size))
			puts = append(puts, etcd.OpPut(strings.ReplaceAll(key, originalName, clusterName(f.size)), value))
		}
		_, err := f.store.Txn(f.Ctx).Then(puts...).Commit()
		f.Must(err)
	}
	// Waits for the API server's own cache of the kind that there is most of.
	for key := range f.original {
		if _, name, isMachine := strings.Cut(key, "/machines/"+f.Namespace+"/"); isMachine {
			last := &clusterv1.Machine{ObjectMeta: f.Meta(strings.ReplaceAll(name, originalName, clusterName(size-1)))}
			f.Eventually(func() error {
				return f.Client.Get(f.Ctx, client.ObjectKeyFromObject(last), last, &client.GetOptions{Raw: &metav1.GetOptions{ResourceVersion: "0"}})
			}, "10m").Should(Succeed())
		}
	}
}
