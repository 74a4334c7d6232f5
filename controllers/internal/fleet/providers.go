package fleet

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// providerTimeout keeps a provider whose conversion webhook hangs from tying up the workers that
// other clusters need.
const providerTimeout = 3 * time.Second

// providers watches each kind of control plane and bootstrap template from its first use.
//
// Reading such a kind straight from the cache would block until its informer synced, which is never
// if it may not be listed. Cluster API's ObjectTracker also keeps a watch whose CRD has gone.
type providers struct {
	cache cache.Cache
	live  client.Reader

	mu        sync.RWMutex
	informers map[schema.GroupVersionKind]cache.Informer
	listeners []func(client.ObjectKey)
}

func watchProviders(ctx context.Context, c cache.Cache, live client.Reader) (*providers, error) {
	p := &providers{cache: c, live: live, informers: map[schema.GroupVersionKind]cache.Informer{}}
	crds, err := c.GetInformer(ctx, observe.NewCRD())
	if err != nil {
		return nil, fmt.Errorf("watching CRDs: %w", err)
	}
	_, err = crds.AddEventHandler(onChange(func(crd client.Object, gone bool) {
		p.dropStale(ctx, crd, gone)
		p.notify(ctx, "", crd.GetName())
	}))
	return p, err
}

// get reads from the API server until the kind's watch has synced.
func (p *providers) get(ctx context.Context, key client.ObjectKey, obj *unstructured.Unstructured) error {
	kind := obj.GroupVersionKind()
	p.mu.RLock()
	informer := p.informers[kind]
	p.mu.RUnlock()
	if informer != nil && informer.HasSynced() {
		return p.cache.Get(ctx, key, obj)
	}

	liveCtx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	err := p.live.Get(liveCtx, key, obj)
	if informer == nil && (err == nil || apierrors.IsNotFound(err)) {
		if err := p.watch(context.WithoutCancel(ctx), kind); err != nil {
			return fmt.Errorf("watching %s: %w", kind.Kind, err)
		}
	}
	return err
}

func (p *providers) watch(ctx context.Context, kind schema.GroupVersionKind) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.informers[kind] != nil {
		return nil
	}
	informer, err := p.cache.GetInformer(ctx, empty(kind), cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	crd := observe.CRDName(kind.GroupKind())
	if _, err = informer.AddEventHandler(onChange(func(obj client.Object, _ bool) {
		p.notify(ctx, obj.GetNamespace(), crd+"/"+obj.GetName())
	})); err != nil {
		return err
	}
	p.informers[kind] = informer
	return nil
}

// dropStale stops the watches that a CRD no longer serves to Cluster API.
func (p *providers) dropStale(ctx context.Context, crd client.Object, gone bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for kind := range p.informers {
		if observe.CRDName(kind.GroupKind()) == crd.GetName() && (gone || kind.Version != observe.ContractVersion(crd)) {
			delete(p.informers, kind)
			if err := p.cache.RemoveInformer(ctx, empty(kind)); err != nil {
				ctrl.LoggerFrom(ctx).Error(err, "Could not stop a watch", "kind", kind)
			}
		}
	}
}

func (p *providers) listen(listener func(client.ObjectKey)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners = append(p.listeners, listener)
}

// notify tells the listeners of every cluster that refers to a value of providerField.
func (p *providers) notify(ctx context.Context, namespace, value string) {
	p.mu.RLock()
	listeners := p.listeners
	p.mu.RUnlock()
	if len(listeners) == 0 {
		return
	}
	keys, err := p.referrers(ctx, namespace, value)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Could not find the clusters that use a provider's object", "object", value)
	}
	for _, key := range keys {
		for _, listener := range listeners {
			listener(key)
		}
	}
}

func (p *providers) referrers(ctx context.Context, namespace, value string) ([]client.ObjectKey, error) {
	var (
		clusters clusterv1.ClusterList
		sets     clusterv1.MachineSetList
		keys     []client.ObjectKey
	)
	for _, list := range []client.ObjectList{&clusters, &sets} {
		err := p.cache.List(ctx, list, client.InNamespace(namespace), client.MatchingFields{providerField: value}, client.UnsafeDisableDeepCopy)
		if err != nil {
			return nil, err
		}
	}
	for i := range clusters.Items {
		keys = append(keys, observe.ClusterKey(&clusters.Items[i]))
	}
	for i := range sets.Items {
		keys = append(keys, observe.ClusterKey(&sets.Items[i]))
	}
	return keys, nil
}

func empty(kind schema.GroupVersionKind) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(kind)
	return u
}

// onChange calls changed for every event that shows in the fields that are cached.
func onChange(changed func(obj client.Object, gone bool)) toolscache.ResourceEventHandler {
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) { changed(obj.(client.Object), false) },
		UpdateFunc: func(before, after any) {
			if differs(before.(client.Object), after.(client.Object)) {
				changed(after.(client.Object), false)
			}
		},
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}
			changed(obj.(client.Object), true)
		},
	}
}
