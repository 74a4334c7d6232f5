// Package identity tells who made a request. It goes by the authenticated user alone, since a
// client chooses its own field manager and labels.
package identity

import (
	"context"
	"fmt"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ServiceAccount is a service account's name, in one namespace or in any. It is a flag value.
type ServiceAccount struct {
	Namespace, Name string
}

// Is reports whether a request's user is this service account.
func (s ServiceAccount) Is(username string) bool {
	namespace, name, err := serviceaccount.SplitUsername(username)
	return err == nil && name == s.Name && (s.Namespace == "" || namespace == s.Namespace)
}

// Set reads NAME or NAMESPACE/NAME.
func (s *ServiceAccount) Set(value string) error {
	namespace, name, qualified := strings.Cut(value, "/")
	if !qualified {
		namespace, name = "", value
	}
	if name == "" || strings.ContainsAny(namespace+name, "/: ") {
		return fmt.Errorf("%q is neither NAME nor NAMESPACE/NAME", value)
	}
	*s = ServiceAccount{Namespace: namespace, Name: name}
	return nil
}

func (s ServiceAccount) String() string { return strings.TrimPrefix(s.Namespace+"/"+s.Name, "/") }

// Type names the value in --help.
func (ServiceAccount) Type() string { return "[namespace/]name" }

// Self asks the API server under which user name a client acts.
func Self(ctx context.Context, c client.Client) (string, error) {
	review := &authenticationv1.SelfSubjectReview{}
	if err := c.Create(ctx, review); err != nil {
		return "", fmt.Errorf("asking for the manager's own user name: %w", err)
	}
	return review.Status.UserInfo.Username, nil
}

// IsServiceAccount reports whether a request's user is any service account.
func IsServiceAccount(username string) bool {
	return strings.HasPrefix(username, serviceaccount.ServiceAccountUsernamePrefix)
}

// OfCore selects what was installed as part of Cluster API's core provider.
var OfCore = labels.SelectorFromSet(labels.Set{clusterv1.ProviderNameLabel: "cluster-api"})

// Core recognises Cluster API's core manager.
type Core struct {
	// Named is the value of --capi-service-account.
	Named ServiceAccount
	Cache client.Reader
}

// Is reports whether a request's user is the named service account, or one that core's own ClusterRoleBindings give its rights to.
// Only an administrator can write those.
func (c Core) Is(ctx context.Context, username string) bool {
	if named := c.Named.Is(username); named || !IsServiceAccount(username) {
		return named
	}
	var bindings rbacv1.ClusterRoleBindingList
	if err := c.Cache.List(ctx, &bindings, client.MatchingLabelsSelector{Selector: OfCore}, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Could not list Cluster API's ClusterRoleBindings")
	}
	return slices.ContainsFunc(bindings.Items, func(binding rbacv1.ClusterRoleBinding) bool {
		return slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool {
			return s.Kind == rbacv1.ServiceAccountKind && serviceaccount.MatchesUsername(s.Namespace, s.Name, username)
		})
	})
}
