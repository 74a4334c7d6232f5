package hook

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// deletion is why a Machine is going.
type deletion struct {
	cause v1alpha1.Cause
	// passesPause says that a paused pool lets it go.
	passesPause bool
}

func storedCause(m *clusterv1.Machine) v1alpha1.Cause {
	return v1alpha1.Cause(m.Annotations[v1alpha1.DeleteCauseAnnotation])
}

// toExplain returns those of a MachineSet's Machines that are deleting, if any hook could ask why.
func toExplain(set *observe.Set) []*clusterv1.Machine {
	going := slices.DeleteFunc(slices.Clone(set.Machines), func(m *clusterv1.Machine) bool { return !observe.Deleting(m) || observe.Frozen(m) })
	if len(going) == 0 || set.Frozen() || len(set.Pool.Hooks()) == 0 && !set.Pool.Paused() {
		return nil
	}
	return going
}

// explainDeletions returns the deletion of each of a MachineSet's deleting Machines, by name. A
// cause is inferred once: what shows it, the MachineSet's surplus, changes as Machines go.
func (p pass) explainDeletions(ctx context.Context, set *observe.Set, hooks []*v1alpha1.MachineHook) (map[string]deletion, error) {
	going := toExplain(set)
	if len(going) == 0 {
		return nil, nil
	}
	replicas := set.Size().Replicas
	surplus := len(set.Machines) - int(replicas)
	for _, m := range going {
		if cause := storedCause(m); cause == v1alpha1.ScaleDown || cause == v1alpha1.Rollout && !set.Pool.OnDelete() {
			surplus--
		}
	}
	deletions, latest := map[string]deletion{}, v1alpha1.Cause("")
	for _, m := range going {
		cause := storedCause(m)
		// A scale-down counts a Machine that is already deleting as its own, and deletes no other.
		accountsForSurplus := surplus > 0 && cause != v1alpha1.ScaleDown && cause != v1alpha1.Rollout
		if accountsForSurplus {
			surplus--
		}
		if cause == "" {
			cause = preflight.Deletion{
				Remediated: observe.Remediating(m), Surplus: accountsForSurplus, Outdated: set != set.Pool.Target(),
				OnDelete: set.Pool.OnDelete(), RolloutsPaused: set.Pool.RolloutsPaused(),
			}.Cause()
			latest = cause
		}
		deletions[m.Name] = deletion{
			cause:       cause,
			passesPause: cause == v1alpha1.ScaleDown || cause == v1alpha1.Remediation || cause == v1alpha1.Manual && accountsForSurplus,
		}
	}

	if latest == "" || !slices.ContainsFunc(hooks, atCreation) {
		return deletions, nil
	}
	_, err := fleet.Patch(ctx, p.Fleet, set.Object, func(ms *clusterv1.MachineSet) {
		metav1.SetMetaDataAnnotation(&ms.ObjectMeta, v1alpha1.LastRemovalAnnotation, preflight.LastRemoval(latest, replicas))
	})
	return deletions, err
}
