package fleet

import (
	"fmt"
	"strings"

	"k8s.io/apiserver/pkg/authentication/serviceaccount"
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
