package manifest

import (
	"strings"
	"testing"

	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// The reader's behaviour is tested through the check command.
func FuzzRead(f *testing.F) {
	f.Add([]byte(`{"kind":"List","items":[{"apiVersion":"cluster.x-k8s.io/v1beta1","kind":"Cluster","metadata":{"name":"a"},` +
		`"spec":{"topology":{"class":"c","version":"v1.31.0","workers":{"machineDeployments":[{"name":"w"}]}}}}]}`))
	f.Add([]byte("apiVersion: cluster.x-k8s.io/v1beta1\nkind: MachineDeployment\nmetadata: {name: w}\nspec: {clusterName: a, strategy: {rollingUpdate: {}}}\n" +
		"---\napiVersion: cluster.x-k8s.io/v1beta1\nkind: ClusterClass\nmetadata: {name: c}\nspec: {workers: {machineDeployments: [{class: w}]}}\n"))
	f.Add([]byte("\uFEFFapiVersion: cluster.x-k8s.io/v1beta2\r\nkind: MachineSet\r\nmetadata: &m {name: s}\r\nspec: {template: {metadata: *m, spec: {version: 1.30}}}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		in := New("default")
		in.Read("file", data)
		in.AddTopologyPools()
		for _, problem := range in.Problems {
			if !strings.HasPrefix(problem, "file: ") {
				t.Fatalf("%q does not name its file", problem)
			}
		}
		reader := observe.Reader{Client: in.Snapshot, Options: observe.Options{Gates: feature.Gates{Holds: true}, Declared: true}}
		for _, key := range in.Snapshot.Clusters() {
			c, err := reader.Cluster(t.Context(), key)
			if err != nil {
				t.Fatal(err)
			}
			for _, pool := range c.Pools {
				if len(pool.Target().Verdict().Results) == 0 || in.File(pool.Ref()) != "file" {
					t.Fatalf("%s has no verdict or no file", pool.Ref())
				}
			}
		}
	})
}
