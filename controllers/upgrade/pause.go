package upgrade

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

const defaultMaxPause = 7 * 24 * time.Hour

// tendPause records when a pause began, repairs what Cluster API breaks in it, and reports it.
func (r *Reconciler) tendPause(ctx context.Context, pool *observe.Pool, facts preflight.Upgrade, outcome *fleet.Outcome) error {
	paused, now := r.Gates.UpgradeGuard && pool.Paused(), r.Clock.Now()
	since, err := time.Parse(time.RFC3339, pool.Deployment.Annotations[v1alpha1.PausedSinceAnnotation])
	recorded := err == nil
	written, err := fleet.Patch(ctx, r.Fleet, pool.Deployment, func(md *clusterv1.MachineDeployment) {
		if !paused {
			Erase(md)
			return
		}
		if !recorded {
			metav1.SetMetaDataAnnotation(&md.ObjectMeta, v1alpha1.PausedSinceAnnotation, now.UTC().Format(time.RFC3339))
		}
		if current := pool.Current(); needsRevision(pool) && current != nil && current.Revision() > 0 {
			md.Annotations[clusterv1.RevisionAnnotation] = strconv.FormatInt(current.Revision(), 10)
		}
	})
	if written || err != nil {
		return err
	}

	var due []metav1.Condition
	if paused {
		limit := cmp.Or(pool.Policy.MaxPause.Value, defaultMaxPause)
		left := since.Add(limit).Sub(now)
		if left > 0 {
			outcome.WakeAfter(left)
		}
		outcome.Measure(metrics.PauseAge.Since(since, fleet.PoolLabels(pool, strconv.FormatBool(left <= 0))...))
		due = append(due, pausedCondition(pool, facts, since, limit, left <= 0))
	}
	if from := pool.UndrainedFrom(); from != "" && r.Gates.UpgradeGuard && !r.Gates.Checks {
		due = append(due, metav1.Condition{
			Type: v1alpha1.InPlaceUpdateGuardedCondition, Status: metav1.ConditionFalse, Reason: v1alpha1.NotEnforceableReason,
			Message: fmt.Sprintf("Kubelets are updated in place from %s to %s with no drain. Holding that needs the MachineSetPreflightChecks gate",
				from, pool.Template().Version),
		})
	}
	before, err := fleet.PatchStatus(ctx, r.Fleet, pool.Deployment, func(md *clusterv1.MachineDeployment) {
		fleet.SetConditions(md, due, v1alpha1.PoolPausedCondition, v1alpha1.InPlaceUpdateGuardedCondition)
	})
	if before != nil && paused && due[0].Reason == v1alpha1.PausedTooLongReason && conditions.GetReason(before, due[0].Type) != due[0].Reason {
		r.Warn(ctx, before, v1alpha1.PausedTooLongReason, due[0].Message)
	}
	return err
}

func pausedCondition(pool *observe.Pool, facts preflight.Upgrade, since time.Time, limit time.Duration, tooLong bool) metav1.Condition {
	lines := []string{"Paused since " + since.UTC().Format(time.RFC3339)}
	reason := v1alpha1.PausedReason
	if tooLong {
		reason = v1alpha1.PausedTooLongReason
		lines[0] += fmt.Sprintf(", which is longer than the %s allowed", limit)
		if by := pool.Policy.MaxPause.By; by != "" {
			lines[0] += " by PreflightPolicy " + by
		}
	}

	if staged := pool.StagedVersion(); staged != "" {
		lines = append(lines, fmt.Sprintf("It stays on %s, with %s staged", pool.Target().Version(), staged))
	} else {
		lines = append(lines, "No new version is staged")
	}
	if left, err := facts.MinorsLeft(pool.Workers()); err == nil {
		lines = append(lines, fmt.Sprintf("The control plane can take %s more", preflight.Count(left, "minor")))
	}

	var holding []string
	for _, result := range pool.Target().Verdict().Results {
		if result.Holds() {
			holding = append(holding, string(result.Check))
		}
	}
	switch {
	case pool.OnDelete() && pool.Staged() != pool.Current():
		lines = append(lines, "It cannot grow or heal, as Cluster API creates no Machine from an outdated template under OnDelete")
	case len(holding) > 0:
		lines = append(lines, "It cannot grow or heal, because of "+strings.Join(holding, " and "))
	default:
		lines = append(lines, "It can grow and heal")
	}
	return metav1.Condition{Type: v1alpha1.PoolPausedCondition, Status: metav1.ConditionTrue, Reason: reason, Message: preflight.Bullets(lines)}
}
