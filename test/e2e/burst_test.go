package e2e

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// MANY_POOLS sets their number. The count of reads shows at any size whether they grow with its square.
func TestManyPoolsRaisedAtOnceLoseNoWorkerAndReadOnlyThemselves(t *testing.T) {
	n, err := strconv.Atoi(cmp.Or(os.Getenv("MANY_POOLS"), "16"))
	e := instead.namespace(t).startManager(sandbox.ManagerOptions{Gates: holdsOnly, Relayed: true})
	e.Must(err)
	c := e.ManagedCluster("a", v131)
	var pools []*drive.Pool
	for i := range n {
		pools = append(pools, c.Pool(fmt.Sprint("w", i), v131, 1, drive.Rolling(0, 1)))
	}
	for _, p := range pools {
		p.Settle(1, v131)
	}
	e.expectQuiet()
	versions, before := e.workerVersions(), e.manager.Relay.Gets("machinedeployments")

	c.BeginUpgrade(v132)
	for _, p := range pools {
		p.SetVersion(v132)
	}
	for _, p := range pools {
		e.Eventually(e.Annotations(p.Set(v131))).Should(HaveKey(v1alpha1.ReplicasAskedAnnotation))
	}
	e.expectQuiet()
	for _, p := range pools {
		e.Expect(p.Names()).To(HaveLen(1))
	}
	e.Expect(versions()).To(And(HaveLen(n), HaveEach(v131)))
	reads := e.manager.Relay.Gets("machinedeployments") - before
	t.Logf("%.1f live reads of MachineDeployments for each pool", float64(reads)/float64(n))
	e.Expect(reads).To(And(BeNumerically(">=", n), BeNumerically("<=", 8*n)))
}
