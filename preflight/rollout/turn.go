package rollout

import (
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Turn returns why a control plane could not begin now if it were edited to some version, or nil. It is for an edit that cannot be
// made to wait. The fleet's facts are changed.
func Turn(fleet Fleet, cluster client.ObjectKey, version string, now time.Time) *preflight.Wait {
	for _, c := range fleet.Clusters {
		if m := c.controlPlane(); c.Key == cluster && m != nil {
			m.Template, m.To.Version, m.Changed = observe.Template("asked"), version, now
			m.Outdated, m.Health, m.Unstoppable, m.Paused, c.Upgrading = true, Health{}, &Unstoppable{Waits: true, Asked: true}, false, false
		}
	}
	for _, d := range Schedule(fleet, now).Members[cluster] {
		if d.Member.IsControlPlane() && d.Condition.Reason != v1alpha1.RollingReason {
			return &preflight.Wait{Reason: preflight.Reason(d.Condition.Reason), Message: d.Condition.Message}
		}
	}
	return nil
}

// NoteBegun counts a cluster against the limits whose control plane's edit has only just been admitted.
func (c *Cluster) NoteBegun() {
	if m := c.controlPlane(); m != nil {
		m.Record.Granted = true
	}
}

func (c *Cluster) controlPlane() *Member {
	if i := slices.IndexFunc(c.Members, (*Member).IsControlPlane); i >= 0 {
		return c.Members[i]
	}
	return nil
}

func (c *candidate) asked() bool { return c.Unstoppable != nil && c.Unstoppable.Asked }

// waitForEarlierVersion stands in for the settle time, which an edit that is refused cannot have. The earlier stages' edits may be
// later in the same apply, so those must be seen to run the version, patch and all.
func waitForEarlierVersion(c *candidate, in placement) *wait {
	to, err := preflight.ParseVersion(c.To.Version)
	if err != nil || preflight.SameVersion(c.To.Version, c.Ran.Version) {
		return nil
	}
	for stage := in.ofClusters.previous; stage != nil; stage = stage.previous {
		for _, earlier := range stage.clusters {
			runs, err := preflight.ParseVersion(earlier.Version)
			if earlier.Minor == preflight.UnknownMinor || err == nil && runs.Major == to.Major && runs.Compare(to) < 0 {
				return waitf(v1alpha1.EarlierStageBehindReason, "It waits until Cluster %s runs %s, as that is in the earlier stage %s of %s; upgrade that stage first", earlier.Key, to, stage.Name, in.policy)
			}
		}
	}
	return nil
}
