package cache

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

func TestOurOwnReportsAreToldFromOtherChanges(t *testing.T) {
	with := func(replicas int32, conditionTypes ...string) *clusterv1.MachineSet {
		ms := &clusterv1.MachineSet{Spec: clusterv1.MachineSetSpec{Replicas: &replicas}}
		for _, conditionType := range conditionTypes {
			ms.Status.Conditions = append(ms.Status.Conditions, metav1.Condition{Type: conditionType})
		}
		return ms
	}
	g, reported := NewWithT(t), with(1, v1alpha1.PreflightChecksPassedCondition)
	g.Expect(OnlyReportsDiffer(with(1), reported)).To(BeTrue())
	g.Expect(OnlyReportsDiffer(with(2), reported)).To(BeFalse())
	g.Expect(OnlyReportsDiffer(with(1, clusterv1.MachineSetScalingUpCondition), reported)).To(BeFalse())
	g.Expect(reported.Status.Conditions).To(HaveLen(1), "a cached object is left alone")
}

func TestAChangeToAFieldThatIsDroppedWakesNothing(t *testing.T) {
	g := NewWithT(t)
	before := fixture.New("v1.31.0").Pool("w", "v1.31.0", 1).Machines[0]
	differs := func(change func(*clusterv1.Machine)) bool {
		a, b := before.DeepCopy(), before.DeepCopy()
		b.ResourceVersion = "2"
		change(b)
		observe.Trim(a)
		observe.Trim(b)
		return Differs(a, b)
	}
	g.Expect(differs(func(m *clusterv1.Machine) { m.Status.Phase, m.Annotations["example.com/note"] = "Running", "" })).To(BeFalse())
	g.Expect(differs(fixture.MarkUnhealthy)).To(BeTrue())
}
