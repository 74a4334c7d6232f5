package cli

import (
	"cmp"
	"fmt"
	"strings"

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
	// Problems are the input that could not be judged, and Notes what was passed over.
	Problems []string `json:"problems,omitempty"`
	Notes    []string `json:"notes,omitempty"`
	// Checked, Failed and NotJudged count pools, and Refused counts clusters.
	Checked   int `json:"checked"`
	Failed    int `json:"failed"`
	NotJudged int `json:"notJudged,omitempty"`
	Refused   int `json:"refused,omitempty"`

	input *manifest.Input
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

func newCheckReport(input *manifest.Input) *checkReport {
	r := &checkReport{Basis: "declared versions only, as manifests have no status", Pools: []checkedPool{}, Problems: input.Problems, Notes: input.Notes, input: input}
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

func (r *checkReport) conclude(strict bool) {
	switch {
	case len(r.Problems) > 0:
	case r.Checked+len(r.Changes) == 0:
		r.Problems = append(r.Problems, "nothing to check: the input has no MachineDeployment, MachineSet, MachinePool or topology whose version can be compared with a control plane's")
	case strict && r.NotJudged > 0:
		r.Problems = append(r.Problems, preflight.Count(r.NotJudged, "pool")+" could not be judged, which --strict does not allow")
	case strict && len(r.input.Encrypted) > 0:
		r.Problems = append(r.Problems, r.input.Encrypted[0]+": it is encrypted, which --strict does not allow")
	}
}

func (r *checkReport) summary() string {
	text := fmt.Sprintf("%s checked, %d failed", preflight.Count(r.Checked, "pool"), r.Failed)
	if r.NotJudged > 0 {
		text += fmt.Sprintf(", %d not judged", r.NotJudged)
	}
	if r.Refused > 0 {
		text += ", and the change to " + preflight.Count(r.Refused, "cluster") + " would be refused"
	}
	return fmt.Sprintf("%s (%s).", text, r.Basis)
}

// total says how much the change replaces, or is empty if nothing rolls.
func (r *checkReport) total() string {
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

func (s checkedStep) title() string {
	title := fmt.Sprintf("Cluster %s/%s", s.Cluster.Namespace, s.Cluster.Name)
	if s.To != "" {
		title += fmt.Sprintf(", control plane %s to %s", s.From, s.To)
	}
	return title
}

func describeRoll(roll declared.Roll) string {
	text := fmt.Sprintf("%s: %s", roll.Ref, roll.Why)
	if roll.Machines != nil {
		text += "; " + preflight.Count(int(*roll.Machines), "Machine")
	}
	if len(roll.Hooks) > 0 {
		text += "; hooks: " + strings.Join(roll.Hooks, ", ")
	}
	if len(roll.Policies) > 0 {
		text += "; waits for its turn under RolloutPolicy " + strings.Join(roll.Policies, ", ")
	}
	return text
}

func (r *checkReport) print(p *page) {
	for _, pool := range r.Pools {
		p.line("%s: %s %s/%s (%s): %s", pool.Result, pool.Kind, pool.Namespace, pool.Name, cmp.Or(pool.Version, "no version declared"), pool.File)
		for _, result := range pool.findings() {
			p.result(result)
		}
		for _, note := range pool.Notes {
			p.line("  Note    %s", note)
		}
	}
	for _, step := range r.Changes {
		p.line("Change: %s: %s", step.title(), step.File)
		for _, refusal := range step.Refusals {
			p.line("  Fail    %s", refusal)
		}
		for _, wait := range step.Waits {
			p.line("  Wait    %s", wait)
		}
		for _, roll := range step.Rolls {
			p.line("  Rolls   %s", describeRoll(roll))
		}
		for _, note := range step.Notes {
			p.line("  Note    %s", note)
		}
	}
	for _, note := range r.Notes {
		p.line("Note: %s", note)
	}
	if total := r.total(); total != "" {
		p.line("%s", total)
	}
	p.line("%s", r.summary())
}
