// Package identity tells who made a request. It goes by the authenticated user alone, since a
// client chooses its own field manager and labels.
package identity

import (
	"context"
	"fmt"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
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
