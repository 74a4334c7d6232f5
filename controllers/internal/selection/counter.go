package selection

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe/candidates"
)

// counter counts the pools that each resource of one kind selects. It keeps the counts by cluster, so
// that a change to one cluster costs the same however many share its namespace.
type counter struct {
	view *view.Reader

	mu     sync.Mutex
	counts map[client.ObjectKey]*poolCount
}

type poolCount struct {
	uid        types.UID
	generation int64
	// reach is the namespace that it selects in, or empty for any.
	reach string
	// keys are those of package candidates.
	keys []string
	// stale names the clusters to count again. The counter's lock guards it. The other fields belong
	// to the resource's reconcile, of which only one runs at a time.
	stale map[client.ObjectKey]bool
	// pools and flagged are by cluster, and have no zeros.
	pools   map[client.ObjectKey]int
	flagged map[client.ObjectKey][]string
	total   int
}

// changed notes that a cluster must be counted again, and returns the resources to wake.
func (c *counter) changed(object *clusterv1.Cluster) (requests []ctrl.Request) {
	cluster, keys := observe.ClusterKey(object), candidates.Of(object)
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, t := range c.counts {
		if (t.reach == "" || t.reach == cluster.Namespace) && keys.Meets(t.keys) {
			t.stale[cluster] = true
			requests = append(requests, ctrl.Request{NamespacedName: key})
		}
	}
	return requests
}

// changedIn is changed for a Cluster as it is now. Had it other labels before, its own event has woken those that it left.
func (c *counter) changedIn(ctx context.Context, key client.ObjectKey) []ctrl.Request {
	cluster := &clusterv1.Cluster{}
	if err := c.view.Cache.Get(ctx, key, cluster, client.UnsafeDisableDeepCopy); err != nil {
		cluster.Namespace, cluster.Name = key.Namespace, key.Name
	}
	return c.changed(cluster)
}

func (c *counter) forget(key client.ObjectKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.counts, key)
}

// take returns a resource's poolCount with its stale clusters, or a new one if all must be counted. A
// new one is registered before the count, and so misses no change.
func (c *counter) take(r Resource) (t *poolCount, stale map[client.ObjectKey]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := client.ObjectKeyFromObject(r)
	t = c.counts[key]
	if t == nil || t.uid != r.GetUID() || t.generation != r.GetGeneration() {
		t = &poolCount{uid: r.GetUID(), generation: r.GetGeneration(), reach: c.view.Reach(r), keys: candidates.Keys(r), pools: map[client.ObjectKey]int{}, flagged: map[client.ObjectKey][]string{}}
		c.counts[key] = t
	}
	stale, t.stale = t.stale, map[client.ObjectKey]bool{}
	return t, stale
}

// count returns what a resource selects. flag is asked about each cluster in which that may have changed.
func (c *counter) count(ctx context.Context, r Resource, flag func(client.ObjectKey) ([]string, error)) (Selected, error) {
	t, stale := c.take(r)
	if err := c.recount(ctx, r, t, stale, flag); err != nil {
		c.forget(client.ObjectKeyFromObject(r))
		return Selected{}, err
	}
	selected := Selected{Pools: t.total, Flagged: slices.Concat(slices.Collect(maps.Values(t.flagged))...)}
	slices.Sort(selected.Flagged)
	for cluster := range t.pools {
		pools, err := c.selected(ctx, r, inCluster(cluster)...)
		if len(pools) > 0 {
			selected.Example = pools[0]
		}
		if len(pools) > 0 || err != nil {
			return selected, err
		}
	}
	return selected, nil
}

// recount counts the stale clusters again, or every one if stale is nil.
func (c *counter) recount(ctx context.Context, r Resource, t *poolCount, stale map[client.ObjectKey]bool, flag func(client.ObjectKey) ([]string, error)) error {
	var scopes [][]client.ListOption
	switch {
	case stale != nil:
	case candidates.Narrowed(r):
		for _, cluster := range c.view.SelectedClusters(ctx, r) {
			scopes = append(scopes, inCluster(cluster))
		}
	// A manager that looks after one namespace still sees the fleet namespace's own resources.
	case t.reach == "" || c.view.Scope.InNamespace(t.reach):
		scopes = append(scopes, []client.ListOption{client.InNamespace(t.reach)})
	}
	for cluster := range stale {
		t.total -= t.pools[cluster]
		delete(t.pools, cluster)
		delete(t.flagged, cluster)
		scopes = append(scopes, inCluster(cluster))
	}
	for _, scope := range scopes {
		pools, err := c.selected(ctx, r, scope...)
		if err != nil {
			return err
		}
		for _, pool := range pools {
			cluster := observe.ClusterKey(pool)
			t.total++
			t.pools[cluster]++
			if t.pools[cluster] > 1 {
				continue
			}
			if names, err := flag(cluster); err != nil {
				return err
			} else if len(names) > 0 {
				t.flagged[cluster] = names
			}
		}
	}
	return nil
}

func inCluster(cluster client.ObjectKey) []client.ListOption {
	return []client.ListOption{client.InNamespace(cluster.Namespace), client.MatchingFields{observe.ClusterNameField: cluster.Name}}
}

// selected returns the MachineDeployments and standalone MachineSets that a resource selects.
func (c *counter) selected(ctx context.Context, s Resource, options ...client.ListOption) ([]client.Object, error) {
	var (
		deployments clusterv1.MachineDeploymentList
		sets        clusterv1.MachineSetList
		pools, kept []client.Object
	)
	options = append(options, client.UnsafeDisableDeepCopy)
	if err := errors.Join(c.view.Cache.List(ctx, &deployments, options...), c.view.Cache.List(ctx, &sets, options...)); err != nil {
		return nil, fmt.Errorf("listing the pools in %s: %w", s.GetNamespace(), err)
	}
	for i := range deployments.Items {
		pools = append(pools, &deployments.Items[i])
	}
	for i := range sets.Items {
		if observe.OwnerName(&sets.Items[i]) == "" {
			pools = append(pools, &sets.Items[i])
		}
	}
	for _, pool := range pools {
		var cluster clusterv1.Cluster
		if err := c.view.Cache.Get(ctx, observe.ClusterKey(pool), &cluster, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("reading Cluster %s: %w", observe.ClusterKey(pool), err)
		}
		if reached, err := c.view.Reaches(ctx, s, pool.GetNamespace()); err != nil {
			return nil, err
		} else if reached && s.GetSelection().Selects(cluster.Labels, pool.GetLabels()) {
			kept = append(kept, pool)
		}
	}
	return kept, nil
}
