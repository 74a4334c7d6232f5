package preflight

import (
	"errors"
	"fmt"
	"slices"
)

// Upgrade is everything that decides how far a control plane may move.
type Upgrade struct {
	Cluster      Ref
	ControlPlane ControlPlane
	Topology     Topology
	Workers      []Workers
	Blockers     []Annotation
	// EarlierStages are those whose minor the control plane may not pass.
	EarlierStages []EarlierStage
}

// EarlierStage is a cluster stage of a RolloutPolicy that guards control planes.
type EarlierStage struct {
	Policy Ref
	Name   string
	// Oldest is the oldest minor that one of its control planes runs, or UnknownMinor.
	Oldest string
}

// UnknownMinor stands for the minor of a control plane that cannot be read.
const UnknownMinor = "unknown"

// Behind says what keeps a later stage from taking a version, or is empty.
func (s EarlierStage) Behind(to Version) string {
	switch oldest, err := ParseVersion(s.Oldest); {
	case err != nil:
		return fmt.Sprintf("the earlier stage %s of %s has a control plane whose version cannot be read; put that right first", s.Name, s.Policy)
	case oldest.Major == to.Major && oldest.Minor < to.Minor:
		return fmt.Sprintf("the earlier stage %s of %s has a control plane at %s; upgrade that stage first", s.Name, s.Policy, s.Oldest)
	}
	return ""
}

// Workers is a pool, a MachinePool, or a Machine that is in neither.
type Workers struct {
	Ref Ref
	// Versions are those of its kubelets, and of any that it may yet create.
	Versions []string
	Policy   Policy
	// Planned is the version from which a topology plans its upgrade. It is empty outside one.
	Planned string
	// Follows says that the topology will replace the workers with nobody's help.
	Follows bool
	// RollingTo is the version of a rollout that is under way, or that needs nobody's help to begin. Outdated is the Machines
	// that it has yet to replace.
	RollingTo string
	Outdated  int
	// LaggingKubelets names the Machines whose kubelets run an older minor than the Machines declare.
	LaggingKubelets []string
	// Machines and Facts are for planning. Facts is nil for a Machine.
	Machines int
	Facts    *Facts
}

// Oldest returns the oldest version among the workers. It is an inapplicable error if they state none.
func (w Workers) Oldest() (Version, error) {
	var versions []Version
	for _, text := range w.Versions {
		if text == "" {
			continue
		}
		v, err := ParseVersion(text)
		if err != nil {
			return Version{}, err
		}
		versions = append(versions, v)
	}
	if len(versions) == 0 {
		return Version{}, inapplicable("the workers state no version")
	}
	return slices.MinFunc(versions, Version.Compare), nil
}

// From returns the version from which the control plane's next upgrade counts: the one at which
// it will settle.
func (u Upgrade) From() (Version, error) {
	span, err := u.ControlPlane.Span()
	if target, errTarget := ParseVersion(u.Topology.Version); errTarget == nil && (err != nil || target.Compare(span.Goal()) > 0) {
		return target, nil
	}
	return span.Goal(), err
}

// MinorsLeft returns how many more minors the control plane can take before it strands the workers.
func (u Upgrade) MinorsLeft(w Workers) (int, error) {
	from, errFrom := u.From()
	oldest, errOldest := w.Oldest()
	if err := errors.Join(errFrom, errOldest); err != nil {
		return 0, err
	}
	if from.Major != oldest.Major {
		return 0, inapplicable("the control plane's version is not a Kubernetes version")
	}
	limit, _ := skewLimit(oldest, w.Policy)
	return max(0, oldest.Minor+limit-from.Minor), nil
}
