package hold

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// successor returns the younger pool that can have no Machine until the control plane has had its turn, which may be days away, or nil.
// That is what a pool is left with when it is renamed in the commit that raises the version.
func successor(pool *observe.Pool) *observe.Pool {
	c := pool.Cluster
	span, err := c.ControlPlane.Span()
	pending := c.Noted != nil || c.ControlPlane.Waits || err == nil && span.Upgrading()
	if !pending || !c.ControlPlaneGoverned() || pool.Deleting() || pool.Alive() == 0 {
		return nil
	}
	for _, other := range c.Pools {
		younger := other != pool && !other.Object.GetCreationTimestamp().Time.Before(pool.Object.GetCreationTimestamp().Time)
		if younger && other.Alive() == 0 && !other.Deleting() &&
			slices.ContainsFunc(other.Target().Verdict().Results, func(r preflight.Result) bool { return r.Reason == preflight.WorkersAheadReason }) {
			return other
		}
	}
	return nil
}

// JudgeDeletion keeps a pool that has such a successor.
func JudgeDeletion(pool *observe.Pool) preflight.Decision {
	other := successor(pool)
	if other == nil {
		return preflight.Decision{}
	}
	return preflight.Refuse("%s is kept, as the younger %s can have no Machine until the control plane has had its turn and runs %s; "+
		"delete it again then. To delete it now, first run: %s",
		pool.Ref(), other.Ref(), other.Target().Version(), pool.Ref().Annotate(v1alpha1.ForceDeleteAnnotation, "true"))
}

// NoteSuccessor lets an admission policy keep that pool too. A GitOps tool tries to delete it for as long as the control plane waits, and
// so would succeed in any outage.
func NoteSuccessor(pool *observe.Pool, md *clusterv1.MachineDeployment) {
	if other := successor(pool); other != nil && !pool.Audited {
		metav1.SetMetaDataAnnotation(&md.ObjectMeta, v1alpha1.KeptForAnnotation, other.Object.GetName())
	} else {
		delete(md.Annotations, v1alpha1.KeptForAnnotation)
	}
}
