package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// allowInspection stores a kubeconfig for a cluster that has only the rights that we ship.
func (e *env) allowInspection(cluster string, w *drive.Env) *corev1.Secret {
	user := e.Namespace + "-" + cluster
	e.Expect(w.Kubectl("apply", "--server-side", "-f", filepath.Join(e.Sandbox.Paths.Root, "config/samples/inspector-role.yaml"))).To(prints())
	binding := &rbacv1.ClusterRoleBinding{RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "capi-preflight-inspector"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: user}}}
	binding.Name = user
	w.Create(binding)
	path, err := w.Sandbox.AddUser(user)
	e.Must(err)
	kubeconfig, err := os.ReadFile(path)
	e.Must(err)
	secret := &corev1.Secret{ObjectMeta: e.Meta(cluster + "-inspector"), Data: map[string][]byte{"value": kubeconfig}}
	e.Create(secret)
	return secret
}

// ownWorkloadCluster starts one that no other test uses, since Workloads looks at the whole cluster.
func (e *env) ownWorkloadCluster(namespace string) *drive.Env {
	server, err := sandbox.StartWorkload(e.Ctx)
	e.Must(err)
	e.t.Cleanup(func() { e.Must(server.Stop()) })
	return drive.New(e.Ctx, e.Gomega, server, namespace)
}

func inspects(checks ...v1alpha1.Inspection) drive.HookOption {
	return func(spec *v1alpha1.MachineHookSpec) {
		spec.Changes, spec.RepeatSeconds, spec.Inspect = v1alpha1.AnyChange, 2, &v1alpha1.Inspect{Checks: checks, GraceSeconds: 2, KubeconfigSuffix: "inspector"}
	}
}

func TestAPoolWithAnImpossibleBudgetWaitsUntilThatIsFixed(t *testing.T) {
	e := start(t, sandbox.AllGates)
	c, w := e.ManagedCluster("a", v131), e.workloadCluster()
	p, other := c.Pool("w", v131, 1).Settle(1, v131), c.Pool("other", v131, 1).Settle(1, v131)
	e.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{MaxConcurrentPools: new(int32(1))})
	e.Hook("drain", v1alpha1.PreUpgrade, inspects(v1alpha1.DrainInspection, v1alpha1.RemovedAPIsInspection))
	old := p.Names()
	w.App("database", e.Node(old[0]).Name, 1, 1)
	budget := w.Budget("database", "database", atMost("0"))
	e.Expect(e.Jobs()).To(BeEmpty())

	p.SetImage("second")
	e.Eventually(p.Admitted).Should(says("False Held", "the cluster cannot be read", "Secret"))
	e.allowInspection("a", w)
	finding := mentions("PodDisruptionBudget "+e.Namespace+"/database", "allows no disruption", "Add a replica")
	e.Eventually(e.hooks(p.Object)).Should(And(says("False HookNotPassed"), finding))
	e.Eventually(func() string { return e.cli("rollout", "status").Stdout }).Should(finding)
	inspect := func(args ...string) drive.Output {
		return e.cli(append([]string{"inspect", "a", "--kubeconfig-suffix=inspector", "--checks=Drain,RemovedAPIs"}, args...)...)
	}
	e.Expect(inspect()).To(And(HaveField("Code", 1), HaveField("Stdout", finding)))
	e.Expect(inspect("-o", "github").Stdout).To(HavePrefix("::error title=Cluster"))
	e.Expect(inspect("--pool", "other")).To(prints("Pass: Cluster"))
	e.Expect(inspect("--kubeconfig-suffix=none")).To(HaveField("Code", 2))
	rule := &clusterv1.MachineDrainRule{ObjectMeta: e.Meta("skip"), Spec: clusterv1.MachineDrainRuleSpec{Drain: clusterv1.MachineDrainRuleDrainConfig{Behavior: "Skip"}}}
	rule.Spec.Machines = []clusterv1.MachineDrainRuleMachineSelector{{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{clusterv1.MachineDeploymentNameLabel: "other"}}}}
	e.Create(rule)
	w.App("skipped", e.Node(other.Names()[0]).Name, 1, 1)
	w.Budget("skipped", "skipped", atMost("0"))

	// It keeps no other pool from its turn.
	other.SetImage("second")
	e.Eventually(other.Images).Should(Equal([]string{"second"}))
	e.Expect(p.Names()).To(Equal(old))
	drive.Edit(w, budget, func(b *policyv1.PodDisruptionBudget) { b.Spec.MaxUnavailable = atMost("1").MaxUnavailable })
	e.Eventually(p.Images).Should(Equal([]string{"second"}))
}

