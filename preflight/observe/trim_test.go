package observe_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/randfill"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

// randomWorld returns a cluster in a random state. Every field that it does not set is filled at random, so
// a rule that starts to read one which Trim drops gives another answer.
func randomWorld(seed uint64) *fixture.World {
	random := rand.New(rand.NewPCG(seed, 0))
	sometimes := func(change func()) {
		if random.IntN(4) == 0 {
			change()
		}
	}
	version := func() string { return fmt.Sprintf("v1.%d.0", 29+random.IntN(4)) }
	w := fixture.New(version())
	sometimes(func() { w.Upgrading(version(), version()) })
	sometimes(func() {
		w.ControlPlane.Object["status"] = map[string]any{
			"ready": random.IntN(2) == 0, "observedGeneration": int64(random.IntN(3)), "conditions": []any{map[string]any{"type": "RollingOut", "status": "True"}}[:random.IntN(2)],
		}
	})
	sometimes(func() {
		fixture.SetCondition(w.Cluster, clusterv1.ClusterTopologyReconciledCondition, metav1.ConditionFalse, "", "Following hooks are blocking upgrade: BeforeWorkersUpgrade")
	})
	for _, point := range v1alpha1.Points() {
		sometimes(func() { w.Hook(strings.ToLower(string(point)), point) })
	}
	ref := clusterv1.ContractVersionedObjectReference{APIGroup: "bootstrap.cluster.x-k8s.io", Kind: "OtherConfigTemplate", Name: "t"}
	w.Provider(ref).Object["spec"] = map[string]any{"taints": []any{clusterv1.NodeUninitializedTaint.Key}[:random.IntN(2)]}
	mp := &clusterv1.MachinePool{ObjectMeta: fixture.Meta("cloud"), Spec: clusterv1.MachinePoolSpec{ClusterName: "a", Replicas: new(int32(2))}}
	mp.Spec.Template.Spec.Version, mp.Status.Versions = version(), []clusterv1.StatusVersion{{Version: version()}}
	w.Add(mp)

	for _, name := range []string{"v", "w"} {
		p := w.Pool(name, version(), 3, func(md *clusterv1.MachineDeployment) {
			md.Spec.Template.Spec.Bootstrap.ConfigRef = ref
			for _, option := range []func(*clusterv1.MachineDeployment){fixture.Kubeadm, fixture.OnDelete, fixture.Autoscaled} {
				sometimes(func() { option(md) })
			}
			sometimes(func() { md.Spec.Template.Labels = map[string]string{clusterv1.MachineControlPlaneLabel: ""} })
		})
		sometimes(func() { p.Fill(p.Roll(version(), 2), random.IntN(2)) })
		sometimes(func() { p.Stage(version()) })
		sometimes(func() { p.Manage(version()) })
		sometimes(func() { p.Sets[0].Status.Conditions[0].Status = metav1.ConditionTrue })
		sometimes(func() {
			fixture.SetCondition(p.Sets[0], clusterv1.MachineSetScalingUpCondition, metav1.ConditionTrue, "", `* no ("ControlPlaneIsStable" preflight check failed)`)
		})
		for _, m := range p.Machines {
			sometimes(func() { hook.AddToNewMachine(m, p.ReadSet(0), true) })
			sometimes(func() { fixture.MarkUnhealthy(m) })
			sometimes(func() { m.OwnerReferences = nil })
			sometimes(func() { m.Status.NodeInfo.KubeletVersion = version() })
			sometimes(func() {
				fixture.Delete(m)
				fixture.SetCondition(m, clusterv1.MachineDeletingCondition, metav1.ConditionTrue, clusterv1.MachineDeletingWaitingForPreDrainHookReason, "")
			})
		}
	}
	filler := randfill.NewWithSeed(int64(seed)).NilChance(0.5).NumElements(1, 1).MaxDepth(6)
	for _, obj := range w.Objects {
		switch obj.(type) {
		case *clusterv1.Cluster, *clusterv1.MachineDeployment, *clusterv1.MachineSet, *clusterv1.MachinePool, *clusterv1.Machine:
			fillZeros(filler, reflect.ValueOf(obj).Elem().FieldByName("Spec"))
			fillZeros(filler, reflect.ValueOf(obj).Elem().FieldByName("Status"))
		}
	}
	return w
}

// fillZeros leaves the fields that hold the objects together, or every pool would be paused or outdated.
func fillZeros(filler *randfill.Filler, fields reflect.Value) {
	for field, value := range fields.Fields() {
		if value.IsZero() && !slices.Contains([]string{"Paused", "Topology", "Rollout"}, field.Name) {
			filler.Fill(value.Addr().Interface())
		}
	}
}

// Each sandbox test asks the same of the objects that the real controllers have left it.
func TestEveryRuleGivesTheSameAnswerOnTrimmedObjects(t *testing.T) {
	for seed := range uint64(150) {
		w := randomWorld(seed)
		trimmed, whole := fixture.TrimmedAndWhole(w.Objects, w.Options)
		g := NewWithT(t)
		g.Expect(len(trimmed)).To(And(Equal(len(whole)), BeNumerically(">", 20)))
		for question, answer := range whole {
			g.Expect(trimmed[question]).To(Equal(answer), "seed %d, %s", seed, question)
		}
	}
}
