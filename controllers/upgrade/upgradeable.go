package upgrade

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

func (r *Reconciler) reportUpgradeable(ctx context.Context, c *observe.Cluster, facts preflight.Upgrade, outcome *fleet.Outcome) error {
	if c.Missing || observe.Deleting(c.Object) {
		return nil
	}
	// The note is part of the condition so that its event is recorded once, however often we restart.
	condition, forced := facts.Upgradeable(), forcedNote(c.Object, facts)
	if forced != "" {
		condition.Message += "\n" + forced
	}
	if r.Gates.UpgradeGuard && condition.Status != metav1.ConditionTrue {
		outcome.Measure(metrics.ClusterNotUpgradeable.Is(1, c.Key.Namespace, c.Key.Name, condition.Reason))
	}
	before, err := fleet.PatchStatus(ctx, r.Fleet, c.Object, func(cluster *clusterv1.Cluster) {
		if r.Gates.UpgradeGuard {
			conditions.Set(cluster, condition)
		} else {
			ClearStatus(cluster)
		}
	})
	if before != nil && r.Gates.UpgradeGuard && !strings.Contains(conditions.GetMessage(before, condition.Type), forced) {
		r.Warn(ctx, before, v1alpha1.UpgradeForcedEvent, forced)
	}
	return err
}

func forcedNote(cluster *clusterv1.Cluster, facts preflight.Upgrade) string {
	if from, err := facts.From(); err == nil && forces(cluster, from) {
		return fmt.Sprintf("The upgrade to %s was forced by the annotation %s, which can now be removed", from, v1alpha1.ForceUpgradeAnnotation)
	}
	return ""
}

func forces(cluster *clusterv1.Cluster, to preflight.Version) bool {
	return preflight.SameVersion(cluster.Annotations[v1alpha1.ForceUpgradeAnnotation], to.String())
}