func TestAPoolBeginsOnceItsClosedBudgetIsExcused(t *testing.T) {
	e := start(t, sandbox.AllGates)
	p, w := e.ManagedCluster("a", v131).Pool("w", v131, 1).Settle(1, v131), e.workloadCluster()
	e.allowInspection("a", w)
	hook := e.Hook("drain", v1alpha1.PreUpgrade, inspects(v1alpha1.DrainInspection))
	node := e.Node(p.Names()[0]).Name
	w.App("database", node, 1, 1)
	w.Budget("database", "database", atMost("0"))
	inspect := func(excused string) drive.Output {
		return e.cli("inspect", "a", "--kubeconfig-suffix=inspector", "--checks=Drain", "--excused-budgets", excused)
	}
	e.Expect(inspect("other/database")).To(HaveField("Code", 1))
	e.Expect(inspect("*/data*")).To(prints("is excused"))
	e.Expect(inspect("database").Stderr).To(mentions("takes NAMESPACE/NAME"))

	p.SetImage("second")
	e.Eventually(e.hooks(p.Object)).Should(says("False HookNotPassed", "allows no disruption"))
	drive.Edit(e.Env, hook, func(h *v1alpha1.MachineHook) { h.Spec.Inspect.ExcusedBudgets = []string{e.Namespace + "/database"} })
	e.Eventually(p.Images).Should(ContainElement("second"))
}

// passesAgain waits for the next pass of the repeating hook "workloads".
func (e *env) passesAgain(p *drive.Pool) {
	now := time.Now()
	e.EventuallyWithOffset(1, func() time.Time {
		return cmp.Or(observe.Runs(drive.Read(e.Env, p.MD)).Find(v1alpha1.PostUpgrade, "workloads"), &preflight.Run{}).Passed
	}).Should(BeTemporally(">", now))
}

func TestAWorkloadThatDoesNotComeBackHaltsInStagingAndOneThatWasBrokenBeforeDoesNot(t *testing.T) {
	e := start(t, sandbox.AllGates)
	w := e.ownWorkloadCluster("shop")
	c := e.ManagedCluster("staging", v131)
	e.Label(c.Object, drive.StageLabel, "staging")
	staging, production := c.Pool("staging", v131, 1).Settle(1, v131), e.ManagedCluster("production", v131).Pool("production", v131, 1).Settle(1, v131)
	secret := e.allowInspection("staging", w)
	policy := e.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{ClusterStages: []v1alpha1.Stage{drive.Stage("staging", 3600)}})
	shop, scaled, deleted := w.App("shop", "node", 2, 2), w.App("scaled", "node", 1, 1), w.App("deleted", "node", 1, 1)
	w.App("broken", "node", 1, 0)
	e.Hook("workloads", v1alpha1.PostUpgrade, inspects(v1alpha1.WorkloadsInspection), drive.For(staging))

	production.SetImage("second")
	staging.SetImage("second")
	e.passesAgain(staging)
	w.App("new", "node", 1, 0)
	e.Expect(w.Kubectl("scale", "deployment", scaled.Name, "--replicas=3")).To(prints())
	w.Delete(deleted)
	e.passesAgain(staging)
	e.Expect(staging.Admitted()).To(says("True Soaking"))

	w.SetAppReady(shop, 1)
	finding := mentions("Deployment shop/shop was available before the rollout, and has 1 of 2")
	e.Eventually(staging.Admitted).Should(And(says("False Halted"), finding, Not(mentions("broken"))))
	e.Eventually(production.Admitted).Should(says("False Halted"))
	e.Expect(e.cli("inspect", "staging", "--kubeconfig-suffix=inspector", "--grace=1s")).To(And(HaveField("Code", 1), HaveField("Stdout", And(finding, mentions("shop/broken")))))

	// A fix is held to what ran before the first change.
	production.SetImage("third")
	staging.SetImage("third")
	e.Eventually(staging.Images).Should(Equal([]string{"third"}))
	e.Eventually(staging.Admitted).Should(And(says("False Halted"), finding))

	// The soak ends while the cluster cannot be reached.
	w.SetAppReady(shop, 2)
	e.Delete(secret)
	drive.Edit(e.Env, policy, func(p *v1alpha1.RolloutPolicy) { p.Spec.ClusterStages[0].SoakSeconds = 1 })
	e.Expect(e.cli("rollout", "resume")).To(prints("goes on"))
	e.Eventually(staging.Admitted).Should(says("True Soaking", "the cluster cannot be read"))
	e.Consistently(production.Admitted).Should(says("False WaitingForClusters"))
	e.Create(&corev1.Secret{ObjectMeta: e.Meta(secret.Name), Data: secret.Data})
	e.Eventually(production.Images).Should(Equal([]string{"third"}))
	e.Eventually(e.hooks(staging.Object)).Should(says("True"))
	e.Eventually(e.RunningJobs).Should(BeEmpty())
	e.expectQuiet()
}

