package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// measureHalt lets one pool roll in each of a tenth of the clusters, beside a real pool whose new Machine never joins. It then asks, as
// Cluster API would, to take a Machine from each rolling pool in turn, until none is given. The figure runs from the Machine's deadline
// to the last request that was let through.
func (f *fleet) measureHalt(b *testing.B) {
	const deadline = 30 * time.Second
	rolling := f.size / 10
	canary := f.live.ManagedCluster(fmt.Sprint("canary-", f.size), v131).Pool(fmt.Sprint("canary-", f.size), v131, 1).Settle(1, v131)
	f.put(0, f.withImage("new"))
	policy := fleetPolicy(v1alpha1.RolloutPolicySpec{MaxConcurrentPools: new(int32(1)), SettleSeconds: new(int32(1)), Halt: v1alpha1.Halt{ProgressDeadlineSeconds: int32(deadline.Seconds())}})
	policy.Spec.ClusterStages = []v1alpha1.Stage{{Name: "first"}}
	policy.Spec.ClusterStages[0].Selector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: "later", Operator: metav1.LabelSelectorOpDoesNotExist}}
	f.put(0, f.edited(func(c *unstructured.Unstructured) { c.SetLabels(labels.Merge(c.GetLabels(), labels.Set{"later": ""})) }, "Cluster"))
	inParallel(f.Env, rolling, func(i int) error {
		return f.Patch(&clusterv1.Cluster{ObjectMeta: f.meta(i, "")}, cloud.Fields{"metadata": cloud.Fields{"labels": cloud.Fields{"later": nil}}})
	})
	withManager(f.Env, func(m *sandbox.Manager) {
		f.Create(policy)
		f.Eventually(f.pool(f.size-1, poolsEach-1).Admitted, "20m").ShouldNot(BeEmpty())
		idle(f.Env, m.Process)
		var old []*clusterv1.MachineSet
		for i := range rolling {
			var list clusterv1.MachineSetList
			f.Must(f.Sandbox.Client.List(f.Ctx, &list, client.InNamespace(f.meta(i, "").Namespace), client.MatchingLabels{drive.PoolLabel: clusterName(i) + "-0"}))
			old = append(old, &list.Items[0])
		}
		core := f.As(sandbox.CoreUser, "system:masters")
		gives := func(ms *clusterv1.MachineSet) bool {
			written := ms.DeepCopy()
			f.Must(core.Patch(f.Ctx, written, cloud.MergePatch(cloud.Fields{"spec": cloud.Fields{"replicas": *ms.Spec.Replicas - 1}}), client.DryRunAll))
			return *written.Spec.Replicas < *ms.Spec.Replicas
		}
		f.Expect(slices.ContainsFunc(old, func(ms *clusterv1.MachineSet) bool { return !gives(ms) })).To(BeFalse(), "each of these rolls")

		canary.SetImage(cloud.BadImage)
		var known, lastGiven time.Time
		f.Eventually(func() time.Time {
			for _, machine := range canary.Machines() {
				if available := conditions.Get(&machine, clusterv1.MachineAvailableCondition); available != nil && available.Status == metav1.ConditionFalse {
					known = available.LastTransitionTime.Add(deadline)
				}
			}
			return known
		}).ShouldNot(BeZero())
		for i, kept := 0, 0; kept < rolling; i++ {
			if kept++; gives(old[i%rolling]) {
				lastGiven, kept = time.Now(), 0
			}
			f.Expect(time.Since(known)).To(BeNumerically("<", 5*time.Minute), "the run should halt")
		}
		f.Eventually(f.pool(f.size-1, poolsEach-1).Admitted, "20m").Should(HavePrefix("False Halted"))
		report(b, map[string]float64{"ms-to-last-replacement": ms(lastGiven.Sub(known)), "s-all-say-halted": time.Since(known).Seconds()})
	})
	f.reset(policy)
	f.live.Delete(canary.MD)
}
