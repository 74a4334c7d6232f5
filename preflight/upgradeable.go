package preflight

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// Upgradeable answers whether the control plane may take its next minor, as a condition.
func (u Upgrade) Upgradeable() metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.UpgradeableCondition, Status: metav1.ConditionFalse}
	next, name := Version{}, "its next minor"
	switch from, err := u.From(); {
	case err == nil:
		next = from.NextMinor()
		name = next.String()
	case !errors.Is(err, ErrNoControlPlane) && !errors.Is(err, ErrNoVersion):
		c.Status, c.Reason, c.Message = metav1.ConditionUnknown, v1alpha1.ControlPlaneUnknownReason, err.Error()
		return c
	}

	obstacles, behind := u.Obstacles(next), u.BehindTopology()
	c.Message = fmt.Sprintf("The control plane may not go to %s:\n%s", name, Bullets(slices.Concat(obstacles.All(), behind)))
	switch {
	case len(obstacles.Blockers) > 0:
		c.Reason = v1alpha1.UpgradeBlockedReason
	case len(obstacles.Workers) > 0:
		c.Reason = v1alpha1.WorkersTooOldReason
	case len(behind) > 0:
		c.Reason = v1alpha1.PoolsBehindTopologyReason
	default:
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, v1alpha1.UpgradeableReason, "The control plane may go to "+name
	}
	return c
}
