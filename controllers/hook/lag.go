package hook

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// cacheLags reports whether the cache is behind in something on which a pass would decide for good.
func (r *Reconciler) cacheLags(ctx context.Context, c *observe.Cluster) (bool, error) {
	if lacks, err := r.cacheLacks(ctx, c); lacks || err != nil {
		return lacks, err
	}
	// A deletion's cause is inferred once, and the cache may show it before the edit that led to it.
	for _, pool := range c.Pools {
		for _, set := range pool.Sets {
			if !r.Gates.Hooks || pool.Deleting() || !slices.ContainsFunc(toExplain(set), func(m *clusterv1.Machine) bool { return storedCause(m) == "" }) {
				continue
			}
			if outdated, err := r.outdated(ctx, set.Object, &clusterv1.MachineSet{}); outdated || err != nil {
				return outdated, err
			}
			if pool.Deployment == nil {
				continue
			}
			if outdated, err := r.outdated(ctx, pool.Deployment, &clusterv1.MachineDeployment{}); outdated || err != nil {
				return outdated, err
			}
		}
	}
	return false, nil
}

// outdated reports whether a cached object has gone, or has a newer spec, which it reads into live.
func (r *Reconciler) outdated(ctx context.Context, cached, live client.Object) (bool, error) {
	if err := r.Live.Get(ctx, client.ObjectKeyFromObject(cached), live); client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("reading %s: %w", observe.RefTo(cached), err)
	}
	return live.GetGeneration() != cached.GetGeneration(), nil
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
	for name, obj := range missing {
		// A name that is damaged cannot even be asked for.
		if len(validation.IsDNS1123Subdomain(obj.GetName())) > 0 {
			continue
		}
		if err := r.Live.Get(ctx, client.ObjectKeyFromObject(obj), obj); err == nil {
			return true, nil
		} else if !apierrors.IsNotFound(err) {
			return false, fmt.Errorf("reading %s: %w", name, err)
		}
	}
	return false, nil
}

func named(neighbour client.Object, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: neighbour.GetNamespace(), Name: name}
}
