package rollout

import (
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// JudgeRun answers a person's write of a run, and fills in who made each new decision, and when. Old is nil for a new one. A run that
// is created with a past, as by a move, keeps that, and says who has copied it.
func JudgeRun(old, run *v1alpha1.RolloutRun, user string, now time.Time) preflight.Decision {
	if name := RunName(run.Spec.PolicyName, run.Spec.Number); run.Name != name {
		return preflight.Refuse("run %d of RolloutPolicy %s must be named %s", run.Spec.Number, run.Spec.PolicyName, name)
	}
	added := run.Spec.Decisions
	switch {
	case old == nil && !run.Spec.Started.IsZero():
		metav1.SetMetaDataAnnotation(&run.ObjectMeta, v1alpha1.CopiedByAnnotation, user)
		return preflight.Decision{}
	case old != nil:
		rest := run.Spec.DeepCopy()
		kept := min(len(added), len(old.Spec.Decisions))
		if rest.Decisions, added = rest.Decisions[:kept], added[kept:]; !equality.Semantic.DeepEqual(rest, &old.Spec) {
			return preflight.Refuse("a RolloutRun is the manager's record, and the only edit that it takes is a new entry at the end of spec.decisions")
		}
		if len(added) > 0 && !old.Spec.Ended.IsZero() {
			return preflight.Refuse("the run %s has ended", run.Name)
		}
	}
	for i := range added {
		added[i].By, added[i].Time = user, micro(now)
	}
	return preflight.Decision{}
}
