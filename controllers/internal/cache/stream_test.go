package cache

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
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

// The cache trims what was listed once more, and what it is sent by a watch only once.
func TestAProvidersObjectIsTheSameFromAListAsFromAWatch(t *testing.T) {
	for _, item := range []string{
		`{"apiVersion":"p.x-k8s.io/v1","kind":"ControlPlane","metadata":{"name":"a"},"spec":{"version":"v1.31.0","replicas":3,"files":["a"]},` +
			`"status":{"version":"v1.31.0","observedGeneration":2,"conditions":[{"type":"RollingOut","status":"True"},{"type":"Ready"}]}}`,
		`{"apiVersion":"p.x-k8s.io/v1","kind":"ConfigTemplate","metadata":{"name":"a","labels":{"topology.cluster.x-k8s.io/owned":""}},` +
			`"spec":{"taints":["node.cluster.x-k8s.io/uninitialized"]}}`,
	} {
		g, watched, kind := NewWithT(t), &unstructured.Unstructured{}, &unstructured.Unstructured{}
		g.Expect(watched.UnmarshalJSON([]byte(item))).To(Succeed())
		kind.SetGroupVersionKind(watched.GroupVersionKind())
		observe.Trim(watched)

		list, err := decodeList(strings.NewReader(`{"items":[`+item+`]}`), kind)
		g.Expect(list, err).To(HaveField("Items", HaveExactElements(watched)))
		g.Expect(transform(list.Items[0])).To(Equal(watched))
	}
}