func TestAnAutoscaledWorkloadFailsOnlyByItsPodsOnThePool(t *testing.T) {
	long(t)
	e := start(t, sandbox.AllGates)
	w, p := e.ownWorkloadCluster("shop"), e.ManagedCluster("a", v131).Pool("w", v131, 1).Settle(1, v131)
	e.allowInspection("a", w)
	e.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{PoolStages: []v1alpha1.Stage{{Name: "all", SoakSeconds: 3600}}})
	// Its Pods wait for a Node, as they have no scheduler.
	shop := w.App("shop", "", 1, 1)
	e.Hook("workloads", v1alpha1.PostUpgrade, inspects(v1alpha1.WorkloadsInspection))
	p.SetImage("second")
	e.passesAgain(p)

	e.Expect(w.Kubectl("scale", "deployment", shop.Name, "--replicas=2")).To(prints())
	e.Eventually(func() []corev1.Pod { return w.Pods(shop.Name) }).Should(HaveLen(2))
	e.passesAgain(p)
	for _, pod := range w.Pods(shop.Name) {
		target := corev1.ObjectReference{Kind: "Node", Name: e.Node(p.Names()[0]).Name}
		w.Must(w.Client.SubResource("binding").Create(w.Ctx, &pod, &corev1.Binding{ObjectMeta: w.Meta(pod.Name), Target: target}))
	}
	e.Eventually(p.Admitted).Should(says("False Halted", "Deployment shop/shop was available before the rollout, and has 1 of 2"))
}

func TestAUsersOwnJobRepeatsThroughEachSoakOfAnImage(t *testing.T) {
	long(t)
	e := start(t, sandbox.AllGates)
	c := e.ManagedCluster("a", v131)
	canary, general := c.Pool("canary", v131, 1, drive.InStage("canary")).Settle(1, v131), c.Pool("general", v131, 1).Settle(1, v131)
	e.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{PoolStages: []v1alpha1.Stage{drive.Stage("canary", 3)}, ClusterStages: []v1alpha1.Stage{{Name: "all", SoakSeconds: 3600}}})
	repeats := func(seconds int32) drive.HookOption {
		return func(spec *v1alpha1.MachineHookSpec) { spec.Changes, spec.RepeatSeconds = v1alpha1.AnyChange, seconds }
	}
	e.Hook("before", v1alpha1.PreUpgrade, hangs, repeats(1), drive.For(canary))
	e.Hook("after", v1alpha1.PostUpgrade, succeeds, repeats(1800), drive.For(canary))
	general.SetImage("second")
	canary.SetImage("second")

	e.FinishJob(e.RunningJob(), corev1.PodFailed)
	e.Eventually(canary.Admitted).Should(says("False Held"))
	e.FinishJob(e.RunningJob(), corev1.PodSucceeded)
	e.Eventually(general.Images).Should(Equal([]string{"second"}), "the hook has passed at the end of the canary's own soak")
	e.Expect(e.hooks(canary.Object)()).To(says("False Waiting", "runs every 30m"))
}

func TestOnlyAnAlertThatBeganAfterTheRolloutFailsIt(t *testing.T) {
	long(t)
	e := start(t, sandbox.AllGates)
	var broken atomic.Int32
	exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintf(w, "broken{cluster=\"a\",app=\"old\"} 1\nbroken{cluster=\"a\",app=\"new\"} %d\nbroken{cluster=\"b\",app=\"new\"} %d\n", broken.Load()/2, broken.Load())
	}))
	t.Cleanup(exporter.Close)
	rules := filepath.Join(t.TempDir(), "rules.yaml")
	e.Must(os.WriteFile(rules, []byte(`groups: [{name: apps, rules: [{alert: Broken, expr: broken > 0, labels: {severity: critical}}]}]`), 0o600))
	prometheus := "http://" + e.serve("prometheus", fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: apps, honor_labels: true, static_configs: [{targets: [%q], labels: {cluster: a}}]}]
