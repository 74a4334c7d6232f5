package history

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

// The sandbox shows that the checker finds every other kind. No gate, turned off alone, leads to these two.
func TestAMinorUpgradePastAPostUpgradeHookIsFound(t *testing.T) {
	object := func(text string) *Object {
		obj, err := decode([]byte(text))
		NewWithT(t).Expect(err).NotTo(HaveOccurred())
		return obj
	}
	for poolVersion, found := range map[string]int{"v1.31.0": 1, "v1.32.0": 0} {
		began := time.Now()
		violations, _ := Check([]Write{
			{began, "controlplanes", "ns/a-cp", object(`{"spec": {"version": "v1.31.0"}}`)},
			{began, "machinedeployments", "ns/w", object(`{"metadata": {"namespace": "ns", "annotations": {"post-upgrade.hook.preflight.cluster.x-k8s.io/postupgrade": ""}},
				"spec": {"clusterName": "a", "template": {"spec": {"version": "` + poolVersion + `"}}}}`)},
			{began.Add(time.Minute), "controlplanes", "ns/a-cp", object(`{"spec": {"version": "v1.32.0"}}`)},
		})
		NewWithT(t).Expect(violations).To(HaveLen(found), "with the pool at %s", poolVersion)
	}
}

func TestAnAdmissionPastTheLimitIsFound(t *testing.T) {
	g := NewWithT(t)
	var writes []Write
	write := func(resource, key, text string) []Violation {
		obj, err := decode([]byte(text))
		g.Expect(err).NotTo(HaveOccurred())
		writes = append(writes, Write{time.Now(), resource, key, obj})
		violations, _ := Check(writes)
		return violations
	}
	const granted = `{"metadata": {"annotations": {"preflight.cluster.x-k8s.io/rollout": "{\"granted\":true}"}}}`
	write("rolloutpolicies", "ns/p", `{"spec": {"maxConcurrentPools": 1}}`)
	write("machinedeployments", "ns/a", "{}")
	write("machinedeployments", "ns/b", "{}")
	g.Expect(write("machinedeployments", "ns/a", granted)).To(BeEmpty())
	g.Expect(write("machinedeployments", "ns/b", granted)).To(ConsistOf(HaveField("Kind", "limit")))
}
