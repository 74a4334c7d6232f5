package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
)

// serve runs Prometheus or Alertmanager until the test ends.
func (e *env) serve(program string, config []byte, args ...string) (address string) {
	dir := e.t.TempDir()
	e.Must(os.WriteFile(filepath.Join(dir, "config.yaml"), config, 0o600))
	address = sandbox.FreeAddress()
	server := e.Command(e.Sandbox.Paths.Bin(program), append(args, "--config.file=config.yaml", "--web.listen-address="+address)...)
	server.Dir = dir
	e.Must(server.Start())
	e.t.Cleanup(func() { e.Must(server.Process.Kill()); _ = server.Wait() })
	return address
}

func TestAHaltReachesAWebhookReceiverThroughPrometheusAndAlertmanager(t *testing.T) {
	long(t)
	e := start(t, sandbox.AllGates)
	received := make(chan string, 100)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- string(body)
	}))
	t.Cleanup(receiver.Close)
	route := bytes.ReplaceAll(e.file("config/monitoring/alertmanager.yaml"), []byte("https://receiver.example"), []byte(receiver.URL))
	alertmanager := e.serve("alertmanager", route, "--storage.path=data", "--cluster.listen-address=")
	e.serve("prometheus", fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
alerting: {alertmanagers: [{static_configs: [{targets: [%q]}]}]}
scrape_configs: [{job_name: manager, static_configs: [{targets: [%q]}]}]
`, filepath.Join(e.Sandbox.Paths.Root, "config/monitoring/alerts.yaml"), alertmanager, e.manager.MetricsAddress()), "--storage.tsdb.path=data")

	p := e.ManagedCluster("a", v131).Pool("w", v131, 1).Settle(1, v131)
	e.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{Halt: v1alpha1.Halt{ProgressDeadlineSeconds: 1}})
	p.SetImage(cloud.BadImage)
	e.Eventually(received).Should(Receive(mentions("PreflightRolloutHalted", "Cluster "+e.Namespace+"/a", "clusterctl preflight rollout status -n "+e.Namespace)))
}