`, rules, exporter.Listener.Addr()), "--storage.tsdb.path=data")

	// Prometheus has no tokens of its own. This proxy quotes a wrong one, as some do.
	target, err := url.Parse(prometheus)
	e.Must(err)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if given := r.Header.Get("Authorization"); given != "Bearer right" {
			http.Error(w, fmt.Sprintf(`{"status": "error", "errorType": "bad_data", "error": "no such user: %s"}`, given), http.StatusBadRequest)
			return
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	token := &corev1.Secret{ObjectMeta: e.Meta("token"), StringData: map[string]string{"token": "wrong-secret"}}
	e.Create(token)

	p := e.ManagedCluster("a", v131).Pool("w", v131, 1).Settle(1, v131)
	inspect := func(args ...string) func() string {
		return func() string {
			return e.cli(append([]string{"inspect", "a", "--checks=Alerts", "--alerts-url", prometheus}, args...)...).Stdout
		}
	}
	e.Eventually(inspect()).Should(mentions("Warn", `app="old"`))
	e.Expect(inspect("--since=1h")()).To(mentions("Unknown", "no data from before the rollout"))
	e.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{PoolStages: []v1alpha1.Stage{{Name: "all", SoakSeconds: 3600}}})
	e.Hook("alerts", v1alpha1.PostUpgrade, inspects(v1alpha1.AlertsInspection), func(spec *v1alpha1.MachineHookSpec) {
		spec.Inspect.Alerts = &v1alpha1.AlertSource{URL: proxy.URL, Selector: `severity="critical", cluster="$(PREFLIGHT_CLUSTER)"`, SecretName: token.Name}
	})
	p.SetImage("second")
	e.Eventually(p.Admitted).Should(And(says("True Soaking", "Prometheus cannot be read", "no such user"), Not(mentions("wrong-secret"))))

	broken.Store(1)
	e.Eventually(inspect()).Should(mentions(`cluster="b"`))
	drive.Edit(e.Env, token, func(s *corev1.Secret) { s.Data["token"] = []byte("right\n") })
	e.Eventually(p.Admitted).Should(And(says("True Soaking"), Not(mentions("Its hook"))))
	broken.Store(2)
	e.Eventually(p.Admitted).Should(And(says("False Halted", `app="new"`, "began after the rollout did"), Not(mentions(`app="old"`))))
}

func TestAlertsPassesOnlyIfItsSelectorCouldHaveFoundOne(t *testing.T) {
	e := start(t, sandbox.AllGates)
	exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprint(w, "broken{app=\"shop\"} 0\ncluster_info{cluster_name=\"a\"} 1\n")
	}))
	t.Cleanup(exporter.Close)
	// serve runs a Prometheus that has Cluster a by a target's label, and by an external one.
	serve := func(rules string) string {
		file := filepath.Join(t.TempDir(), "rules.yaml")
		e.Must(os.WriteFile(file, []byte("groups: [{name: apps, rules: ["+rules+"]}]"), 0o600))
		return "http://" + e.serve("prometheus", fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s, external_labels: {cluster: a}}
rule_files: [%q]
scrape_configs: [{job_name: apps, static_configs: [{targets: [%[2]q], labels: {site: a}}, {targets: [%[2]q], labels: {site: down, __scheme__: https}}]}]
`, file, exporter.Listener.Addr()), "--storage.tsdb.path=data")
	}
	plain := serve(`{alert: Broken, expr: broken > 0, labels: {severity: critical}}, {alert: Watchdog, expr: up == 1, labels: {severity: none}}`)
	ruleless := serve("")

	// This stands for Mimir's gateway before a tenant whose alerts arrive by remote write. It quotes wrong credentials.
	target, err := url.Parse(plain)
	e.Must(err)
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, password, _ := r.BasicAuth(); {
		case user != "reader" || password != "right-secret":
			http.Error(w, fmt.Sprintf(`{"status": "error", "errorType": "bad_data", "error": "denied %s in %s"}`, password, r.Header.Get("Authorization")), http.StatusBadRequest)
		case r.Header.Get("X-Scope-OrgID") != "team-a":
			http.Error(w, "no org id", http.StatusUnauthorized)
		case r.URL.Path == "/api/v1/rules":
			http.NotFound(w, r)
		default:
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
		}
	}))
	t.Cleanup(gateway.Close)
	login := func(password, tenant string) []string {
		file := filepath.Join(t.TempDir(), "password")
		e.Must(os.WriteFile(file, []byte(password+"\n"), 0o600))
		return []string{"--alerts-username=reader", "--alerts-password-file", file, "--alerts-tenant", tenant}
	}

	p := e.ManagedCluster("a", v131).Pool("w", v131, 1).Settle(1, v131)
	inspect := func(server, selector string, args ...string) drive.Output {
		return e.cli(append([]string{"inspect", "a", "--checks=Alerts", "--alerts-url", server, "--alerts-selector", selector}, args...)...)
	}
	const critical = `severity="critical", site="$(PREFLIGHT_CLUSTER)"`
	passes := prints("Pass: Cluster")
	cannotTell := func(parts ...string) OmegaMatcher {
		return And(HaveField("Code", 2), HaveField("Stdout", mentions(parts...)))
	}
	e.Eventually(inspect).WithArguments(plain, `severity="none"`).Should(prints("Watchdog"))
	e.Eventually(inspect).WithArguments(ruleless, critical).Should(cannotTell("lists no alerting rule"))
	for selector, want := range map[string]OmegaMatcher{
		critical:                            passes,
		`severity!="none", app=~"shop|web"`: passes,
		`alertname="Broken"`:                passes,
		`severity="critical", cluster="$(PREFLIGHT_CLUSTER)"`: cannotTell(`up{cluster="a"}`, "external labels"),
		`site="$(PREFLIGHT_CLUSTER)x"`:                        cannotTell("no data from the cluster"),
		`site=~"down|$(PREFLIGHT_NAMESPACE)"`:                 cannotTell("no data from the cluster"),
		`cluster_name="a"`:                                    cannotTell("no data from the cluster"),
		`severity="critcal"`:                                  cannotTell(`no series with severity="critcal"`),
		`severity="critical", stie="a"`:                       cannotTell(`no series with stie="a"`),
		`severity=critical`:                                   cannotTell("is not a label matcher"),
	} {
		e.Expect(inspect(plain, selector)).To(want, selector)
	}
	e.Expect(inspect(gateway.URL, critical, login("right-secret", "team-a")...)).To(passes)
	e.Expect(inspect(gateway.URL, critical, login("right-secret", "team-b")...)).To(cannotTell("401"))
	e.Expect(inspect(gateway.URL, critical, login("wrong-secret", "team-a")...)).To(cannotTell("denied (hidden) in Basic (hidden)"))

	e.Create(&corev1.Secret{ObjectMeta: e.Meta("login"), Type: corev1.SecretTypeBasicAuth, StringData: map[string]string{"username": "reader", "password": "right-secret"}})
	for name, selector := range map[string]string{"sees": critical, "blind": `cluster="$(PREFLIGHT_CLUSTER)"`} {
		e.Hook(name, v1alpha1.PostUpgrade, inspects(v1alpha1.AlertsInspection), func(spec *v1alpha1.MachineHookSpec) {
			spec.Inspect.Alerts = &v1alpha1.AlertSource{URL: gateway.URL, Selector: selector, Tenant: "team-$(PREFLIGHT_CLUSTER)", SecretName: "login"}
		})
	}
	p.SetImage("second")
	e.Eventually(e.hooks(p.Object)).Should(And(says("False", "blind", "no data from the cluster"), Not(mentions("sees"))))
}

