package preflight

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// AllChecks stands for every check in a list of names.
const AllChecks = "All"

// Skip is a parsed skip-preflight-checks annotation.
type Skip struct {
	On     Ref
	Checks []v1alpha1.Check
	// Mistakes describes the names that skip nothing.
	Mistakes []string
}

// ParseSkip reads the skip annotation found on an object.
func ParseSkip(on Ref, value string) Skip {
	names, unknown := ParseChecks(value)
	skip := Skip{On: on, Checks: names}
	if len(unknown) > 0 {
		skip.Mistakes = []string{fmt.Sprintf("The skip-preflight-checks annotation of %s has a name that skips nothing: %s",
			on, List(unknown, ", "))}
	}
	return skip
}

// ParseChecks reads a comma list of check names, or All. Case counts, as it does for Cluster API.
// Each unknown name is described along with the nearest right one.
func ParseChecks(list string) (names []v1alpha1.Check, unknown []string) {
	known, seen := Checks(), map[string]bool{"": true}
	for item := range strings.SplitSeq(list, ",") {
		name := strings.TrimSpace(item)
		switch {
		case seen[name]:
		case name == AllChecks:
			names = append(names, known...)
		case slices.Contains(known, v1alpha1.Check(name)):
			names = append(names, v1alpha1.Check(name))
		case len(unknown) < maxListedItems:
			unknown = append(unknown, fmt.Sprintf("%s (did you mean %s?)", Quote(name), nearestCheck(name)))
		}
		seen[name] = true
	}
	return names, unknown
}

func nearestCheck(name string) v1alpha1.Check {
	name = strings.ToLower(Truncate(name, 64))
	// Dividing by length keeps a short candidate, "All", from being nearest to every short mistake.
	distance := func(c v1alpha1.Check) int {
		return 100 * levenshtein.ComputeDistance(name, strings.ToLower(string(c))) / max(len(name), len(c))
	}
	return slices.MinFunc(append(Checks(), AllChecks), func(a, b v1alpha1.Check) int { return distance(a) - distance(b) })
}

// DisabledChecks returns the checks that a value of --machineset-preflight-checks leaves out.
func DisabledChecks(list []string) ([]v1alpha1.Check, error) {
	enabled, unknown := ParseChecks(strings.Join(list, ","))
	if len(unknown) > 0 {
		return nil, fmt.Errorf("--machineset-preflight-checks names an unknown check: %s", strings.Join(unknown, ", "))
	}
	return slices.DeleteFunc(Checks(), func(c v1alpha1.Check) bool { return slices.Contains(enabled, c) }), nil
}
