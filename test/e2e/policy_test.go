package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

func (e *env) policy(name string, spec v1alpha1.PreflightPolicySpec) *v1alpha1.PreflightPolicy {
	policy := &v1alpha1.PreflightPolicy{ObjectMeta: e.Meta(name), Spec: spec}
	e.Create(policy)
	return policy
}

func onlyPool(name string) v1alpha1.Selection {
	return v1alpha1.Selection{PoolSelector: metav1.LabelSelector{MatchLabels: map[string]string{drive.PoolLabel: name}}}
}

// apply gives a manifest to kubectl.
func (e *env) apply(manifest string, args ...string) drive.Output {
	cmd := e.Command(e.Sandbox.Paths.Server("kubectl"), append([]string{"apply", "--namespace", e.Namespace, "-f", "-"}, args...)...)
	cmd.Stdin = strings.NewReader(manifest)
	return e.Run(cmd)
}

// applySpec applies one of our resources, and leaves every check to the API server.
func (e *env) applySpec(kind, name, spec string) drive.Output {
	return e.apply("apiVersion: preflight.cluster.x-k8s.io/v1alpha1\nkind: "+kind+"\nmetadata: {name: "+name+"}\nspec: "+spec, "--validate=false")
}

func failsWith(parts ...string) OmegaMatcher {
	return And(HaveField("Code", Not(BeZero())), HaveField("Stderr", mentions(parts...)))
}

func TestTheStrictestPolicyWinsAtOnce(t *testing.T) {
	e := start(t, holdsOnly)
	c := e.ManagedCluster("a", v133)
	p, other := c.Pool("w", v131, 0), c.Standalone("other", v131, 0)
	e.Eventually(p.Passed).Should(passing())
	skew := func(action v1alpha1.Action) []v1alpha1.CheckAction {
		return []v1alpha1.CheckAction{{Name: v1alpha1.KubernetesVersionSkew, Action: action}}
	}

	tight := e.policy("m-tight", v1alpha1.PreflightPolicySpec{Selection: onlyPool("w"), MaxKubeletSkew: new(int32(1))})
	loose := e.policy("a-loose", v1alpha1.PreflightPolicySpec{MaxKubeletSkew: new(int32(3))})
	e.policy("z-loose", v1alpha1.PreflightPolicySpec{MaxKubeletSkew: new(int32(2))})
	e.Eventually(e.SelectedPools(tight)).Should(HaveValue(BeEquivalentTo(1)))
	e.Eventually(e.SelectedPools(loose)).Should(HaveValue(BeEquivalentTo(2)))
	p.Scale(1)
	e.Eventually(p.Created).Should(held("2 minors behind", "PreflightPolicy m-tight allows 1"))
	e.Expect(other.Passed()).To(passing())

	enforce := e.policy("enforce", v1alpha1.PreflightPolicySpec{Checks: skew("")})
	e.policy("skip", v1alpha1.PreflightPolicySpec{Checks: skew(v1alpha1.Skip)})
	warn := e.policy("warn", v1alpha1.PreflightPolicySpec{Checks: skew(v1alpha1.Warn)})
	e.Eventually(p.Created).Should(held("enforced by PreflightPolicy enforce"))
	e.Consistently(p.Machines).Should(BeEmpty())

	e.Delete(enforce)
	e.Eventually(p.Passed).Should(says("True PassedWithWarnings", "only a warning, by PreflightPolicy warn", "2 minors behind"))
	e.Eventually(p.Names).Should(HaveLen(1))
	e.Delete(warn)
	e.Eventually(p.Passed).Should(passing())

	e.Delete(other.Object)
	e.Eventually(e.SelectedPools(loose)).Should(HaveValue(BeEquivalentTo(1)))
	e.Expect(e.Kubectl("get", "preflightpolicy", "m-tight").Stdout).To(MatchRegexp(`POOLS +MAX SKEW.*\nm-tight +1 +1 +True`))
}

func TestAPolicysCountFollowsItsClustersAndPools(t *testing.T) {
	e := start(t, holdsOnly)
	a, b := e.BareCluster("a", clusterv1.ClusterSpec{}), e.BareCluster("b", clusterv1.ClusterSpec{})
	a.Pool("a1", v131, 0)
	b.Pool("b1", v131, 0)
	policy := e.policy("blue", v1alpha1.PreflightPolicySpec{Selection: v1alpha1.Selection{
		ClusterSelector: metav1.LabelSelector{MatchLabels: map[string]string{"team": "blue"}},
	}})
	selects := func(pools int) {
		e.EventuallyWithOffset(1, e.SelectedPools(policy)).Should(HaveValue(BeEquivalentTo(pools)))
	}
	assign := func(c *drive.Cluster, team string) {
		e.Must(e.Patch(c.Object, cloud.Fields{"metadata": cloud.Fields{"labels": cloud.Fields{"team": team}}}))
	}

	selects(0)
	assign(a, "blue")
	selects(1)
	standalone := a.Standalone("a2", v131, 0)
	selects(2)
	assign(b, "blue")
	selects(3)
	assign(a, "red")
	selects(1)
	drive.Edit(e.Env, policy, func(p *v1alpha1.PreflightPolicy) { p.Spec.Selection = v1alpha1.Selection{} })
	selects(3)
	e.Delete(standalone.Object)
	selects(2)
}

func TestABadPolicyIsRefusedWithItsField(t *testing.T) {
	e := start(t, holdsOnly)
	for spec, field := range map[string]string{
		`{maxKubeletSkew: 4}`:                                             "spec.maxKubeletSkew",
		`{maxKubeletSkew: -1}`:                                            "spec.maxKubeletSkew",
		`{maxPauseSeconds: 0}`:                                            "spec.maxPauseSeconds",
		`{checks: [{name: KubeadmSkew}]}`:                                 "spec.checks[0].name",
		`{checks: [{name: ExternalHold, action: Ignore}]}`:                "spec.checks[0].action",
		`{checks: [{name: ExternalHold}, {name: ExternalHold}]}`:          "spec.checks[1]",
		`{poolSelector: {matchExpressions: [{key: a, operator: Near}]}}`:  "spec.poolSelector.matchExpressions",
		`{clusterSelector: {matchExpressions: [{key: a, operator: In}]}}`: "spec.clusterSelector.matchExpressions[0].values",
		`{clusterSelector: {matchLabels: {"no spaces": a}}}`:              "spec.clusterSelector.matchLabels",
	} {
		e.Expect(e.applySpec("PreflightPolicy", "p", spec)).To(failsWith(field), spec)
	}
}

func TestEverySampleApplies(t *testing.T) {
	e := start(t, sandbox.AllGates)
	samples, err := filepath.Glob(filepath.Join(e.Sandbox.Paths.Root, "config/samples/*.yaml"))
	e.Must(err)
	e.Expect(samples).NotTo(BeEmpty())
	for _, sample := range samples {
		e.Expect(e.Kubectl("apply", "--warnings-as-errors", "-f", sample)).To(HaveField("Code", 0), sample)
	}
}
