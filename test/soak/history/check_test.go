package history

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAMachineOfAHeldMachineSetIsALostHold(t *testing.T) {
	for annotation, lost := range map[string]bool{heldKey: true, "other": false} {
		controlPlane, set, machine := &Object{}, &Object{}, &Object{}
		controlPlane.Spec.Version = "v1.31.0"
		set.Metadata.Annotations = map[string]string{annotation: ""}
		machine.Metadata = metav1.ObjectMeta{Namespace: "n", OwnerReferences: []metav1.OwnerReference{{Kind: "MachineSet", Name: "s"}}}
		machine.Spec.ClusterName = "a"
		began := time.Now()
		violations, _ := Check([]Write{
			{began, "controlplanes", "n/a-cp", controlPlane}, {began, "machinesets", "n/s", set}, {began.Add(2 * InFlight), "machines", "n/m", machine},
		})
		NewWithT(t).Expect(violations).To(ContainElement(And(HaveField("Kind", "created"), HaveField("LostHold", lost))))
	}
}

func TestAMachineAnswersOnlyForWhatCameBeforeItsRequest(t *testing.T) {
	upgrade := time.Now()
	for name, test := range map[string]struct {
		requested, stored time.Duration
		violates          bool
	}{
		"a slow write that the upgrade overtook": {-time.Second, 5 * InFlight, false},
		"a quick write just after the upgrade":   {InFlight / 4, InFlight / 2, true},
	} {
		controlPlane, machine := &Object{}, &Object{Requested: upgrade.Add(test.requested)}
		controlPlane.Spec.Version, controlPlane.Status.Version = "v1.32.0", "v1.31.0"
		machine.Metadata = metav1.ObjectMeta{Namespace: "n", OwnerReferences: []metav1.OwnerReference{{Kind: "MachineSet", Name: "s"}}}
		machine.Spec.ClusterName = "a"
		violations, _ := Check([]Write{
			{upgrade, "controlplanes", "n/a-cp", controlPlane}, {upgrade, "machinesets", "n/s", &Object{}}, {upgrade.Add(test.stored), "machines", "n/m", machine},
		})
		NewWithT(t).Expect(slices.ContainsFunc(violations, func(v Violation) bool { return v.Kind == "created" })).To(Equal(test.violates), name)
	}
}

func TestOnlyAMachineSetThatClusterAPIWillNotDeleteMayStayHeld(t *testing.T) {
	for name, test := range map[string]struct {
		change  func(set *Object)
		settled bool
	}{
		"left over":          {func(*Object) {}, true},
		"fully observed":     {func(set *Object) { set.Status.ObservedGeneration = 1 }, false},
		"asks for a Machine": {func(set *Object) { set.Spec.Replicas = 1 }, false},
		"current":            {func(set *Object) { set.Spec.Template.Spec.Version = "v1.32.0" }, false},
	} {
		pool, set := &Object{}, &Object{Metadata: metav1.ObjectMeta{
			Namespace: "n", Generation: 1, Annotations: map[string]string{"cluster.x-k8s.io/disable-machine-create": "true"},
			OwnerReferences: []metav1.OwnerReference{{Kind: "MachineDeployment", Name: "p"}},
		}}
		pool.Spec.Template.Spec.Version, set.Spec.Template.Spec.Version = "v1.32.0", "v1.28.0"
		test.change(set)
		_, unsettled := Check([]Write{{time.Now(), "machinedeployments", "n/p", pool}, {time.Now(), "machinesets", "n/s", set}})
		NewWithT(t).Expect(!slices.Contains(unsettled, "machinesets n/s is held")).To(Equal(test.settled), name)
	}
}
