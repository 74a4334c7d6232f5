package bench

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

// BenchmarkCheck gives `check` inputs that are large, or meant to be, on standard input.
func BenchmarkCheck(b *testing.B) {
	cli := filepath.Join(b.TempDir(), "cli")
	NewWithT(b).Expect(exec.CommandContext(b.Context(), "go", "build", "-o", cli, "../../cmd/clusterctl-preflight").CombinedOutput()).To(BeEmpty())
	repeat := func(head, body string, times int, tail string) func(io.Writer) {
		return func(w io.Writer) {
			fmt.Fprint(w, head)
			for range times {
				fmt.Fprint(w, body)
			}
			fmt.Fprint(w, tail)
		}
	}
	for _, input := range []struct {
		name, says string
		write      func(io.Writer)
	}{
		{"aliases-320KB", "aliases", repeat("a: &a "+strings.Repeat("x", 200<<10)+"\nb: [", "*a, ", 30_000, "]")},
		{"json-102MB", "nothing to check", repeat(`{"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineList", "items": [`, `{"a":[1,2]},`, 8_500_000, "{}]}")},
		{"empty-documents-100MB", "nothing to check", repeat("", "---\n", 25_000_000, "")},
		{"small-documents-100MB", "nothing to check", repeat("", "---\napiVersion: v1\nkind: ConfigMap\n", 2_900_000, "")},
		{"past-the-limit", "larger than the limit", repeat("", strings.Repeat("# a comment\n", 100_000), 500, "")},
		{"2000-clusters", "6000 pools checked, 0 failed", dump(2000)},
		{"20000-clusters", "60000 pools checked, 0 failed", dump(20_000)},
	} {
		b.Run(input.name, func(b *testing.B) {
			g := NewWithT(b)
			file, err := os.Create(filepath.Join(b.TempDir(), "input"))
			g.Expect(err).NotTo(HaveOccurred())
			defer file.Close()
			buffered := bufio.NewWriter(file)
			input.write(buffered)
			err = buffered.Flush()
			_, errSeek := file.Seek(0, io.SeekStart)
			g.Expect(errors.Join(err, errSeek)).To(Succeed())

			var out strings.Builder
			cmd, began := exec.CommandContext(b.Context(), cli, "check", "-f", "-"), time.Now()
			cmd.Stdin, cmd.Stdout, cmd.Stderr = file, &out, &out
			g.Expect(cmd.Start()).To(Succeed())
			// A child's own account of its peak includes that of its parent.
			var peak float64
			for ; ; time.Sleep(10 * time.Millisecond) {
				_, now, err := memoryOf(cmd.Process.Pid)
				if err != nil {
					break
				}
				peak = now
			}
			_ = cmd.Wait() // What it printed tells more than its exit code.
			g.Expect(out.String()[max(0, out.Len()-1000):]).To(ContainSubstring(input.says))
			report(b, map[string]float64{"s": time.Since(began).Seconds(), "MiB-peak": peak})
		})
	}
}

// dump writes a YAML list of clusters, each with 3 pools and a policy of its own.
func dump(clusters int) func(io.Writer) {
	return func(w io.Writer) {
		fmt.Fprint(w, "apiVersion: v1\nkind: List\nitems:\n")
		for i := range clusters {
			fmt.Fprintf(w, `- apiVersion: cluster.x-k8s.io/v1beta2
  kind: Cluster
  metadata: {name: %[1]s, labels: {name: %[1]s}}
  spec: {controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: %[1]s}}
- apiVersion: controlplane.cluster.x-k8s.io/v1beta2
  kind: KubeadmControlPlane
  metadata: {name: %[1]s}
  spec: {version: v1.31.0}
- apiVersion: preflight.cluster.x-k8s.io/v1alpha1
  kind: PreflightPolicy
  metadata: {name: %[1]s}
  spec: {clusterSelector: {matchLabels: {name: %[1]s}}, maxKubeletSkew: 2}
`, clusterName(i))
			for pool := range poolsEach {
				fmt.Fprintf(w, `- apiVersion: cluster.x-k8s.io/v1beta2
  kind: MachineDeployment
  metadata: {name: %[1]s-%[2]d}
  spec: {clusterName: %[1]s, replicas: 3, template: {spec: {version: v1.31.0}}}
`, clusterName(i), pool)
			}
		}
	}
}
