package fleet

import (
	"context"
	"errors"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// providerField indexes objects by the provider's object that they refer to, and by its CRD alone.
const providerField = "providerRef"

// CacheOptions returns the options that a Fleet needs of its manager's cache.
func CacheOptions(config *rest.Config, namespace string) (cache.Options, error) {
	streamer, err := newStreamer(config, namespace)
	if err != nil {
		return cache.Options{}, err
	}
	ofHooks, err := labels.Parse(v1alpha1.HookLabel)
	runtime.Must(err)
	options := cache.Options{DefaultTransform: trim, NewInformer: streamer.newInformer, ByObject: map[client.Object]cache.ByObject{
		&batchv1.Job{}:  {Label: ofHooks},
		&corev1.Event{}: {Field: fields.SelectorFromSet(fields.Set{"involvedObject.kind": "Job", "reason": "FailedCreate"})},
	}}
	if namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	}
	return options, nil
}

// members are the kinds that belong to a Cluster.
func members() []client.Object {
	return []client.Object{&clusterv1.MachineDeployment{}, &clusterv1.MachineSet{}, &clusterv1.MachinePool{}, &clusterv1.Machine{}}
}

// selectors are our own kinds.
func selectors() []client.Object {
	return []client.Object{&v1alpha1.PreflightPolicy{}, &v1alpha1.MachineHook{}}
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
	for _, kind := range selectors() {
		_, err := c.GetInformer(ctx, kind)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func providerKeys(obj client.Object) []string {
	ref := observe.ProviderRef(obj)
	if !ref.IsDefined() {
		return nil
	}
	crd := observe.CRDName(ref.GroupKind())
	return []string{crd, crd + "/" + ref.Name}
}
