package upgrade

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// ControlPlaneArrived reports whether a control plane runs nothing older than a version, and is at rest. It goes by versions, which
// no earlier state can have had, and so is safe to ask straight after an edit.
func ControlPlaneArrived(c *observe.Cluster, version preflight.Version) (bool, error) {
	cp := c.ControlPlane
	span, err := cp.Span()
	if err != nil {
		return false, err
	}
	if cp.Progress != nil && !cp.Progress.Observed && cp.Initialized {
		return false, fmt.Errorf("%s reports neither its version nor an observed generation, so the end of its upgrade cannot be seen", cp.Ref)
	}
	return cp.Initialized && span.Oldest.Compare(version) >= 0 && !span.Upgrading() && (cp.Progress == nil || cp.Progress.Busy == ""), nil
}

// WorkersArrived reports whether a pool runs nothing older than a version, and has finished its rollout and the hooks that follow that.
// It is given KIND/NAME, or a name alone.
func WorkersArrived(c *observe.Cluster, name string, version preflight.Version) (bool, error) {
	workers := c.Upgrade().Workers
	i := slices.IndexFunc(workers, func(w preflight.Workers) bool {
		return w.Ref.Name == name || strings.EqualFold(w.Ref.Kind+"/"+w.Ref.Name, name)
	})
	switch {
	// A Machine of no pool is replaced by another.
	case i < 0 && strings.HasPrefix(name, "machine/"):
		return true, nil
	case i < 0:
		return false, fmt.Errorf("there is no pool %s in Cluster %s", name, c.Key.Name)
	}
	oldest, err := workers[i].Oldest()
	if err != nil || oldest.Compare(version) < 0 {
		return false, err
	}
	if pool := c.Pool(workers[i].Ref); pool != nil {
		return pool.RolledOut() && len(observe.AnnotationsWithPrefix(pool.Object, v1alpha1.PostUpgradeHookAnnotationPrefix)) == 0, nil
	}
	for _, mp := range c.MachinePools {
		// Its spec alone shows nothing.
		if observe.RefTo(mp) == workers[i].Ref && len(mp.Status.Versions) == 0 && ptr.Deref(mp.Spec.Replicas, 0) > 0 && len(workers[i].Versions) == 1 {
			return false, fmt.Errorf("%s reports no versions and has no Machines, so the end of its upgrade cannot be seen", workers[i].Ref)
		}
	}
	return true, nil
}
