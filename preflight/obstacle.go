package preflight

import (
	"errors"
	"fmt"
	"slices"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// Obstacle is one thing that stands in the way of a control plane's minor upgrade.
type Obstacle struct {
	// Reason is one of those of the Upgradeable condition.
	Reason string `json:"reason"`
	// On is the object that has the annotation, or the workers that are in the way.
	On         Ref    `json:"on"`
	Annotation string `json:"annotation,omitempty"`
	// Version is that of the oldest of the workers.
	Version string `json:"version,omitempty"`
	// LaggingKubelets names the Machines whose kubelets run an older minor than the Machines declare.
	LaggingKubelets []string `json:"laggingKubelets,omitempty"`
	// Message says what was found, and what would clear it.
	Message string `json:"message"`
}

// Messages returns the message of each obstacle.
func Messages(obstacles []Obstacle) (messages []string) {
	for _, o := range obstacles {
		messages = append(messages, o.Message)
	}
	return messages
}

// ObstaclesTo returns what stands in the way of taking the control plane to a minor, blockers first.
func (u Upgrade) ObstaclesTo(to Version) []Obstacle {
	return slices.Concat(u.blockers(), u.strandedWorkers(to), u.stagesBehind(to))
}

func (u Upgrade) stagesBehind(to Version) (found []Obstacle) {
	for _, stage := range u.EarlierStages {
		if behind := stage.Behind(to); behind != "" {
			found = append(found, Obstacle{Reason: v1alpha1.EarlierStageBehindReason, On: stage.Policy, Version: stage.Oldest, Message: behind})
		}
	}
	return found
}

func (u Upgrade) blockers() (found []Obstacle) {
	for _, annotation := range u.Blockers {
		found = append(found, Obstacle{Reason: v1alpha1.UpgradeBlockedReason, On: annotation.On, Annotation: annotation.Key, Message: annotation.String()})
	}
	return found
}

func (u Upgrade) strandedWorkers(to Version) (found []Obstacle) {
	if to.Major != 1 {
		return nil
	}
	stops := u.workerStops(to)
	for _, w := range u.Workers {
		o := Obstacle{Reason: v1alpha1.WorkersTooOldReason, On: w.Ref, LaggingKubelets: w.LaggingKubelets}
		oldest, err := w.Oldest()
		if _, none := errors.AsType[inapplicable](err); none {
			continue
		}
		if err != nil {
			o.Message = fmt.Sprintf("%s cannot be judged: %v", w.Ref, err)
			found = append(found, o)
		} else if problem := w.strandedOnTheWay(oldest, stops); problem != "" {
			o.Version, o.Message = oldest.String(), problem+"; "+u.remedy(w)
			found = append(found, o)
		}
	}
	return found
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
func (w Workers) strandedOnTheWay(at Version, stops []int) string {
	if !w.Follows {
		stops = stops[len(stops)-1:]
	}
	for _, minor := range stops {
		cp := minorVersion(1, minor)
		limit, by := skewLimit(at, w.Policy)
		if minor-at.Minor > limit {
			return fmt.Sprintf("%s at %s would be %s behind %s, and %s allows %d", w.Ref, at, Count(minor-at.Minor, "minor"), cp, by, limit)
		}
		if minor > at.Minor {
			at = cp
		}
	}
	return ""
}

// remedy says how to bring workers up. It must never wait on the upgrade that they keep back.
func (u Upgrade) remedy(w Workers) string {
	span, err := u.ControlPlane.Span()
	switch {
	case len(w.LaggingKubelets) > 0:
		return fmt.Sprintf("the kubelet of Machine %s is older than the Machine's version, so raising that again will not help: "+
			"make the image or the bootstrap install that version, and then replace the Machine", List(w.LaggingKubelets, ", "))
	case w.RollingTo != "":
		return "it has a rollout to " + w.RollingTo + ", so wait for that"
	case w.Follows:
		return "Cluster API would not roll it sooner, so upgrade in smaller steps"
	case err == nil && w.Facts != nil && Ahead(w.Facts.Pool.Version, span.Goal()):
		return fmt.Sprintf("it cannot roll to %s before the control plane is there, so roll it to %s first", w.Facts.Pool.Version, span.Goal())
	}
	return "roll it first"
}

// Ahead reports whether a version is known to have a later minor than a control plane's.
func Ahead(version string, controlPlane Version) bool {
	v, err := ParseVersion(version)
	return err == nil && v.CompareMinor(controlPlane) > 0
}

// behindTopology lists the pools that have yet to reach the topology's version. Cluster API refuses
// a new one until there are none.
func (u Upgrade) behindTopology() (found []Obstacle) {
	target, err := ParseVersion(u.Topology.Version)
	if err != nil {
		return nil
	}
	for _, w := range u.Workers {
		if planned, err := ParseVersion(w.Planned); err == nil && planned.Compare(target) != 0 {
			found = append(found, Obstacle{
				Reason: v1alpha1.PoolsBehindTopologyReason, On: w.Ref, Version: planned.String(),
				Message: fmt.Sprintf("%s is at %s, and Cluster API refuses a new topology.version until it has reached %s", w.Ref, planned, target),
			})
		}
	}
	return found
}

// InProgress returns what has yet to finish of the last upgrade. None of it makes the guard refuse the next.
func (u Upgrade) InProgress() (found []Obstacle) {
	if from, to, moving := u.controlPlaneMove(); moving {
		state := "is still on its way to"
		if u.ControlPlane.Waits {
			state = "waits for its turn to take"
		}
		found = append(found, Obstacle{
			Reason: v1alpha1.UpgradeInProgressReason, On: u.ControlPlane.Ref, Version: from.String(), Message: fmt.Sprintf("%s %s %s", u.ControlPlane.Ref, state, to),
		})
	}
	for _, w := range u.Workers {
		if w.RollingTo != "" {
			found = append(found, Obstacle{Reason: v1alpha1.UpgradeInProgressReason, On: w.Ref, Message: fmt.Sprintf("%s has yet to finish its rollout to %s", w.Ref, w.RollingTo)})
		}
	}
	return found
}

// controlPlaneMove returns the oldest version that the control plane runs and the one at which it will settle, and whether it is
// on its way there.
func (u Upgrade) controlPlaneMove() (from, to Version, moving bool) {
	span, errSpan := u.ControlPlane.Span()
	to, errGoal := u.From()
	if errSpan != nil || errGoal != nil || !u.ControlPlane.Initialized {
		return from, to, false
	}
	busy := u.ControlPlane.Progress != nil && u.ControlPlane.Progress.Busy != ""
	return span.Oldest, to, span.Upgrading() || busy || to.Compare(span.Goal()) > 0
}
