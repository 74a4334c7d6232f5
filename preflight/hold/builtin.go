package hold

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/blang/semver/v4"
	capiversion "sigs.k8s.io/cluster-api/util/version"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// BuiltInFailures returns those of Cluster API's built-in checks that fail for a MachineSet, if they are
// on. Cluster API reports them only once a Machine is missing, and no add-on can see whether they are on.
// They know neither our policies nor pauses, and read versions more strictly.
func BuiltInFailures(set *observe.Set) []v1alpha1.Check {
	f := set.Facts()
	f.ControlPlane.Desired = cmp.Or(f.ControlPlane.PausedWith, f.ControlPlane.Desired)
	return builtInFailures(f)
}

func builtInFailures(f preflight.Facts) (failed []v1alpha1.Check) {
	cp, err := semver.ParseTolerant(f.ControlPlane.Desired)
	if err != nil {
		return nil
	}
	note := func(check v1alpha1.Check, fails bool) {
		if fails && !slices.Contains(f.Skip.Checks, check) {
			failed = append(failed, check)
		}
	}
	inTopology := f.Topology.Version != ""
	upgrading := slices.ContainsFunc(f.ControlPlane.Running, func(text string) bool {
		running, err := semver.ParseTolerant(text)
		return err == nil && capiversion.Compare(cp, running, capiversion.WithBuildTags()) > 0
	})
	pending := inTopology && f.ControlPlane.Desired != f.Topology.Version && f.ControlPlane.Desired != f.Topology.Step
	note(v1alpha1.ControlPlaneIsStable, len(f.ControlPlane.Running) == 0 || upgrading || pending)

	if worker, err := semver.ParseTolerant(f.Version); err == nil {
		note(v1alpha1.KubernetesVersionSkew, worker.Minor > cp.Minor || worker.Minor+preflight.MaxSkew < cp.Minor)
		note(v1alpha1.KubeadmVersionSkew, f.Kubeadm && worker.Minor != cp.Minor)
		note(v1alpha1.ControlPlaneVersionSkew, inTopology && f.Version != f.ControlPlane.Desired)
	}
	return failed
}

// ReportedFailures returns the built-in checks that Cluster API's own condition blames.
func ReportedFailures(set *observe.Set) []v1alpha1.Check {
	blocks := strings.Join(set.CoreBlocks(), "\n")
	return slices.DeleteFunc(preflight.Checks(), func(c v1alpha1.Check) bool { return !strings.Contains(blocks, strconv.Quote(string(c))) })
}

// SkipValue returns the value of the skip annotation that names the checks.
func SkipValue(checks []v1alpha1.Check) string {
	names := make([]string, len(checks))
	for i, check := range checks {
		names[i] = string(check)
	}
	return strings.Join(names, ",")
}
