// Package upgrade has the rules that keep a control plane from moving so far that it strands its workers,
// and those for the pools that are paused meanwhile.
package upgrade

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// ChangesMinor reports whether an edit may change the minor, and to which version. A new version that does
// not parse is for the provider to refuse.
func ChangesMinor(from, to string) (preflight.Version, bool) {
	old, errOld := preflight.ParseVersion(from)
	next, errNext := preflight.ParseVersion(to)
	return next, errNext == nil && (errOld != nil || next.CompareMinor(old) != 0)
}

// JudgeLowering answers an edit that lowers the minor. An upgrade may be taken back only until a Machine has joined at the new minor, since
// its API server and etcd may then have stored what the older ones cannot read.
func JudgeLowering(c *observe.Cluster, to preflight.Version) preflight.Decision {
	var runs string
	if span, err := c.ControlPlane.Span(); err == nil && c.ControlPlane.Initialized && above(span.Oldest, to) {
		runs = "runs " + span.Oldest.String()
	} else if machine, version := joinedAbove(c, to); machine != "" {
		runs = fmt.Sprintf("already runs %s on Machine %s", version, machine)
	}
	switch {
	case runs == "":
		return preflight.Decision{}
	case c.Forces(to):
		return preflight.Warn("the control plane is forced down to %s, although it %s", to, runs)
	}
	return preflight.Refuse("the control plane of Cluster %s %s, and Kubernetes cannot go down a minor to %s.\nTo force it: %s", c.Key.Name, runs, to,
		observe.RefTo(c.Object).Annotate(v1alpha1.ForceUpgradeAnnotation, to.String()))
}

func above(v, to preflight.Version) bool { return v.Major == to.Major && v.CompareMinor(to) > 0 }

// joinedAbove names a Machine of the control plane that has a Node, and a later minor. In an update in place, its spec and its kubelet differ.
func joinedAbove(c *observe.Cluster, to preflight.Version) (string, preflight.Version) {
	machines := slices.Clone(c.ControlPlaneMachines)
	for _, pool := range c.Pools {
		for _, set := range pool.Sets {
			if pool.OfControlPlane() {
				machines = append(machines, set.Machines...)
			}
		}
	}
	for _, m := range machines {
		for _, text := range []string{observe.KubeletVersion(m), m.Spec.Version} {
			if version, err := preflight.ParseVersion(text); err == nil && m.Status.NodeRef.IsDefined() && above(version, to) {
				return m.Name, version
			}
		}
	}
	return "", preflight.Version{}
}

// JudgeControlPlane answers an edit that raises the minor in a control plane's spec.
func JudgeControlPlane(c *observe.Cluster, to preflight.Version) preflight.Decision {
	// A topology's upgrade was judged as a whole. Refusing one of its steps would stop it half way.
	if target, err := preflight.ParseVersion(c.Object.Spec.Topology.Version); err == nil && to.CompareMinor(target) <= 0 {
		return preflight.Decision{}
	}
	return JudgeUpgrade(c, to)
}

// JudgeUpgrade answers an edit that would take a cluster's control plane to a later minor.
func JudgeUpgrade(c *observe.Cluster, to preflight.Version) preflight.Decision {
	// Writing down what a cloud's own upgrade has already done moves nothing.
	if span, err := c.ControlPlane.Span(); err == nil && to.CompareMinor(span.Oldest) <= 0 {
		return preflight.Decision{}
	}
	upgrade := c.Upgrade()
	obstacles, unfinished := preflight.Messages(upgrade.ObstaclesTo(to)), preflight.Messages(upgrade.InProgress())
	switch {
	// A topology's own edit is part of what is in progress by now.
	case len(obstacles) == 0 && len(unfinished) > 0 && !c.HasTopology():
		return preflight.Warn("the upgrade to %s begins before the last one has ended: %s", to, preflight.List(unfinished, ", and "))
	case len(obstacles) == 0:
		return preflight.Decision{}
	case c.Forces(to):
		return preflight.Warn("the upgrade to %s is forced, although %s", to, preflight.List(obstacles, ", and "))
	}
	return preflight.Refuse("the control plane of Cluster %s may not go to %s:\n%s\nTo force it: %s", c.Key.Name, to, preflight.Bullets(obstacles),
		observe.RefTo(c.Object).Annotate(v1alpha1.ForceUpgradeAnnotation, to.String()))
}

// ClusterConditions returns Upgradeable, and then any other condition that is due on the Cluster.
func ClusterConditions(c *observe.Cluster, upgrade preflight.Upgrade) []metav1.Condition {
	due := []metav1.Condition{upgrade.Upgradeable()}
	if from, err := upgrade.From(); err == nil && c.Forces(from) {
		note := fmt.Sprintf("The upgrade to %s was forced by the annotation %s, which can now be removed", from, v1alpha1.ForceUpgradeAnnotation)
		due[0].Message += "\n" + note
		due = append(due, metav1.Condition{Type: v1alpha1.UpgradeForcedCondition, Status: metav1.ConditionTrue, Reason: v1alpha1.ForcedReason, Message: note})
	}
	return due
}

// Events returns what is new in the conditions of a Cluster or a pool, given those from before.
func Events(before, now []metav1.Condition) (events []preflight.Event) {
	for _, c := range now {
		earlier := meta.FindStatusCondition(before, c.Type)
		switch {
		case c.Type == v1alpha1.UpgradeForcedCondition && preflight.Changed(before, c):
			events = append(events, preflight.Event{Reason: v1alpha1.UpgradeForcedEvent, Warning: true, Message: c.Message})
		case c.Reason == v1alpha1.PausedTooLongReason && (earlier == nil || earlier.Reason != c.Reason):
			events = append(events, preflight.Event{Reason: v1alpha1.PausedTooLongReason, Warning: true, Message: c.Message})
		}
	}
	return events
}

// InPlaceConditions says so if a pool's kubelets change minor with no drain, and nothing can hold that.
func InPlaceConditions(pool *observe.Pool, gates feature.Gates) []metav1.Condition {
	from := pool.UndrainedFrom()
	if from == "" || gates.Holds {
		return nil
	}
	return []metav1.Condition{{
		Type: v1alpha1.InPlaceUpdateGuardedCondition, Status: metav1.ConditionFalse, Reason: v1alpha1.NotEnforceableReason,
		Message: fmt.Sprintf("Kubelets are updated in place from %s to %s with no drain. Holding that needs the MachineSetPreflightChecks gate",
			from, pool.Template().Version),
	}}
}

// FailsClosed reports whether a cluster's upgrades must wait while no manager answers.
func FailsClosed(c *observe.Cluster) bool {
	return !c.Audited() && (c.Gates().UpgradeGuard || len(c.RolloutPolicies) > 0)
}
