package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// sickUnderHold returns a pool of two whose first Machine's remediation is waiting.
func sickUnderHold(e *env) (*drive.Cluster, *drive.Pool, *clusterv1.Machine) {
	c := e.Cluster("a", v131)
	p := c.Pool("w", v131, 2).Settle(2, v131)
	sick := p.Machine(p.Names()[0])
	c.BeginUpgrade(v1311)
	e.SetNodeReady(sick.Name, false)
	c.HealthCheck(p)
	e.Eventually(p.Passed).Should(held("Remediation waits", sick.Name, "is upgrading"))
	return c, p, sick
}

// How soon remediation starts after the release is measured in test/bench.
func TestRemediationWaitsForTheHoldToEnd(t *testing.T) {
	e := start(t, holdsOnly)
	c, p, sick := sickUnderHold(e)
	e.Eventually(e.Events(p.Object, v1alpha1.RemediationWaitingEvent)).Should(ConsistOf(mentions(sick.Name, "is upgrading")))
	e.Consistently(p.Names).Should(ContainElement(sick.Name))

	c.Finish()
	e.Eventually(p.Names).ShouldNot(ContainElement(sick.Name))
	p.Settle(2, v131)
}

func TestAMachineThatRecoversDuringAHoldIsKept(t *testing.T) {
	e := start(t, holdsOnly)
	c, p, sick := sickUnderHold(e)
	e.SetNodeReady(sick.Name, true)
	e.Eventually(e.Condition(sick, clusterv1.MachineHealthCheckSucceededCondition)).Should(says("True"))
	e.Eventually(p.Passed).Should(And(held(), Not(mentions("Remediation"))))
	c.Finish()
	e.Eventually(p.Passed).Should(passing())
	e.Consistently(p.Names).Should(ContainElement(sick.Name))
}

func TestOnlyTheNamedServiceAccountsRemediationWaits(t *testing.T) {
	e := start(t, holdsOnly, "--capi-service-account=elsewhere/core")
	c := e.Cluster("a", v131)
	p := c.Pool("w", v131, 2).Settle(2, v131)
	sick := p.Machine(p.Names()[0])
	c.BeginUpgrade(v1311)
	e.Eventually(p.Passed).Should(held("is upgrading"))
	e.SetNodeReady(sick.Name, false)
	c.HealthCheck(p)
	e.Eventually(e.Gone(sick)).Should(BeTrue())
	e.Expect(e.metrics().Sum("capi_preflight_unknown_core_requests_total")).To(BeNumerically(">=", 2), "the mistake should show")
}

func TestEveryOtherDeleteGoesThroughAHold(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*drive.Cluster, *drive.Pool, *clusterv1.Machine){
		"by a person":   func(c *drive.Cluster, _ *drive.Pool, m *clusterv1.Machine) { c.Delete(m) },
		"by scale-down": func(_ *drive.Cluster, p *drive.Pool, _ *clusterv1.Machine) { p.Scale(1) },
		"with its pool": func(c *drive.Cluster, p *drive.Pool, _ *clusterv1.Machine) { c.Delete(p.Object) },
		"with its cluster": func(c *drive.Cluster, _ *drive.Pool, _ *clusterv1.Machine) {
			c.Delete(c.Object)
			c.Eventually(c.Gone(c.Object)).Should(BeTrue())
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := start(t, holdsOnly)
			c, p, sick := sickUnderHold(e)
			remove(c, p, sick)
			e.Eventually(e.Gone(sick)).Should(BeTrue())
		})
	}
}

func TestClusterAPIIsKnownByItsClusterRoleBindingUnderAnyName(t *testing.T) {
	e := start(t, holdsOnly)
	c := e.ManagedCluster("a", v131)
	p := c.Pool("w", v131, 1).Settle(1, v131)
	c.HealthCheck(p)
	c.BeginUpgrade(v132)
	m := p.Machine(p.Names()[0])
	e.SetNodeReady(m.Name, false)
	e.Eventually(e.Condition(p.Object, v1alpha1.RemediationWaitingCondition)).Should(says("True"))

	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: e.Namespace, Name: "renamed"}},
	}
	e.Create(binding)
	remediate := func() error {
		return e.As("system:serviceaccount:"+e.Namespace+":renamed").Delete(e.Ctx, m, client.DryRunAll)
	}
	e.Eventually(remediate).Should(Succeed())
	e.Label(binding, clusterv1.ProviderNameLabel, "cluster-api")
	e.Eventually(remediate).Should(refused("remediation of Machine"))
}
