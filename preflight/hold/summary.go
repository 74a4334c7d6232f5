package hold

import (
	"slices"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
)

// Holder is who keeps a pool from growing. It is empty for a pool that can grow.
type Holder string

// The holders.
const (
	ByAddon Holder = "add-on"
	ByCore  Holder = "Cluster API"
	// ByAudit means that a check fails, and audit mode lets the pool grow all the same.
	ByAudit Holder = "audit"
	// ByNobody means that a check fails, and the add-on is absent, off or not yet caught up.
	ByNobody Holder = "nobody"
)

// HolderOf returns who keeps a pool from growing.
func HolderOf(pool *observe.Pool) Holder {
	switch target := Source(pool); {
	case owned.Held(target.Object):
		return ByAddon
	case len(target.CoreBlocks()) > 0:
		return ByCore
	case target.Verdict().Blocks(preflight.Create) && pool.Audited:
		return ByAudit
	case target.Verdict().Blocks(preflight.Create):
		return ByNobody
	}
	return ""
}

// Skew returns how many minors a pool's oldest worker is behind the control plane, or nil if that is unknown.
func Skew(pool *observe.Pool) *int {
	span, errSpan := pool.Cluster.ControlPlane.Span()
	oldest, errOldest := pool.Workers().Oldest()
	if errSpan != nil || errOldest != nil || !span.Kubernetes() {
		return nil
	}
	return new(span.Newest.Minor - oldest.Minor)
}

// DeadNodes names the pool's Machines whose Node has joined, and is not ready.
func DeadNodes(pool *observe.Pool) (names []string) {
	for _, set := range pool.Sets {
		for _, m := range set.Machines {
			if m.Status.NodeRef.IsDefined() && !observe.NodeReady(m) && !observe.Deleting(m) {
				names = append(names, m.Name)
			}
		}
	}
	return names
}

// Skips returns the checks that a skip annotation lifts from a MachineSet.
func Skips(set *observe.Set) []v1alpha1.Check {
	f := set.Facts()
	return slices.DeleteFunc(slices.Clone(f.Skip.Checks), func(c v1alpha1.Check) bool { return slices.Contains(f.Policy.Locked, c) })
}
