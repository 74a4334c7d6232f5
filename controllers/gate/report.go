package gate

import (
	"context"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	v1beta1conditions "sigs.k8s.io/cluster-api/util/conditions/deprecated/v1beta1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

const (
	corePrefix        = "Cluster API's built-in checks, not this add-on, block new Machines:\n"
	remediationPrefix = "Remediation waits, because a replacement would be held: "
)

// situation is what the conditions of a MachineSet or a MachineDeployment say. Its messages hold no
// counts, so that a hold costs the same few writes whatever the size of the pool.
type situation struct {
	verdict    preflight.Verdict
	coreBlocks []string
	// awaitingRemediation names the Machines whose deletion we refuse.
	awaitingRemediation []string
	// missing says that requested Machines do not exist.
	missing bool
	// disabled says how the owner has stopped creation, if it has.
	disabled string
	// rolloutWaits says that old Machines are kept in place of the missing ones.
	rolloutWaits bool
}

func situationOf(set *observe.Set) situation {
	size := set.Size()
	s := situation{verdict: set.Verdict(), missing: size.Alive < size.Replicas}
	if ownersWish(set.Object) == pulled {
		s.disabled = "The MachineSet's owner has set " + lever
	}
	if s.verdict.Held() {
		s.awaitingRemediation = set.AwaitingRemediation()
	} else if s.missing {
		s.coreBlocks = set.CoreBlocks()
	}
	return s
}

func poolSituation(pool *observe.Pool) situation {
	target := pool.Target()
	s, alive, own := situationOf(target), pool.Alive(), target.Size().Alive
	s.rolloutWaits = s.verdict.Held() && own < pool.Replicas() && alive > own && !pool.OnDelete() && !pool.RolloutsPaused()
	if pool.RolloutsPaused() && pool.Current() == nil {
		s.disabled = "The MachineDeployment was paused before it had a MachineSet"
	}
	s.missing = s.missing || alive < pool.Replicas() || s.rolloutWaits
	return s
}

func (s situation) checksPassed() metav1.Condition {
	findings := preflight.Bullets(s.verdict.Findings())
	c := metav1.Condition{Type: v1alpha1.PreflightChecksPassedCondition, Status: metav1.ConditionFalse, Reason: v1alpha1.PreflightCheckFailedReason, Message: findings}
	switch {
	case len(s.awaitingRemediation) > 0:
		c.Message += "\n* " + s.remediationMessage()
	case s.verdict.Held():
	case len(s.coreBlocks) > 0:
		c.Message = corePrefix + preflight.Bullets(slices.Concat(s.coreBlocks, s.verdict.Findings()))
	case findings != "":
		c.Status, c.Reason = metav1.ConditionTrue, v1alpha1.PreflightCheckWarningReason
	default:
		c.Status, c.Reason = metav1.ConditionTrue, v1alpha1.PreflightChecksPassedReason
	}
	return c
}

func (s situation) remediationMessage() string {
	return remediationPrefix + "Machine " + preflight.List(s.awaitingRemediation, ", ")
}

func (s situation) machinesCreated() metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.MachinesCreatedCondition, Status: metav1.ConditionFalse}
	switch passed := s.checksPassed(); {
	case !s.missing:
		c.Status, c.Reason = metav1.ConditionTrue, v1alpha1.MachinesCreatedReason
	case passed.Status == metav1.ConditionFalse:
		if c.Reason, c.Message = passed.Reason, passed.Message; s.rolloutWaits {
			c.Message += "\n* The rollout waits, and the pool keeps its old Machines meanwhile"
		}
	case s.disabled != "":
		c.Reason, c.Message = v1alpha1.CreationDisabledReason, s.disabled
	default:
		c.Reason, c.Message = v1alpha1.CreatingReason, "Machines are on their way"
	}
	return c
}

func (r *Reconciler) report(ctx context.Context, pool *observe.Pool) error {
	var errs []error
	for _, set := range pool.Sets {
		if !set.Frozen() && !observe.Deleting(set.Object) {
			errs = append(errs, r.write(ctx, set.Object, situationOf(set), len(set.Machines)))
		}
	}
	if md := pool.Deployment; md != nil && !pool.Frozen() && !observe.Deleting(md) {
		errs = append(errs, r.write(ctx, md, poolSituation(pool), 0))
	}
	return errors.Join(errs...)
}

func (r *Reconciler) write(ctx context.Context, obj fleet.Conditioned, s situation, machines int) error {
	before, err := fleet.PatchStatus(ctx, r.Fleet, obj, func(obj fleet.Conditioned) {
		if !r.Gates.Checks {
			ClearStatus(obj)
			return
		}
		conditions.Set(obj, s.checksPassed())
		conditions.Set(obj, s.machinesCreated())
		if ms, ok := obj.(*clusterv1.MachineSet); ok && s.verdict.Held() {
			mirror(ms, s.verdict, machines)
		}
	})
	if before != nil {
		r.announce(ctx, before, s)
	}
	return err
}

// mirror shows a hold in the deprecated MachinesCreated condition. Cluster API resets that whenever
// it counts enough Machines, deleting ones included, and a write at such a time would start a fight.
func mirror(ms *clusterv1.MachineSet, verdict preflight.Verdict, machines int) {
	if replicas := ptr.Deref(ms.Spec.Replicas, 0); int32(machines) < replicas && ptr.Deref(ms.Status.Replicas, 0) < replicas {
		v1beta1conditions.MarkFalse(ms, clusterv1.MachinesCreatedV1Beta1Condition, v1alpha1.PreflightCheckFailedReason,
			clusterv1.ConditionSeverityError, "%s", verdict.Reasons())
	}
}

// ClearStatus removes the gate's conditions.
func ClearStatus(obj conditions.Setter) {
	conditions.Delete(obj, v1alpha1.PreflightChecksPassedCondition)
	conditions.Delete(obj, v1alpha1.MachinesCreatedCondition)
}

// announce records events for what a status write changed, so that a restart repeats none.
func (r *Reconciler) announce(ctx context.Context, before fleet.Conditioned, s situation) {
	said := conditions.GetMessage(before, v1alpha1.PreflightChecksPassedCondition)
	wasHeld := conditions.IsFalse(before, v1alpha1.PreflightChecksPassedCondition) && !strings.HasPrefix(said, corePrefix)
	held := r.Gates.Checks && s.verdict.Held()
	switch {
	case held && !wasHeld:
		r.Warn(ctx, before, v1alpha1.ScaleUpHeldEvent, "New Machines are held: "+s.verdict.Reasons())
	case wasHeld && !held:
		r.Inform(ctx, before, v1alpha1.ScaleUpReleasedEvent, "New Machines are no longer held")
	}
	if held && len(s.awaitingRemediation) > 0 && !strings.Contains(said, s.remediationMessage()) {
		r.Warn(ctx, before, v1alpha1.RemediationWaitingEvent,
			s.remediationMessage()+`. Cluster API shows "Machine is deleting" meanwhile. `+s.verdict.Reasons())
	}
}
