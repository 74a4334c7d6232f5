package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
)

// BenchmarkHistory times `rollout history -A` over ten runs of 2,000 clusters with three members each, beside kubectl's download of the same.
func BenchmarkHistory(b *testing.B) {
	const clusters, members, runs = 2000, 3, 10
	e := start(b, sandbox.Instead)
	var entries []v1alpha1.HistoryEntry
	for i := range members * runs {
		entries = append(entries, v1alpha1.HistoryEntry{
			Time: metav1.NowMicro(), Ended: metav1.NowMicro(), Action: v1alpha1.RollAction, Result: v1alpha1.RolledResult,
			Member: fmt.Sprint("MachineDeployment pool-", i%members), Policy: "fleet/fleet", Run: int32(1 + i/members),
			From: v1alpha1.MachineOrigin{Version: "v1.31.0", Infrastructure: "image-1"}, To: v1alpha1.MachineOrigin{Version: "v1.32.0", Infrastructure: "image-2"},
		})
	}
	inParallel(e, clusters, func(i int) error {
		return e.Client.Create(e.Ctx, (&v1alpha1.RolloutHistory{ObjectMeta: e.Meta(clusterName(i)), Entries: entries}).DeepCopy())
	})

	began := time.Now()
	e.Expect(e.Kubectl("get", "--raw", "/apis/"+v1alpha1.GroupVersion.String()+"/rollouthistories").Code).To(BeZero())
	bare := time.Since(began)
	began = time.Now()
	out := e.Run(e.Command(e.Sandbox.Paths.Bin("clusterctl-preflight"), "rollout", "history", "-A"))
	all := time.Since(began)
	e.Expect(strings.Count(out.Stdout, v1alpha1.RolledResult)).To(Equal(clusters*members*runs), out.Stderr)
	report(b, map[string]float64{"s-all": all.Seconds(), "s-bare-list": bare.Seconds()})
}
