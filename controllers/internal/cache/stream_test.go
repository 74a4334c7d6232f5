package cache

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestAListIsTrimmedAsItIsReadAndNeverCutShort(t *testing.T) {
	const body = `{"apiVersion":"cluster.x-k8s.io/v1beta2","items":[` +
		`{"kind":"Machine","metadata":{"name":"a","managedFields":[{"manager":"m"}]},"spec":{"version":"v1.31.0"},"status":{"phase":"Running"}},` +
		`{"metadata":{"name":"b"}}],"kind":"MachineList","metadata":{"resourceVersion":"7","continue":"more"}}`
	g := NewWithT(t)
	list, err := decodeList(strings.NewReader(body), &clusterv1.Machine{})
	g.Expect(list, err).To(And(HaveField("ListMeta.ResourceVersion", "7"), HaveField("ListMeta.Continue", "more")))
	want := &clusterv1.Machine{}
	want.Name, want.Spec.Version = "a", "v1.31.0"
	g.Expect(list.Items).To(HaveExactElements(want, HaveField("Name", "b")))

	for length := range len(body) {
		g.Expect(decodeList(strings.NewReader(body[:length]), &clusterv1.Machine{})).Error().To(HaveOccurred(), body[:length])
	}
}
