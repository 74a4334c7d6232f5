package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	etcd "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	toolscache "k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

const settle = 60 * time.Second

func fleetPolicy() *v1alpha1.RolloutPolicy {
	policy := &v1alpha1.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.AddonNamespace, Name: "fleet"}, Spec: v1alpha1.RolloutPolicySpec{
		MaxConcurrentPools: new(int32(1)), SettleSeconds: new(int32(settle.Seconds())), Halt: v1alpha1.Halt{ProgressDeadlineSeconds: 3600},
	}}
	policy.Spec.NamespaceSelector = &metav1.LabelSelector{}
	return policy
}

// measureRollout gives every pool a new image and one of ten other changes, under a policy that lets one pool roll in each of a tenth of the
// clusters. It then halts the image. Cluster API does not reconcile the fleet, so no pool finishes, but it does a canary, whose edit comes first and
// so has a place.
func (f *fleet) measureRollout(b *testing.B) {
	const rest = 20 * time.Second
	rolling, figures := make([]*clusterv1.MachineDeployment, f.size/10), map[string]float64{}
	withManager(f.Env, func(m *sandbox.Manager) {
		drive.Edit(f.Env, fleetPolicy(), func(p *v1alpha1.RolloutPolicy) { p.Spec.MaxConcurrentClusters = new(int32(len(rolling) + 1)) })
		c := watchedCluster(f.live, fmt.Sprint("canary-", f.size))
		canary := c.Finish().Pool(c.Object.Name, v131, 1, withWatchLabel).Settle(1, v131)
		defer f.live.Delete(canary.MD)
		idle(f.Env, m.Process)
		granted := f.watchAdmissions(b.Context())
		edit := append(f.newTemplates(), f.editedAsStored("new")...)
		_, earlierWrites := requests(f.Env, m)
		canary.SetImage(cloud.BadImage)
		f.Eventually(canary.Admitted).Should(HavePrefix("False Settling"))
		time.Sleep(time.Second)
		began := time.Now()
		inParallel(f.Env, len(edit), func(i int) error { _, err := f.store.Do(f.Ctx, edit[i]); return err })
		figures["s-to-store-the-edit"] = time.Since(began).Seconds()
		for i := range rolling {
			if f.Eventually(granted, "5m", "5ms").Should(Receive(&rolling[i])); i == 0 {
				figures["s-first-start-after-settling"] = (time.Since(began) - settle).Seconds()
			}
		}
		figures["s-last-start-after-settling"] = (time.Since(began) - settle).Seconds()
		idle(f.Env, m.Process)
		f.Expect(f.pool(f.size-1, poolsEach-1).Admitted()).To(HavePrefix("False Waiting"))
		figures["s-all-reported"] = time.Since(began).Seconds()
		before, writes := requests(f.Env, m)
		figures["writes/pool"] = (writes - earlierWrites) / float64(f.size*poolsEach)
		time.Sleep(rest)
		after, _ := requests(f.Env, m)
		figures["waiting-requests"] = after - before

		figures["MiB"], figures["MiB-peak"] = f.memory(m.Process)
		b.Log(figures)
		figures["ms-halt-to-last-replacement"] = ms(f.timeHalt(canary, rolling))
		report(b, figures)
	})
}

// newTemplates returns the writes that give each cluster the template "new", with the bad image and one of ten other fields.
func (f *fleet) newTemplates() (puts []etcd.Op) {
	for i := range f.size {
		template := cloud.Machine.Template().New(clusterName(i), "new")
		template.SetUID(uuid.NewUUID())
		template.SetGeneration(1)
		template.SetCreationTimestamp(metav1.Now())
		template.Object["spec"] = cloud.Fields{"template": cloud.Fields{"spec": cloud.Fields{"image": cloud.BadImage, fmt.Sprint("field", i%10): "new"}}}
		text, err := template.MarshalJSON()
		f.Must(err)
		puts = append(puts, etcd.OpPut(fmt.Sprintf("/registry/%s/%s/new", machineTemplates, clusterName(i)), string(text)))
	}
	return puts
}

// editedAsStored returns the writes that give every pool an image, and keep what the manager has written to it.
func (f *fleet) editedAsStored(image string) (puts []etcd.Op) {
	stored, err := f.store.Get(f.Ctx, "/registry/cluster.x-k8s.io/machinedeployments/c", etcd.WithPrefix())
	f.Must(err)
	for _, kv := range stored.Kvs {
		md := &unstructured.Unstructured{}
		f.Must(md.UnmarshalJSON(kv.Value))
		f.Must(unstructured.SetNestedField(md.Object, image, "spec", "template", "spec", "infrastructureRef", "name"))
		md.SetGeneration(md.GetGeneration() + 1)
		text, err := md.MarshalJSON()
		f.Must(err)
		puts = append(puts, etcd.OpPut(string(kv.Key), string(text)))
	}
	return puts
}

// watchAdmissions yields each pool once, when it is first admitted. It needs an informer, since the API server ends a watch that falls behind.
func (f *fleet) watchAdmissions(ctx context.Context) <-chan *clusterv1.MachineDeployment {
	granted, seen := make(chan *clusterv1.MachineDeployment, f.size*poolsEach), sets.New[string]()
	pools := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(f.Sandbox.Config), v1alpha1.GroupVersion.WithResource("clusterrollouts"), "", 0, nil, nil).Informer()
	_, err := pools.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, obj any) {
		var state v1alpha1.ClusterRollout
		f.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(obj.(*unstructured.Unstructured).Object, &state))
		for _, m := range state.Spec.Members {
			if m.Phase == v1alpha1.RollingPhase && state.Namespace != f.live.Namespace && !seen.Has(m.Name) {
				seen.Insert(m.Name)
				granted <- &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: state.Namespace, Name: m.Name}}
			}
		}
	}})
	f.Must(err)
	go pools.RunWithContext(ctx)
	f.Eventually(pools.HasSynced).Should(BeTrue())
	return granted
}
