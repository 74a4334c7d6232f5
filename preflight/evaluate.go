package preflight

import (
	"errors"
	"slices"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

var checks = []struct {
	name v1alpha1.Check
	run  func(Facts) Result
}{
	{v1alpha1.ControlPlaneIsStable, controlPlaneIsStable},
	{v1alpha1.KubernetesVersionSkew, kubernetesVersionSkew},
	{v1alpha1.KubeadmVersionSkew, kubeadmVersionSkew},
	{v1alpha1.ControlPlaneVersionSkew, controlPlaneVersionSkew},
	{v1alpha1.ExternalHold, externalHold},
}

// Checks returns the name of every check that can be skipped, in the order in which they run.
func Checks() []v1alpha1.Check {
	names := make([]v1alpha1.Check, len(checks))
	for i, c := range checks {
		names[i] = c.name
	}
	return names
}

// Evaluate runs every check.
func Evaluate(f Facts) Verdict {
	v := Verdict{Notes: f.Skip.Mistakes}
	for _, check := range checks {
		var r Result
		switch action := f.Policy.Actions[check.name]; {
		case slices.Contains(f.Policy.Disabled, check.name):
			r = result(Skipped, "turned off by --machineset-preflight-checks")
		case slices.Contains(f.Skip.Checks, check.name):
			r = result(Skipped, "named in the skip-preflight-checks annotation of %s", f.Skip.On)
		case action.Value == v1alpha1.Skip:
			r = result(Skipped, "skipped by PreflightPolicy %s", action.By)
		default:
			if r = check.run(f); r.Failed() && action.Value == v1alpha1.Warn {
				r.WarnedBy = action.By
			} else if r.Failed() && action.By != "" {
				r.Message += " (enforced by PreflightPolicy " + action.By + ")"
			}
		}
		r.Check = check.name
		v.Results = append(v.Results, r)
	}
	v.Results = append(v.Results, rolloutHolds(f)...)
	return v
}

func controlPlaneIsStable(f Facts) Result {
	cp, topology := f.ControlPlane, f.Topology
	span, err := cp.Span()
	switch {
	case err != nil && !errors.Is(err, ErrNoVersion):
		return undecided(err)
	case !cp.Initialized:
		return result(Fail, "%s is provisioning; this clears when the Cluster reports it initialized", cp.Ref)
	case err != nil:
		return result(Pass, "%s is initialized, and states no version", cp.Ref)
	case span.Upgrading():
		return result(Fail, "%s is upgrading from %s to %s; this clears when it runs only %[3]s", cp.Ref, span.Oldest, span.Newest)
	case topology.Version != "" && cp.Desired != "" &&
		!SameVersion(cp.Desired, topology.Version) && !SameVersion(cp.Desired, topology.Step):
		return result(Fail, "%s is at %s with an upgrade to %s pending; this clears when the upgrade is done",
			cp.Ref, span.Newest, topology.Version)
	}
	return result(Pass, "%s is stable at %s", cp.Ref, span.Newest)
}

func externalHold(f Facts) Result {
	if len(f.Holds) == 0 {
		return result(Pass, "no hold annotation is set")
	}
	found, commands := describeMarks(f.Holds)
	r := result(Fail, "%s; this clears when the annotation is removed", List(found, ", and "))
	r.Lasting, r.Commands = true, commands
	return r
}

func describeMarks(marks []Mark) (found, commands []string) {
	for _, m := range marks {
		found, commands = append(found, m.String()), append(commands, m.Removal())
	}
	return found, commands
}

// inapplicable is a reason why a check has nothing to judge.
type inapplicable string

func (i inapplicable) Error() string { return string(i) }

// undecided is the result of a check that lacks its input: skipped if there is none to have, and
// unknown if there should be.
func undecided(err error) Result {
	if _, ok := errors.AsType[inapplicable](err); ok || errors.Is(err, ErrNoControlPlane) || errors.Is(err, ErrNoVersion) {
		return result(Skipped, "%v", err)
	}
	return result(Unknown, "%v; this clears when that is put right", err)
}
