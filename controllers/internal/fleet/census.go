package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// census counts the pools that each resource of one kind selects. It keeps the counts by cluster, so
// that a change to one cluster costs the same however many share its namespace.
type census struct {
	cache client.Reader

	mu      sync.Mutex
	tallies map[client.ObjectKey]*tally
}

type tally struct {
	selection v1alpha1.Selection
	// stale names the clusters to count again. The census's lock guards it. The other fields belong
	// to the resource's reconcile, of which only one runs at a time.
	stale map[string]bool
	// byCluster has no zeros.
	byCluster map[string]int
	total     int
}

// changed notes that an object's cluster must be counted again, and returns the resources to wake.
func (c *census) changed(_ context.Context, obj client.Object) (requests []ctrl.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, t := range c.tallies {
		if key.Namespace == obj.GetNamespace() {
			t.stale[observe.ClusterName(obj)] = true
			requests = append(requests, ctrl.Request{NamespacedName: key})
		}
	}
	return requests
}

func (c *census) forget(key client.ObjectKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.tallies, key)
}

// take returns a resource's tally with its stale clusters, or a new one if all must be counted. A
// new one is registered before the count, and so misses no change.
func (c *census) take(s Selector) (t *tally, stale map[string]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := client.ObjectKeyFromObject(s)
	if t = c.tallies[key]; t == nil || !equality.Semantic.DeepEqual(t.selection, *s.GetSelection()) {
		t = &tally{selection: *s.GetSelection(), byCluster: map[string]int{}}
		c.tallies[key] = t
	}
	stale, t.stale = t.stale, map[string]bool{}
	return t, stale
}

// count returns how many pools a resource selects, and one of them.
func (c *census) count(ctx context.Context, s Selector) (total int, example client.Object, err error) {
	t, stale := c.take(s)
	add := func(options ...client.ListOption) {
		pools, errList := c.selected(ctx, s, options...)
		for _, pool := range pools {
			t.byCluster[observe.ClusterName(pool)]++
		}
		t.total, err = t.total+len(pools), errors.Join(err, errList)
	}
	if stale == nil {
		add()
	}
	for cluster := range stale {
		t.total -= t.byCluster[cluster]
		delete(t.byCluster, cluster)
		add(client.MatchingFields{observe.ClusterNameField: cluster})
	}
	if err != nil {
		c.forget(client.ObjectKeyFromObject(s))
		return 0, nil, err
	}
	for cluster := range t.byCluster {
		if pools, err := c.selected(ctx, s, client.MatchingFields{observe.ClusterNameField: cluster}); err != nil {
			return 0, nil, err
		} else if len(pools) > 0 {
			return t.total, pools[0], nil
		}
	}
	return t.total, nil, nil
}

// selected returns the MachineDeployments and standalone MachineSets that a resource selects.
func (c *census) selected(ctx context.Context, s Selector, options ...client.ListOption) ([]client.Object, error) {
	var (
		deployments clusterv1.MachineDeploymentList
		sets        clusterv1.MachineSetList
		pools, kept []client.Object
	)
	options = append(options, client.InNamespace(s.GetNamespace()), client.UnsafeDisableDeepCopy)
	if err := errors.Join(c.cache.List(ctx, &deployments, options...), c.cache.List(ctx, &sets, options...)); err != nil {
		return nil, fmt.Errorf("listing the pools in %s: %w", s.GetNamespace(), err)
	}
	for i := range deployments.Items {
		pools = append(pools, &deployments.Items[i])
	}
	for i := range sets.Items {
		if observe.ControllerName(&sets.Items[i], "MachineDeployment") == "" {
			pools = append(pools, &sets.Items[i])
		}
	}
	for _, pool := range pools {
		var cluster clusterv1.Cluster
		if err := c.cache.Get(ctx, observe.ClusterKey(pool), &cluster, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("reading Cluster %s: %w", observe.ClusterKey(pool), err)
		}
		if s.GetSelection().Selects(cluster.Labels, pool.GetLabels()) {
			kept = append(kept, pool)
		}
	}
	return kept, nil
}
