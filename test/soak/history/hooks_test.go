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
