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
	Blockers     []Mark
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
	// Machines and Facts are for planning. Facts is nil for workers whose growth is never held.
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

// Obstacles is what stands in the way of an upgrade.
type Obstacles struct {
	Blockers []string `json:"blockers,omitempty"`
	Workers  []string `json:"workers,omitempty"`
}

// All lists every obstacle.
func (o Obstacles) All() []string { return slices.Concat(o.Blockers, o.Workers) }

// From returns the version from which the control plane's next upgrade counts: the newest that it
// runs or has been told to.
func (u Upgrade) From() (Version, error) {
	span, err := u.ControlPlane.Span()
	if target, errTarget := ParseVersion(u.Topology.Version); errTarget == nil && (err != nil || target.Compare(span.Newest) > 0) {
		return target, nil
	}
	return span.Newest, err
}

// Obstacles returns what stands in the way of taking the control plane to a minor.
func (u Upgrade) Obstacles(to Version) Obstacles {
	var o Obstacles
	for _, mark := range u.Blockers {
		o.Blockers = append(o.Blockers, mark.String())
	}
	if to.Major != 1 {
		return o
	}
	stops := u.workerStops(to)
	for _, w := range u.Workers {
		if found := w.strandedOnTheWay(stops); found != "" {
			o.Workers = append(o.Workers, found)
		}
	}
	return o
}

// workerStops returns the minors at which Cluster API's default plan rolls a topology's workers:
// every third one from the oldest pool, and the last.
func (u Upgrade) workerStops(to Version) []int {
	oldest := to.Minor
	for _, w := range u.Workers {
		if v, err := ParseVersion(w.Planned); err == nil {
			oldest = min(oldest, v.Minor)
		}
	}
	var stops []int
	for minor := oldest + MaxSkew; minor < to.Minor && len(stops) < 100; minor += MaxSkew {
		stops = append(stops, minor)
	}
	return append(stops, to.Minor)
}

// strandedOnTheWay describes the first point at which the workers would be too far behind, or
// returns "". Even workers that follow are behind for as long as it takes to roll them.
func (w Workers) strandedOnTheWay(stops []int) string {
	at, err := w.Oldest()
	if _, none := errors.AsType[inapplicable](err); none {
		return ""
	} else if err != nil {
		return fmt.Sprintf("%s cannot be judged: %v", w.Ref, err)
	}
	if !w.Follows {
		stops = stops[len(stops)-1:]
	}
	for _, minor := range stops {
		cp := minorVersion(1, minor)
		if limit, by := skewLimit(at, w.Policy); minor-at.Minor > limit {
			remedy := "roll it first"
			if w.Follows {
				remedy = "Cluster API would not roll it sooner, so upgrade in smaller steps"
			}
			return fmt.Sprintf("%s at %s would be %s behind %s, and %s allows %d; %s",
				w.Ref, at, Count(minor-at.Minor, "minor"), cp, by, limit, remedy)
		}
		if minor > at.Minor {
			at = cp
		}
	}
	return ""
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

// BehindTopology lists the pools that have yet to reach the topology's version. Cluster API refuses
// a new one until there are none.
func (u Upgrade) BehindTopology() []string {
	var behind []string
	target, err := ParseVersion(u.Topology.Version)
	for _, w := range u.Workers {
		if planned, errPlanned := ParseVersion(w.Planned); err == nil && errPlanned == nil && planned.Compare(target) != 0 {
			behind = append(behind, fmt.Sprintf("%s is at %s, and Cluster API refuses a new topology.version until it has reached %s", w.Ref, planned, target))
		}
	}
	return behind
}
