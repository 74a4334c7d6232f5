package declared

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/report"
	"github.com/capi-preflight/cluster-api-preflight/preflight/upgrade"
)

// addControlPlaneRoll notes whether the control plane takes a turn, and whether it replaces Machines.
func (s *Step) addControlPlaneRoll(before, after Side) {
	why, machines, hasMachines := s.controlPlaneEdit(before, after)
	inPlace := why == "" && after.Contents.of(after.controlPlaneSources()[0]).updatesInPlace
	if s.To != "" {
		why = fmt.Sprintf("from %s to %s", s.From, s.To)
	}
	if why == "" {
		return
	}
	if positions := report.ControlPlanePositions(after.Cluster); len(positions) > 0 {
		s.Waits = report.Waits(positions)
		s.takesTurn("the control plane", positions, before.controlPlaneRevision(), after.controlPlaneRevision())
	}
	switch {
	case !hasMachines:
	case inPlace:
		s.note("the control plane takes %s in place, and replaces no Machine", s.To)
	case after.controlPlaneSpec().OnDelete():
		s.note("the control plane replaces a Machine only when someone deletes it (%s)", why)
	default:
		s.ControlPlaneRoll = &Roll{Ref: s.ControlPlane, Why: why, Machines: machines}
		s.noteOldImage(s.ControlPlane, s.From, s.To, before.controlPlaneSources(), after.controlPlaneSources(), before, after)
	}
}

// controlPlaneSpec is zero for a topology whose control plane is yet to be made.
func (s Side) controlPlaneSpec() observe.ControlPlaneSpec {
	if s.ControlPlaneObject == nil {
		return observe.ControlPlaneSpec{}
	}
	return observe.SpecOf(s.ControlPlaneObject)
}

func (s Side) controlPlaneRevision() v1alpha1.Revision {
	wanted := s.ControlPlaneWanted(s.controlPlaneSpec())
	wanted.Version = s.askedVersion()
	return wanted
}

// controlPlaneEdit names what has changed, other than the version, that the control plane replaces its Machines for.
func (s *Step) controlPlaneEdit(before, after Side) (why string, machines *int32, hasMachines bool) {
	if topology := after.Object.Spec.Topology; topology.IsDefined() {
		machines = cmp.Or(before.Object.Spec.Topology.ControlPlane.Replicas, topology.ControlPlane.Replicas)
		hasMachines = machines != nil || after.controlPlaneTemplates()[1].Name != ""
		why = s.classTemplateEdit(before.controlPlaneTemplates(), after.controlPlaneTemplates(), before, after)
		if why == "" && hasMachines && (topologyEdited(before, after) || !before.Live && !equality.Semantic.DeepEqual(before.Object.Spec.Topology.ControlPlane.Variables, topology.ControlPlane.Variables)) {
			why = topologyEdit
		}
		if why == "" && topology.ControlPlane.Rollout.After.After(before.Object.Spec.Topology.ControlPlane.Rollout.After.Time) {
			why = "it has a new rollout.after"
		}
		return why, machines, hasMachines
	}
	if before.ControlPlaneObject == nil || after.ControlPlaneObject == nil {
		return "", nil, false
	}
	was, is := observe.SpecOf(before.ControlPlaneObject), observe.SpecOf(after.ControlPlaneObject)
	switch {
	case was.Infrastructure != is.Infrastructure:
		why = "it has the new template " + is.Infrastructure
	case s.edited(s.ControlPlane, before, after):
		why = "its configuration has changed"
	case is.After.After(was.After):
		why = "it has a new rollout.after"
	}
	if c := before.Contents[before.ControlPlane.Ref]; c != nil {
		machines = c.replicas
		if c.infrastructure.Name == is.Infrastructure {
			s.noteEditInPlace(c.infrastructure, before, after)
		}
	}
	return why, machines, observe.HasKnownFields(s.ControlPlane.Kind) || is.Infrastructure != ""
}

func (s *Step) judgeControlPlane(from, to preflight.Version, facts preflight.Upgrade, before, after Side) {
	forced := after.Forces(to) || before.Live && before.Forces(to)
	// The webhooks go by the spec, which is ahead of a control plane that waits.
	asked, _ := preflight.ParseVersion(before.askedVersion())
	if !before.Live {
		asked = from
	}
	_, unchecked := after.Object.Annotations[clusterv1.ClusterTopologyUnsafeUpdateVersionAnnotation]
	lowersTopology := after.HasTopology() && to.Compare(asked) < 0 && !unchecked
	switch minors := to.Minor - asked.Minor; {
	case minors == 0 && lowersTopology:
		s.Refusals = append(s.Refusals, fmt.Sprintf("a topology's version cannot go down, from %s to %s", asked, to))
		return
	case to.Major != 1 || minors == 0:
		return
	case minors < 0 && before.Live && upgrade.JudgeLowering(before.Cluster, to).Refusal == "":
		return
	case minors < 0:
		s.guard(before, forced, to, fmt.Sprintf("a control plane cannot go down a minor, from %s to %s", asked, to))
		return
	case minors > 1:
		if problem := withoutUpgradePlan(after, to); problem != "" {
			s.Refusals = append(s.Refusals, fmt.Sprintf("a control plane cannot skip a minor, from %s to %s%s", asked, to, problem))
		}
	}
	if span, err := before.ControlPlane.Span(); err == nil && to.CompareMinor(span.Oldest) <= 0 {
		return
	}
	facts.Blockers = after.Upgrade().Blockers
	if before.Live {
		facts.Blockers = append(facts.Blockers, slices.DeleteFunc(before.Upgrade().Blockers, func(m preflight.Annotation) bool { return slices.Contains(facts.Blockers, m) })...)
	}
	for _, obstacle := range preflight.Messages(facts.ObstaclesTo(to)) {
		if forced {
			s.note("the upgrade to %s is forced, although %s", to, obstacle)
		} else {
			s.guard(before, false, to, fmt.Sprintf("the control plane may not go to %s: %s", to, obstacle))
		}
	}
}

// guard adds a refusal of the upgrade guard, unless that would only warn.
func (s *Step) guard(before Side, forced bool, to preflight.Version, refusal string) {
	switch {
	case forced:
		s.note("the change to %s is forced, although %s", to, refusal)
	case before.Live && before.Audited():
		s.note("audit mode, or %s", refusal)
	default:
		s.Refusals = append(s.Refusals, refusal)
	}
}

// withoutUpgradePlan returns the end of a sentence on why a cluster cannot take several minors in one edit, or "" if it can.
func withoutUpgradePlan(c Side, to preflight.Version) string {
	switch name := c.Object.Spec.Topology.ClassRef.Name; {
	case name == "":
		return "; take one at a time"
	case c.Class == nil:
		return fmt.Sprintf(", unless its ClusterClass has an upgrade plan; add ClusterClass %s to the input", name)
	case c.Class.Spec.Upgrade.External.GenerateUpgradePlanExtension != "" || slices.Contains(c.Class.Spec.KubernetesVersions, to.String()):
		return ""
	}
	return fmt.Sprintf(", as ClusterClass %s has neither an upgrade plan extension nor %s among its kubernetesVersions", c.Class.Name, to)
}
