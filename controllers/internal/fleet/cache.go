package fleet

import (
	"context"
	"errors"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// providerField indexes objects by the provider's object that they refer to, and by its CRD alone.
const providerField = "providerRef"

// CacheOptions returns the options that a Fleet needs of its manager's cache.
func CacheOptions(namespace string) cache.Options {
	options := cache.Options{DefaultTransform: trim}
	if namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	}
	return options
}

// members are the kinds that belong to a Cluster.
func members() []client.Object {
	return []client.Object{&clusterv1.MachineDeployment{}, &clusterv1.MachineSet{}, &clusterv1.MachinePool{}, &clusterv1.Machine{}}
}

// index also creates every informer that Observe needs, so that the manager waits for them all.
func index(ctx context.Context, c cache.Cache) error {
	var errs []error
	for _, kind := range members() {
		errs = append(errs, c.IndexField(ctx, kind, observe.ClusterNameField, func(o client.Object) []string {
			return []string{observe.ClusterName(o)}
		}))
	}
	for _, kind := range []client.Object{&clusterv1.Cluster{}, &clusterv1.MachineSet{}} {
		errs = append(errs, c.IndexField(ctx, kind, providerField, providerKeys))
	}
	for _, kind := range []client.Object{&v1alpha1.PreflightPolicy{}} {
		_, err := c.GetInformer(ctx, kind)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func providerKeys(obj client.Object) []string {
	var ref clusterv1.ContractVersionedObjectReference
	switch o := obj.(type) {
	case *clusterv1.Cluster:
		ref = o.Spec.ControlPlaneRef
	case *clusterv1.MachineSet:
		ref = o.Spec.Template.Spec.Bootstrap.ConfigRef
	}
	if !ref.IsDefined() {
		return nil
	}
	crd := observe.CRDName(ref.GroupKind())
	return []string{crd, crd + "/" + ref.Name}
}
