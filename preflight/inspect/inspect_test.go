package inspect

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// What the eviction API itself answers is compared in test/e2e.
func TestWhichPodsUnderAClosedBudgetFailADrain(t *testing.T) {
	type budget = *policyv1.PodDisruptionBudget
	rule := func(behavior clusterv1.MachineDrainRuleDrainBehavior, team string) clusterv1.MachineDrainRuleSpec {
		return clusterv1.MachineDrainRuleSpec{
			Drain: clusterv1.MachineDrainRuleDrainConfig{Behavior: behavior},
			Pods:  []clusterv1.MachineDrainRulePodSelector{{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"team": team}}}},
		}
	}
	now := time.Now()
	terminating := func(overdue time.Duration, finalizers ...string) func(*Pool, *corev1.Pod, budget) {
		return func(_ *Pool, pod *corev1.Pod, _ budget) {
			pod.DeletionTimestamp, pod.Finalizers = &metav1.Time{Time: now.Add(-overdue)}, finalizers
		}
	}
	for name, test := range map[string]struct {
		change func(*Pool, *corev1.Pod, budget)
		want   Result
	}{
		"any":             {func(*Pool, *corev1.Pod, budget) {}, Fail},
		"of another pool": {func(_ *Pool, pod *corev1.Pod, _ budget) { pod.Spec.NodeName = "other" }, Pass},
		"of a DaemonSet": {func(_ *Pool, pod *corev1.Pod, _ budget) {
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Name: "d", Controller: new(true)}}
		}, Pass},
		"a mirror": {func(_ *Pool, pod *corev1.Pod, _ budget) {
			pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""}
		}, Pass},
		"with the label": {func(_ *Pool, pod *corev1.Pod, _ budget) { pod.Labels[clusterv1.PodDrainLabel] = "wait-completed" }, Pass},
		"a rule skips": {func(p *Pool, _ *corev1.Pod, _ budget) {
			p.Rules = append(p.Rules, rule("Drain", "b"), rule("Skip", "a"))
		}, Pass},
		"the first rule": {func(p *Pool, _ *corev1.Pod, _ budget) {
			p.Rules = append(p.Rules, rule("Drain", "a"), rule("Skip", "a"))
		}, Fail},
		"never drained":  {func(p *Pool, _ *corev1.Pod, _ budget) { p.Undrained = p.Nodes }, Pass},
		"with a timeout": {func(p *Pool, _ *corev1.Pod, _ budget) { p.GivesUp = true }, Warn},
		"of a custom resource": {func(_ *Pool, _ *corev1.Pod, b budget) {
			b.OwnerReferences = []metav1.OwnerReference{{APIVersion: "database.example/v1"}}
		}, Fail},
		"excused":                      {func(_ *Pool, _ *corev1.Pod, b budget) { b.Name = "excused-a" }, Warn},
		"excused in another namespace": {func(_ *Pool, _ *corev1.Pod, b budget) { b.Name = "b" }, Fail},
		"within its grace period":      {terminating(-time.Minute, "example.test/a"), Pass},
		"just past it":                 {terminating(time.Second, "example.test/a"), Warn},
		"kept by a finalizer":          {terminating(time.Hour, "example.test/a"), Fail},
		"kept by its kubelet":          {terminating(time.Hour), Warn},
		"terminating on a lost Node": {func(p *Pool, pod *corev1.Pod, b budget) {
			terminating(time.Hour, "example.test/a")(p, pod, b)
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: "DeletionByTaintManager"}}
		}, Warn},
		"only just written": {func(_ *Pool, _ *corev1.Pod, b budget) { b.Generation++ }, Unknown},
	} {
		pool, pod := Pool{Nodes: []string{"node"}}, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Labels: map[string]string{"app": "a"}}, Spec: corev1.PodSpec{NodeName: "node"}}
		b := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "ns"}, Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 1, DesiredHealthy: 1}}
		b.Spec.Selector = &metav1.LabelSelector{MatchLabels: pod.Labels}
		test.change(&pool, pod, b)
		drain, report := NewDrain([]Pool{pool}, []string{"*/excused-*", "other/b"}, now), Report{}
		drain.AddBudget(b)
		drain.AddNamespace(&metav1.ObjectMeta{Name: "ns", Labels: map[string]string{"team": "a"}})
		drain.Judge(pod)
		report.Add(drain.Findings()...)
		NewWithT(t).Expect(report.Result()).To(Equal(test.want), name)
	}
}

func TestABaselineOfAnySizeFitsATerminationMessageAndExcusesAllThatItWasGiven(t *testing.T) {
	for _, size := range []struct{ workloads, namespaces int }{{0, 1}, {500, 1}, {5000, 100}, {5000, 5000}} {
		g := NewWithT(t)
		var broken []Workload
		for i := range size.workloads {
			broken = append(broken, Workload{Ref: preflight.Ref{Kind: "Deployment", Namespace: fmt.Sprint(i % size.namespaces), Name: fmt.Sprint(i)}, Wanted: 1})
		}
		report := Report{Baseline: BaselineOf(broken), Findings: []Finding{{Result: Warn, Reason: strings.Repeat("<", 9000)}}}
		var summary Summary
		g.Expect(len(report.Summary())).To(BeNumerically("<=", 4096))
		g.Expect(json.Unmarshal(report.Summary(), &summary)).To(Succeed())
		request := Request{Baseline: summary.Baseline, Since: time.Now()}
		for _, w := range broken[:min(len(broken), 200)] {
			f, _ := request.JudgeWorkload(w, nil)
			g.Expect(f.Result).To(Equal(Warn))
		}
		f, _ := request.JudgeWorkload(Workload{Ref: preflight.Ref{Kind: "Deployment", Namespace: "other", Name: "new"}, Wanted: 1}, nil)
		g.Expect(f.Result == Fail).To(Equal(size.namespaces <= 600), "%v", size)
	}
}

func TestOnlyPodsOnThePoolCountForADaemonSetOrAWorkloadThatMayHaveBeenScaled(t *testing.T) {
	request := Request{Baseline: BaselineOf(nil), Since: time.Now()}
	judge := func(w Workload, unreadyOnPool bool) bool {
		f, found := request.JudgeWorkload(w, func() bool { return unreadyOnPool })
		return found && f.Result == Fail
	}
	for name, test := range map[string]struct {
		workload         Workload
		failsWithoutPods bool
	}{
		"a DaemonSet":             {Workload{Ref: preflight.Ref{Kind: daemonSet}, Wanted: 9, Available: 8}, false},
		"autoscaled":              {Workload{Wanted: 9, Available: 1, Scaled: anyTime}, false},
		"autoscaled, with no Pod": {Workload{Wanted: 9, Scaled: anyTime}, true},
		"never scaled":            {Workload{Wanted: 9, Available: 8}, true},
	} {
		NewWithT(t).Expect([]bool{judge(test.workload, true), judge(test.workload, false)}).To(Equal([]bool{true, test.failsWithoutPods}), name)
	}
}
