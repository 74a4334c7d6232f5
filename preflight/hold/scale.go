package hold

import (
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// JudgeScaleUp answers an increase through the scale subresource. cluster-autoscaler reads no conditions.
// An accepted increase that brings no Node stalls it for 15 minutes. A refused one sends it to another
// pool at once, but makes it avoid this one for up to 30, which costs too much for a temporary hold.
func JudgeScaleUp(pool *observe.Pool) preflight.Decision {
	return judgeIncrease(pool, pool.Autoscaled())
}

// JudgeKarpenterScaleUp answers an increase by Karpenter, which edits spec.replicas. When no Machine comes
// it raises them again, and does not reliably take that back. So under a temporary hold it may ask once.
func JudgeKarpenterScaleUp(pool *observe.Pool, replicasBefore int32) preflight.Decision {
	verdict := Enforced(Source(pool))
	if verdict.Blocks(preflight.Create) && !verdict.Lasting() && pool.Alive() < replicasBefore {
		return preflight.Refuse("%s is held, and already waits for Machines: %s", pool.Ref(), verdict.Why(preflight.Create))
	}
	return judgeIncrease(pool, true)
}

func judgeIncrease(pool *observe.Pool, byAutoscaler bool) preflight.Decision {
	switch verdict := Enforced(Source(pool)); {
	case verdict.Lasting() && byAutoscaler:
		return preflight.Refuse("%s cannot grow until someone acts: %s", pool.Ref(), verdict.Why(preflight.Create))
	case verdict.Blocks(preflight.Create) && pool.Audited:
		return preflight.Warn("audit mode, or the new Machines of %s would wait: %s", pool.Ref(), verdict.Why(preflight.Create))
	case verdict.Blocks(preflight.Create):
		return preflight.Warn("%s is held, so its new Machines will wait: %s", pool.Ref(), verdict.Why(preflight.Create))
	}
	return preflight.Decision{}
}
