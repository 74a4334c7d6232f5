package rollout

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
)

// Verdict is the verdict of the checks on a MachineSet, together with any wait of the rollout into it.
func Verdict(set *observe.Set) preflight.Verdict {
	facts := set.Facts()
	if set == set.Pool.Target() {
		facts.Rollout.Wait = WaitOf(set.Pool)
	}
	return preflight.Evaluate(facts)
}

// WaitOf returns why a pool may not replace Machines now, or nil. The record decides, and the condition only explains.
func WaitOf(pool *observe.Pool) *preflight.Wait {
	if !pool.Governed() || !pool.Outdated() {
		return nil
	}
	now, record := pool.Cluster.Now, RecordOf(pool.Object)
	// A new freeze counts at once, even while no leader is there to change the record.
	closed := !record.Revert && slices.ContainsFunc(pool.RolloutPolicies(), func(policy *v1alpha1.RolloutPolicy) bool {
		times, errs := calendar.New(&policy.Spec)
		return len(errs) > 0 || !times.At(now).Open
	})
	if !pool.Deferred() && !closed && record.Allows(observe.TemplateOf(pool.Deployment, now), now) {
		return nil
	}
	if c := conditions.Get(pool.Deployment, v1alpha1.RolloutAdmittedCondition); c != nil && c.Status == metav1.ConditionFalse {
		return &preflight.Wait{Reason: preflight.Reason(c.Reason), Message: c.Message}
	}
	return &preflight.Wait{Reason: v1alpha1.SettlingReason, Message: "The pool has not been admitted to replace Machines yet"}
}
