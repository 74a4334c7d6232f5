// Package fleet is the manager's access to the clusters that it looks after: the cache, the watches,
// and careful writes. It decides nothing.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Name is the field manager of our writes, and the source of our events.
const Name = "capi-preflight"

// Options are the manager's settings.
type Options struct {
	observe.Options
	// Namespace, if set, is the only one looked after.
	Namespace string
	// WatchFilter, if set, is the value of the watch-filter label that a Cluster must have.
	WatchFilter string
	// Core is Cluster API's own identity.
	Core ServiceAccount
}

// Fleet is shared by every reconciler and webhook of a manager.
type Fleet struct {
	Options
	// Client reads from the cache, in which objects have only the fields that trim keeps.
	Client client.Client
	// Live reads from the API server.
	Live client.Reader

	manager   ctrl.Manager
	providers *providers
	synced    atomic.Bool
}

// New sets up the cache of a manager that was given CacheOptions.
func New(ctx context.Context, mgr ctrl.Manager, options Options) (*Fleet, error) {
	f := &Fleet{Options: options, Client: client.WithFieldOwner(mgr.GetClient(), Name), Live: mgr.GetAPIReader(), manager: mgr}
	if err := index(ctx, mgr.GetCache()); err != nil {
		return nil, fmt.Errorf("indexing the cache (is Cluster API installed, and are our CRDs?): %w", err)
	}
	var err error
	if f.providers, err = watchProviders(ctx, mgr.GetCache(), f.Live); err != nil {
		return nil, err
	}
	return f, mgr.Add(syncMarker{&f.synced})
}

// syncMarker is started by the manager once the cache has synced, on every replica.
type syncMarker struct{ synced *atomic.Bool }

func (syncMarker) NeedLeaderElection() bool { return false }

func (s syncMarker) Start(context.Context) error {
	s.synced.Store(true)
	return nil
}

// Cache returns the manager's cache, for a job that watches kinds of its own.
func (f *Fleet) Cache() cache.Cache { return f.manager.GetCache() }

// Synced returns an error until the cache can be trusted.
func (f *Fleet) Synced() error {
	if !f.synced.Load() {
		return errors.New("the cache has not synced")
	}
	return nil
}

// Offline returns a Fleet for webhooks that answers live reads from the cache too. When a live read
// has failed, what the cache knows is enough to hold something back, though never to let it through.
func (f *Fleet) Offline() *Fleet {
	return &Fleet{Options: f.Options, Client: f.Client, Live: reader{f, Cached}, providers: f.providers}
}

// Observe reads a cluster from the cache, but for the kinds in live and, unless there are none, any
// MachineDeployment that is overtaken. It returns nil for a cluster that is not ours to touch: one
// outside --namespace or --watch-filter, or frozen by Cluster API.
func (f *Fleet) Observe(ctx context.Context, key client.ObjectKey, live Kinds, newer ...client.Object) (*observe.Cluster, error) {
	if !f.InNamespace(key.Namespace) {
		return nil, nil
	}
	r := observe.Reader{Client: reader{f, live}, Options: f.Options.Options}
	c, err := r.Cluster(ctx, key, newer...)
	if err != nil || !f.InFilter(c.Object) || c.Frozen() {
		return nil, err
	}
	if live == Cached || live&LiveDeployments != 0 {
		return c, nil
	}
	overtaken, err := f.overtakenDeployments(ctx, c, newer)
	if err != nil {
		return nil, err
	}
	if len(overtaken) == 0 {
		return c, nil
	}
	return r.Cluster(ctx, key, slices.Concat(newer, overtaken)...)
}

// overtakenDeployments reads live each MachineDeployment that may be older than its MachineSets. By
// the cached one, a rollout would not have begun, and nothing would hold it for its hooks.
func (f *Fleet) overtakenDeployments(ctx context.Context, c *observe.Cluster, given []client.Object) ([]client.Object, error) {
	var deployments []client.Object
	for _, pool := range c.Pools {
		if !pool.Overtaken() || pool.Frozen() || slices.Contains(given, pool.Object) {
			continue
		}
		if md, err := Latest(ctx, f, pool.Object); err == nil {
			deployments = append(deployments, md)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return deployments, nil
}

// InNamespace reports whether --namespace admits a namespace.
func (f *Fleet) InNamespace(namespace string) bool {
	return f.Namespace == "" || f.Namespace == namespace
}

// InFilter reports whether --watch-filter admits a Cluster, and with it all that belongs to it.
func (f *Fleet) InFilter(cluster *clusterv1.Cluster) bool {
	return f.WatchFilter == "" || labels.HasWatchLabel(cluster, f.WatchFilter)
}

// ObserveOwner returns the MachineSet that controls a Machine, or nil if there is none or either is
// not ours to touch. A MachineSet creates Machines within milliseconds of its own creation, so one
// that the cache lacks is looked for in the API server.
func (f *Fleet) ObserveOwner(ctx context.Context, m *clusterv1.Machine, live Kinds) (*observe.Set, error) {
	owner := observe.ControllerName(m, "MachineSet")
	if owner == "" || observe.Frozen(m) {
		return nil, nil
	}
	c, err := f.Observe(ctx, observe.ClusterKey(m), live|LiveClusterIfMissing)
	if c != nil && c.Set(owner) == nil {
		var owners []client.Object
		if owners, err = f.liveOwners(ctx, m); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		c, err = f.Observe(ctx, observe.ClusterKey(m), live|LiveClusterIfMissing, owners...)
	}
	if c == nil {
		return nil, err
	}
	if set := c.Set(owner); set != nil && !set.Frozen() {
		return set, nil
	}
	return nil, nil
}

// liveOwners returns a Machine's MachineSet and, if it has one, that one's MachineDeployment.
func (f *Fleet) liveOwners(ctx context.Context, m *clusterv1.Machine) ([]client.Object, error) {
	ms, err := Latest(ctx, f, &clusterv1.MachineSet{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: observe.ControllerName(m, "MachineSet")}})
	if err != nil {
		return nil, err
	}
	name := observe.ControllerName(ms, "MachineDeployment")
	if name == "" {
		return []client.Object{ms}, nil
	}
	md, err := Latest(ctx, f, &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: name}})
	return []client.Object{ms, md}, err
}

// ClusterOfControlPlane returns the key of the Cluster that refers to a control plane, or a zero one.
func (f *Fleet) ClusterOfControlPlane(ctx context.Context, cp client.Object) (client.ObjectKey, error) {
	crd := observe.CRDName(cp.GetObjectKind().GroupVersionKind().GroupKind())
	keys, err := f.providers.referrers(ctx, cp.GetNamespace(), crd+"/"+cp.GetName())
	if len(keys) == 0 {
		return client.ObjectKey{}, err
	}
	return keys[0], nil
}
