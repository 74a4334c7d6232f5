package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// countWrites returns a function that counts, by kind, what has been stored since. It leaves out Cluster API's own reports on a status,
// which come in any number, except for the two with which it answers each change of a spec.
func (e *env) countWrites() func() map[string]int {
	var watches []watch.Interface
	for _, list := range []client.ObjectList{
		&clusterv1.ClusterList{}, &clusterv1.MachineDeploymentList{}, &clusterv1.MachineSetList{}, &clusterv1.MachineList{},
		&v1alpha1.ClusterRolloutList{}, &v1alpha1.RolloutPolicyList{}, &v1alpha1.RolloutRunList{}, &v1alpha1.RolloutHistoryList{}, &eventsv1.EventList{},
	} {
		w := e.Watch(list)
		e.t.Cleanup(w.Stop)
		watches = append(watches, w)
	}
	last := map[types.UID]client.Object{}
	count := func() map[string]int {
		counts := map[string]int{}
		for _, w := range watches {
			for len(w.ResultChan()) > 0 {
				obj := (<-w.ResultChan()).Object.(client.Object)
				counts[observe.RefTo(obj).Kind] += costOf(last[obj.GetUID()], obj)
				last[obj.GetUID()] = obj
			}
		}
		return counts
	}
	count()
	return count
}

func costOf(before, after client.Object) int {
	ours := func(obj client.Object) []metav1.Condition {
		return slices.DeleteFunc(slices.Clone(obj.(conditions.Getter).GetConditions()), func(c metav1.Condition) bool { return !slices.Contains(owned.ConditionTypes(), c.Type) })
	}
	switch o := after.(type) {
	case *eventsv1.Event:
		return strings.Count(o.ReportingController, "preflight")
	case *v1alpha1.ClusterRollout, *v1alpha1.RolloutPolicy, *v1alpha1.RolloutRun, *v1alpha1.RolloutHistory:
		return 1
	}
	switch {
	case before == nil:
		return 1
	case before.GetGeneration() != after.GetGeneration():
		return 3
	case !maps.Equal(before.GetAnnotations(), after.GetAnnotations()) || !maps.Equal(before.GetLabels(), after.GetLabels()) || !slices.Equal(ours(before), ours(after)):
		return 1
	}
	return 0
}

// The baseline is the same rollout in a namespace with no manager. The pools share the writes of their policy and its run.
func TestARolloutOfOneMachineAddsAtMostTwentyWrites(t *testing.T) {
	const size = 4
	with := beside.namespace(t).startManager(managerWith(sandbox.AllGates))
	without := &env{t: t, Env: drive.New(with.Ctx, with.Gomega, with.Sandbox, with.Namespace+"-alone")}
	t.Cleanup(without.Retire)
	policy := with.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{})
	pools := []*drive.Pool{without.ManagedCluster("c", v131).Pool("w", v131, 1)}
	for i := range size {
		pools = append(pools, with.ManagedCluster(fmt.Sprint("c", i), v131).Pool(fmt.Sprint("w", i), v131, 1))
	}
	for _, p := range pools {
		p.Settle(1, v131)
	}
	with.expectQuiet()

	countWith, countWithout := with.countWrites(), without.countWrites()
	for _, p := range pools {
		p.SetImage("second")
	}
	for _, p := range pools {
		with.Eventually(p.Images).Should(Equal([]string{"second"}))
		with.Eventually(p.Sets).Should(HaveLen(1))
	}
	with.Eventually(func() string { return drive.Read(with.Env, policy).Status.State }).Should(Equal(v1alpha1.UpToDateReason))
	with.expectQuiet()

	added, baseline, total := countWith(), countWithout(), 0
	for kind := range added {
		added[kind] -= size * baseline[kind]
		total += added[kind]
	}
	t.Logf("%.1f writes for each pool; for %d pools: %v", float64(total)/size, size, added)
	with.Expect(total).To(BeNumerically("~", 15*size, 5*size), "%v", added)

	p := pools[1]
	conditions := drive.Read(with.Env, p.Set(v131)).Status.Conditions
	with.Expect(meta.FindStatusCondition(conditions, v1alpha1.PreflightChecksPassedCondition)).To(HaveField("ObservedGeneration", BeZero()), "so a scale need not write it again")
}