func TestOnlyWhoeverMayCreateJobsMayWriteAHookThatInspects(t *testing.T) {
	e := start(t, sandbox.AllGates)
	e.Create(&rbacv1.RoleBinding{ObjectMeta: e.Meta("editor"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "capi-preflight-editor"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "editor"}}})
	h := e.NewHook("alerts", v1alpha1.PostUpgrade, inspects(v1alpha1.AlertsInspection))
	h.Spec.Inspect.Alerts = &v1alpha1.AlertSource{URL: "https://prometheus.example", SecretName: "token"}
	e.Eventually(func() error { return e.As("editor").Create(e.Ctx, h.DeepCopy()) }).Should(refused("may not create Jobs"))
	e.Create(h)
	elsewhere := cloud.MergePatch(cloud.Fields{"spec": cloud.Fields{"inspect": cloud.Fields{"alerts": cloud.Fields{"url": "https://elsewhere.example"}}}})
	e.Expect(e.As("editor").Patch(e.Ctx, h, elsewhere)).To(refused("may not create Jobs"))
	e.Expect(e.Client.Create(e.Ctx, e.NewHook("early", v1alpha1.PreUpgrade, inspects(v1alpha1.WorkloadsInspection)))).To(MatchError(mentions("need the point PostUpgrade")))
}
