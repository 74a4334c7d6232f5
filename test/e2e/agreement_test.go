package e2e

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hold"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// These tests compare what we restate of Cluster API's logic with what its controllers do.

func (e *env) observed(p *drive.Pool) *observe.Pool {
	snapshot := observe.NewSnapshot()
	md := drive.Read(e.Env, p.MD)
	cluster := drive.Read(e.Env, &clusterv1.Cluster{ObjectMeta: e.Meta(md.Spec.ClusterName)})
	for _, obj := range []client.Object{md, cluster, drive.Read(e.Env, cloud.ManagedControlPlane.New(e.Namespace, cluster.Spec.ControlPlaneRef.Name))} {
		snapshot.Add(obj)
	}
	for _, ms := range p.Sets() {
		snapshot.Add(&ms)
	}
	for _, m := range p.Machines() {
		snapshot.Add(&m)
	}
	c, err := observe.Reader{Client: snapshot, Options: observe.Options{Gates: holdsOnly}}.Cluster(e.Ctx, observe.ClusterKey(md))
	e.Must(err)
	return c.Pool(observe.RefTo(md))
}

func TestWeAgreeWithClusterAPIOnWhichMachineSetIsCurrent(t *testing.T) {
	long(t)
	e := instead.namespace(t)
	e.CreateTemplate(cloud.Machine, "other")
	c, random := e.ManagedCluster("a", v132), rand.New(rand.NewPCG(1, 2))
	// Each edit has two values, so that the pools come back to templates that they have had.
	edits := []func(md *clusterv1.MachineDeployment, choice int){
		func(md *clusterv1.MachineDeployment, i int) { md.Spec.Template.Spec.Version = []string{v131, v132}[i] },
		func(md *clusterv1.MachineDeployment, i int) {
			md.Spec.Template.Spec.FailureDomain = []string{"", "b"}[i]
		},
		func(md *clusterv1.MachineDeployment, i int) {
			md.Spec.Template.Spec.InfrastructureRef.Name = []string{"default", "other"}[i]
		},
		func(md *clusterv1.MachineDeployment, i int) { md.Spec.Template.Labels["tier"] = fmt.Sprint(i) },
		func(md *clusterv1.MachineDeployment, i int) { md.Spec.Template.Spec.MinReadySeconds = new(int32(i)) },
		func(md *clusterv1.MachineDeployment, _ int) {
			md.Spec.Rollout.After = metav1.NewTime(time.Now().Add(-2 * time.Second))
		},
	}
	// Under OnDelete an old MachineSet stays for as long as it has its Machine.
	var pools []*drive.Pool
	for i := range 4 {
		pools = append(pools, c.Pool(fmt.Sprint("w", i), v131, 1, drive.OnDelete))
	}
	for _, p := range pools {
		p.Settle(1, v131)
	}

	outcomes := map[bool]int{}
	for range 6 {
		for _, p := range pools {
			edit, choice := edits[random.IntN(len(edits))], random.IntN(2)
			drive.Edit(e.Env, p.MD, func(md *clusterv1.MachineDeployment) { edit(md, choice) })
		}
		for _, p := range pools {
			var upToDate bool
			e.Eventually(func(g Gomega) {
				pool := e.observed(p)
				g.Expect(pool.Deployment.Status.ObservedGeneration).To(Equal(pool.Deployment.Generation))
				g.Expect(pool.Target() == pool.Current() && !pool.MayBeStale()).To(BeTrue(), "the MachineSet that we expect should have the highest revision")
				for _, set := range pool.Sets {
					// Under OnDelete, Cluster API lets only the MachineSet that it takes for current create Machines.
					g.Expect(set.Object.Annotations).To(HaveKeyWithValue(disableCreate, strconv.FormatBool(set != pool.Target())))
					for _, m := range set.Machines {
						upToDate = conditions.IsTrue(m, clusterv1.MachineUpToDateCondition)
						g.Expect(upToDate).To(Equal(set == pool.Target()))
					}
				}
			}).Should(Succeed())
			outcomes[upToDate]++
		}
	}
	e.Expect(outcomes).To(HaveLen(2), "the edits should lead to both")
}

func TestWeAgreeWithClusterAPIOnWhatItsBuiltInChecksBlock(t *testing.T) {
	e, random := beside.namespace(t), rand.New(rand.NewPCG(3, 4))
	var pools []*drive.Pool
	for i, running := range []string{v132, "v1.32.0-k0s.0", v131} {
		c := e.ManagedCluster(fmt.Sprint("c", i), v132)
		c.Report(cloud.Fields{"version": running})
		for j := range 4 {
			options := []drive.Option{drive.Kubeadm, drive.Annotated(skipKey, "KubernetesVersionSkew")}[random.IntN(2):][:random.IntN(2)]
			pools = append(pools, c.Pool(fmt.Sprint("w", i, "-", j), fmt.Sprintf("v1.%d.0", 28+random.IntN(6)), 1, options...))
		}
	}
	blocked := map[bool]int{}
	for _, p := range pools {
		e.Eventually(func(g Gomega) {
			set := e.observed(p).Target()
			expected := hold.BuiltInFailures(set)
			g.Expect(hold.ReportedFailures(set)).To(ConsistOf(expected))
			g.Expect(len(set.Machines) == 0).To(Equal(len(expected) > 0))
		}).Should(Succeed(), p.MD.Name)
		blocked[len(p.Machines()) == 0]++
	}
	e.Expect(blocked).To(HaveLen(2), "the cases should have both")

	// docs/checks.md warns of this.
	e.Expect(e.Patch(pools[0].Object, cloud.Fields{"metadata": cloud.Fields{"annotations": cloud.Fields{skipKey: v1alpha1.ExternalHold}}})).
		To(MatchError(mentions("ExternalHold", "must be among")))
}
