//go:build linux

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/inspect"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// BenchmarkInspect times the program of a hook's Job with Drain and Workloads, beside client-go listing the Pods in the same pages and
// doing nothing with them. Each figure is the median of five, taken in turns.
func BenchmarkInspect(b *testing.B) {
	const podsOnANode = 50
	g := NewWithT(b)
	server, err := sandbox.StartWorkload(b.Context())
	g.Expect(err).NotTo(HaveOccurred())
	b.Cleanup(func() { g.Expect(server.Stop()).To(Succeed()) })
	w, made := drive.New(b.Context(), g, server, "apps"), 0
	w.App("database", "node-0", 1, 1)
	w.Budget("database", "database", policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt(0))})
	config := rest.CopyConfig(server.Config)
	config.ContentType = runtime.ContentTypeProtobuf
	pods := kubernetes.NewForConfigOrDie(config).CoreV1()

	for _, size := range []int{5000, 50000} {
		inParallel(w, size-made, func(i int) error {
			pod := &corev1.Pod{ObjectMeta: w.Meta(fmt.Sprint("pod-", made+i)), Spec: corev1.PodSpec{NodeName: fmt.Sprint("node-", (made+i)/podsOnANode)}}
			pod.Spec.Containers = []corev1.Container{{Name: "work", Image: "simulated"}}
			for j := range 20 {
				pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", j), Value: strings.Repeat("x", 40)})
			}
			_, err := pods.Pods(w.Namespace).Create(w.Ctx, pod, metav1.CreateOptions{})
			return err
		})
		made = size
		pool := inspect.Pool{Name: "w"}
		for i := range size / podsOnANode {
			pool.Nodes = append(pool.Nodes, fmt.Sprint("node-", i))
		}
		request, err := json.Marshal(inspect.Request{Checks: []v1alpha1.Inspection{v1alpha1.DrainInspection, v1alpha1.WorkloadsInspection}, Pools: []inspect.Pool{pool}})
		w.Must(err)

		b.Run(fmt.Sprint(size), func(b *testing.B) {
			var bare, ours []time.Duration
			var peak float64
			for range 5 {
				began := time.Now()
				for options, more := (metav1.ListOptions{Limit: 1000}), true; more; more = options.Continue != "" {
					page, err := pods.Pods("").List(w.Ctx, options)
					w.Must(err)
					options.Continue = page.Continue
				}
				bare = append(bare, time.Since(began))

				var log strings.Builder
				job := exec.CommandContext(w.Ctx, server.Paths.Bin("manager"), "inspect")
				job.Stdout, job.Env = &log, []string{
					inspect.RequestVariable + "=" + string(request), inspect.SummaryVariable + "=" + filepath.Join(b.TempDir(), "summary"), "KUBECONFIG=" + server.Kubeconfig,
				}
				began = time.Now()
				w.Must(job.Start())
				peak = max(peak, peakMemory(job.Process))
				w.Expect(job.Wait()).NotTo(Succeed())
				ours = append(ours, time.Since(began))
				w.Expect(log.String()).To(ContainSubstring("apps/database"))
			}
			report(b, map[string]float64{"s": median(ours).Seconds(), "s-bare-lists": median(bare).Seconds(), "times-bare": float64(median(ours)) / float64(median(bare)), "MiB-peak": peak})
		})
	}
}

// peakMemory watches a process until it has ended. What the kernel reports after that includes the parent's from before the exec.
func peakMemory(p *os.Process) (peak float64) {
	for ; ; time.Sleep(5 * time.Millisecond) {
		_, sofar, err := memoryOf(p.Pid)
		if err != nil || sofar == 0 {
			return peak
		}
		peak = sofar
	}
}
