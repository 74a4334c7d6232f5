package cli

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/declared"
	"github.com/capi-preflight/cluster-api-preflight/preflight/manifest"
)

type checkReport struct {
	// Basis says what was compared.
	Basis string        `json:"basis"`
	Pools []checkedPool `json:"pools"`
	// Changes has the clusters that the change does something to.
	Changes []checkedStep `json:"changes,omitempty"`
	// Order has the stages in which the change rolls, for each RolloutPolicy.
	Order []policyOrder `json:"order,omitempty"`
	// RemovedFlags are those that a kubeadm configuration passes to a version which no longer has them.
	RemovedFlags []checkedFlag `json:"removedFlags,omitempty"`
	// Problems are the input that could not be judged, and Notes what was passed over.
	Problems []string `json:"problems,omitempty"`
	Notes    []string `json:"notes,omitempty"`
	// Checked, Failed and NotJudged count pools, and Refused counts clusters.
	Checked   int `json:"checked"`
	Failed    int `json:"failed"`
	NotJudged int `json:"notJudged,omitempty"`
	Refused   int `json:"refused,omitempty"`

	input *manifest.Input
	// said keeps what a ClusterClass has to one finding, however many clusters share it.
	said sets.Set[string]
}

// position is where an object is declared.
type position struct {
	File string `json:"file"`
	Line int    `json:"line,omitempty"`
}

type checkedPool struct {
	declared.Pool
	position
}

type checkedStep struct {
	declared.Step
	position
}

type checkedFlag struct {
	declared.RemovedFlag
	position
}

func newCheckReport(input *manifest.Input) *checkReport {
	r := &checkReport{Basis: "declared versions only, as manifests have no status", Pools: []checkedPool{}, Problems: input.Problems, Notes: input.Notes, input: input, said: sets.New[string]()}
	for _, file := range input.Encrypted {
		r.Notes = append(r.Notes, fmt.Sprintf("%s: not read, as it is encrypted with SOPS; if it has clusters or pools, pipe in the output of: sops decrypt %[1]s", file))
	}
	return r
}

func (r *checkReport) positionOf(ref preflight.Ref) position {
	return position{r.input.File(ref), r.input.Line(ref)}
}

func (r *checkReport) addPools(pools []declared.Pool) {
	for _, pool := range pools {
		p := checkedPool{pool, r.positionOf(pool.Ref)}
		switch p.Result {
		case preflight.Unknown:
			r.Problems = append(r.Problems, fmt.Sprintf("%s: %s/%s cannot be judged from the input: %s", p.File, p.Kind, p.Name, p.Cause()))
			r.NotJudged++
		case preflight.Skipped:
			r.NotJudged++
		case preflight.Fail:
			r.Checked++
			r.Failed++
		default:
			r.Checked++
		}
		r.Pools = append(r.Pools, p)
	}
}

func (r *checkReport) addStep(step declared.Step) {
	if !step.Empty() {
		r.Changes = append(r.Changes, checkedStep{step, cmp.Or(r.positionOf(step.ControlPlane), r.positionOf(step.Cluster))})
		r.Refused += min(1, len(step.Refusals))
	}
}

func (r *checkReport) addFlags(flags []declared.RemovedFlag, notes []string) {
	isNew := func(text string) bool { defer r.said.Insert(text); return !r.said.Has(text) }
	for _, flag := range flags {
		if isNew(fmt.Sprint(flag.Namespace, flag.Ref, flag.Message)) {
			r.RemovedFlags = append(r.RemovedFlags, checkedFlag{flag, r.positionOf(flag.Ref)})
		}
	}
	for _, note := range notes {
		if isNew(note) {
			r.Notes = append(r.Notes, note)
		}
	}
}

func (r *checkReport) failingFlags() (count int) {
	for _, flag := range r.RemovedFlags {
		if flag.Fails {
			count++
		}
	}
	return count
}

func (r *checkReport) fails() bool { return r.Failed+r.Refused+r.failingFlags() > 0 }

func (r *checkReport) conclude(strict bool) {
	r.Order = orderOf(r.Changes)
	switch {
	case len(r.Problems) > 0:
	case r.Checked+len(r.Changes)+r.failingFlags() == 0:
		r.Problems = append(r.Problems, "nothing to check: the input has no MachineDeployment, MachineSet, MachinePool or topology whose version can be compared with a control plane's")
	case strict && r.NotJudged > 0:
		r.Problems = append(r.Problems, preflight.Count(r.NotJudged, "pool")+" could not be judged, which --strict does not allow")
	case strict && len(r.input.Encrypted) > 0:
		r.Problems = append(r.Problems, r.input.Encrypted[0]+": it is encrypted, which --strict does not allow")
	case strict && len(r.input.Incomplete) > 0:
		r.Problems = append(r.Problems, r.input.Incomplete[0]+": a part of it was left out, which --strict does not allow; render it first, and check the output")
	}
}

func (r *checkReport) summary() string {
	text := fmt.Sprintf("%s checked, %d failed", preflight.Count(r.Checked, "pool"), r.Failed)
	if r.NotJudged > 0 {
		text += fmt.Sprintf(", %d not judged", r.NotJudged)
	}
	if flags := r.failingFlags(); flags > 0 {
		text += ", " + preflight.Count(flags, "removed flag") + " in use"
	}
	if r.Refused > 0 {
		text += ", and the change to " + preflight.Count(r.Refused, "cluster") + " would be refused"
	}
	return fmt.Sprintf("%s (%s).", text, r.Basis)
}

// total says how much the change replaces and removes, or is empty.
func (r *checkReport) total() string {
	var controlPlanes, removals int
	for _, step := range r.Changes {
		if removals += len(step.Removals); step.ControlPlaneRoll != nil {
			controlPlanes++
		}
	}
	text := r.totalOfPools()
	if controlPlanes > 0 {
		text += " It replaces the Machines of " + preflight.Count(controlPlanes, "control plane") + "."
	}
	if removals > 0 {
		text += fmt.Sprintf(" It removes %d of the Clusters and pools.", removals)
	}
	if text, isFirst := strings.CutPrefix(text, " It"); isFirst {
		return "The change" + text
	}
	return text
}

func (r *checkReport) totalOfPools() string {
	var pools, machines, unknown int
	for _, step := range r.Changes {
		for _, roll := range step.Rolls {
			pools, machines = pools+1, machines+int(ptr.Deref(roll.Machines, 0))
			if roll.Machines == nil {
				unknown++
			}
		}
	}
	text := fmt.Sprintf("The change rolls %s, and replaces %s", preflight.Count(pools, "pool"), preflight.Count(machines, "Machine"))
	switch {
	case pools == 0:
		return ""
	case unknown > 0:
		return text + " and those of " + preflight.Count(unknown, "pool") + " of unknown size."
	}
	return text + "."
}

// findings returns the results that a person should read: failures, or why a pool was not judged.
func (p checkedPool) findings() (results []preflight.Result) {
	for _, r := range p.Results {
		r.Commands = nil
		if r.Failed() || p.Result == preflight.Skipped && r.Status == preflight.Skipped && len(p.Notes) == 0 {
			results = append(results, r)
		}
	}
	return results
}
