package hook

import (
	"context"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// lagDelay is the longest wait for a cache that lags. What it lacks usually wakes us sooner, but a
// MachineHook wakes only the clusters that it selects.
const lagDelay = time.Second

// cacheLags reports whether the cache is behind in something on which a pass would decide for good.
func (r *Reconciler) cacheLags(ctx context.Context, c *observe.Cluster) (bool, error) {
	if lacks, err := r.cacheLacks(ctx, c); lacks || err != nil {
		return lacks, err
	}
	if !r.Gates.Hooks || c.Missing {
		return false, nil
	}
	for _, pool := range c.Pools {
		if pool.Frozen() || pool.Deleting() {
			continue
		}
		for _, cached := range slices.Concat(groundsForCauses(pool), groundsForReleases(pool)) {
			live, err := fleet.Latest(ctx, r.Fleet, cached)
			if err != nil || live.GetGeneration() != cached.GetGeneration() || !maps.Equal(live.GetLabels(), cached.GetLabels()) {
				return true, client.IgnoreNotFound(err)
			}
		}
	}
	return false, nil
}

// groundsForCauses returns the objects from which a pass would infer why Machines are deleted. That
// is done once, and the cache may show a deletion before the edit that led to it.
func groundsForCauses(pool *observe.Pool) (grounds []client.Object) {
	for _, set := range pool.Sets {
		if slices.ContainsFunc(toExplain(set), func(m *clusterv1.Machine) bool { return storedCause(m) == "" }) {
			grounds = append(grounds, set.Object)
		}
	}
	if len(grounds) > 0 && pool.Deployment != nil {
		grounds = append(grounds, pool.Deployment)
	}
	return grounds
}

// groundsForReleases returns the objects by which a pass would find that an armed hook does not apply
// to the pool. Whoever armed it may have seen newer ones.
func groundsForReleases(pool *observe.Pool) (grounds []client.Object) {
	applying, over := pool.Hooks(), map[string]bool{}
	for _, obj := range subjectsOf(pool) {
		for _, run := range observe.Runs(obj) {
			applies := run.Hook == v1alpha1.PausedPoolHook && pool.Paused() || hookOf(run, applying) != nil
			if !applies && !observe.Frozen(obj) {
				over[run.Hook] = true
			}
		}
	}
	if len(over) == 0 {
		return nil
	}
	for _, h := range pool.Cluster.Hooks {
		if over[h.Name] {
			grounds = append(grounds, h)
		}
	}
	return append(grounds, pool.Object, pool.Cluster.Object)
}

// cacheLacks reports whether a hook or an owner that is missing from the cache exists after all. Their
// absence releases hooks, and the replica that armed those may have seen them before we do.
func (r *Reconciler) cacheLacks(ctx context.Context, c *observe.Cluster) (bool, error) {
	missing := map[string]client.Object{}
	for _, m := range c.Strays {
		if owner := observe.ControllerName(m, "MachineSet"); owner != "" && len(observe.Runs(m)) > 0 {
			missing["MachineSet/"+owner] = &clusterv1.MachineSet{ObjectMeta: named(m, owner)}
		}
	}
	for _, pool := range c.Pools {
		if owner := observe.ControllerName(pool.Object, "MachineDeployment"); owner != "" {
			missing["MachineDeployment/"+owner] = &clusterv1.MachineDeployment{ObjectMeta: named(pool.Object, owner)}
		}
	}
	for _, obj := range subjects(c) {
		for _, run := range observe.Runs(obj) {
			if run.Hook != v1alpha1.PausedPoolHook && !observe.Frozen(obj) &&
				!slices.ContainsFunc(c.Hooks, func(h *v1alpha1.MachineHook) bool { return h.Name == run.Hook }) {
				missing["MachineHook/"+run.Hook] = &v1alpha1.MachineHook{ObjectMeta: named(obj, run.Hook)}
			}
		}
	}
	for _, obj := range missing {
		// A name that is damaged cannot even be asked for.
		if len(validation.IsDNS1123Subdomain(obj.GetName())) > 0 {
			continue
		}
		// An owner in another cluster will never be read with this one.
		switch live, err := fleet.Latest(ctx, r.Fleet, obj); {
		case apierrors.IsNotFound(err):
		case err != nil:
			return false, err
		case isHook(live) || observe.ClusterName(live) == c.Key.Name:
			return true, nil
		}
	}
	return false, nil
}

func isHook(obj client.Object) bool {
	_, is := obj.(*v1alpha1.MachineHook)
	return is
}

func named(neighbour client.Object, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: neighbour.GetNamespace(), Name: name}
}
