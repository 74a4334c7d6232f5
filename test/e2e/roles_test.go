package e2e

import (
	"errors"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// bind gives a user a ClusterRole in the test's namespace.
func (e *env) bind(user, role string) {
	e.Create(&rbacv1.RoleBinding{
		ObjectMeta: e.Meta(user + "-" + role), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	})
}

func (e *env) can(user string, request ...string) func() bool {
	return func() bool {
		return e.Kubectl(append([]string{"auth", "can-i", "--as", user}, request...)...).Code == 0
	}
}

func TestTheRolesForPeopleGiveWhatTheyNeedAndNoMore(t *testing.T) {
	e := start(t, sandbox.AllGates)
	p := e.Provisioning(cloud.KubeadmControlPlane, "a", v131).Pool("w", v131, 1, drive.Kubeadm)
	e.Eventually(p.Created).Should(held())
	for user, role := range map[string]string{"reader": "view", "writer": "edit", "on-call": "capi-preflight-cli"} {
		e.bind(user, role)
	}

	e.Eventually(e.can("reader", "list", "machinehooks")).Should(BeTrue())
	e.Eventually(e.can("writer", "create", "preflightpolicies")).Should(BeTrue())
	e.Expect(e.can("reader", "create", "preflightpolicies")()).To(BeFalse())
	e.Expect(e.can("writer", "patch", "machinehooks", "--subresource=status")()).To(BeFalse())

	e.Eventually(func() drive.Output { return e.cli("--as", "on-call", "status", "a") }).Should(And(prints("is provisioning"), Not(prints("cannot be read"))))
	e.Expect(e.cli("--as", "on-call", "pause", "w")).To(prints("paused"))
	e.Expect(e.can("on-call", "list", "kubeadmconfigs")()).To(BeFalse(), "they hold join tokens")
}

func TestAnInstallCanWithholdTheRightsToCreateJobsAndReadJoinTokens(t *testing.T) {
	e := instead.namespace(t)
	for _, value := range []string{"allow", "deny"} {
		// The sandbox has the roles already, so these get names and a label of their own.
		user := e.Namespace + "-" + value
		objects, err := e.Sandbox.Manifests(map[string]string{"PREFLIGHT_CREATE_JOBS": value, "PREFLIGHT_READ_ANY_BOOTSTRAP": value})
		e.Must(err)
		for _, obj := range objects {
			if obj.GetKind() != "ClusterRole" || !strings.HasSuffix(obj.GetName(), "-role") {
				continue
			}
			text, err := obj.MarshalJSON()
			e.Must(errors.Join(err, obj.UnmarshalJSON([]byte(strings.NewReplacer("aggregate-to-manager", user, "io/allow", "io/allow-"+user, "capi-preflight-", user+"-").Replace(string(text))))))
			e.Create(&obj)
			if strings.HasSuffix(obj.GetName(), "manager-role") {
				e.bind(user, obj.GetName())
			}
		}
		e.Eventually(e.can(user, "list", "kubeadmconfigtemplates")).Should(BeTrue())
	}
	for _, request := range [][]string{{"create", "jobs"}, {"list", "kubeadmconfigs"}} {
		e.Eventually(e.can(e.Namespace+"-allow", request...)).Should(BeTrue())
		e.Expect(e.can(e.Namespace+"-deny", request...)()).To(BeFalse())
	}
	e.Expect(e.can(e.Namespace+"-allow", "get", "secrets")()).To(BeFalse())
}
