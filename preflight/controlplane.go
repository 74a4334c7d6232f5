package preflight

import (
	"errors"
	"fmt"
	"slices"
)

// ControlPlane is what a control plane object says of itself. It is zero for a Cluster without one.
type ControlPlane struct {
	Ref Ref
	// Problem says why the control plane could not be read.
	Problem string
	// Initialized comes from the Cluster, where it never flaps.
	Initialized bool
	Desired     string
	Running     []string
}

// Span is the range of versions that a control plane runs, or is about to.
type Span struct {
	// Oldest is the oldest running version.
	Oldest Version
	// Newest is the newest running or desired version.
	Newest Version
}

// Upgrading reports whether the control plane has yet to settle on one version.
func (s Span) Upgrading() bool { return s.Oldest.Compare(s.Newest) != 0 }

// Kubernetes reports whether the numbers are Kubernetes' own. ROSA gives OpenShift's.
func (s Span) Kubernetes() bool { return s.Newest.Major == 1 }

var (
	// ErrNoControlPlane means that the Cluster names no control plane.
	ErrNoControlPlane = errors.New("the Cluster has no controlPlaneRef")
	// ErrNoVersion means that the control plane states no version.
	ErrNoVersion = errors.New("the control plane states no version")
)

// Span returns the versions that the control plane stands at.
func (c ControlPlane) Span() (Span, error) {
	switch {
	case c.Problem != "":
		return Span{}, errors.New(c.Problem)
	case c.Ref.Name == "":
		return Span{}, ErrNoControlPlane
	}

	var desired, running []Version
	if c.Desired != "" {
		v, err := ParseVersion(c.Desired)
		if err != nil {
			return Span{}, fmt.Errorf("spec.version of %s is wrong: %w", c.Ref, err)
		}
		desired = append(desired, v)
	}
	// Many providers report a version before any API server answers.
	if c.Initialized || c.Desired == "" {
		for _, text := range c.Running {
			v, err := ParseVersion(text)
			if err != nil {
				return Span{}, fmt.Errorf("the status of %s is wrong: %w", c.Ref, err)
			}
			running = append(running, v)
		}
	}
	if len(running) == 0 {
		running = desired
	}
	all := slices.Concat(running, desired)
	if len(all) == 0 {
		return Span{}, ErrNoVersion
	}
	return Span{Oldest: slices.MinFunc(running, Version.Compare), Newest: slices.MaxFunc(all, Version.Compare)}, nil
}

// Summary describes the control plane in a few words.
func (c ControlPlane) Summary() string {
	switch span, err := c.Span(); {
	case errors.Is(err, ErrNoControlPlane):
		return "none"
	case err != nil && !errors.Is(err, ErrNoVersion):
		return "unknown"
	case !c.Initialized:
		return "provisioning"
	case err != nil:
		return "no version"
	case span.Upgrading():
		return fmt.Sprintf("upgrading from %s to %s", span.Oldest, span.Newest)
	default:
		return span.Newest.String()
	}
}
