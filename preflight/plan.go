package preflight

import (
	"errors"
	"fmt"
	"slices"
)

// Step is one step of a plan: the control plane's, or a pool's.
type Step struct {
	// Pool is nil for a step of the control plane.
	Pool *Ref   `json:"pool,omitempty"`
	From string `json:"from"`
	To   string `json:"to"`
	// Replacements is how many Machines a pool's step replaces.
	Replacements int `json:"replacements,omitempty"`
	// Managed says that a topology sets the pool's version.
	Managed bool `json:"managed,omitempty"`
	// Automatic says that the topology takes the step by itself.
	Automatic bool `json:"automatic,omitempty"`
	// UnderWay says that the step's edit has been made, so that it needs only to be waited for.
	UnderWay bool `json:"underWay,omitempty"`
	// LaggingKubelets names the pool's Machines whose kubelets run an older minor than they declare.
	// A new version in the template will not move those unless their image follows it.
	LaggingKubelets []string `json:"laggingKubelets,omitempty"`
	// CannotGrow lists the pools that are held from a step of the control plane until they roll.
	CannotGrow []Ref `json:"cannotGrow,omitempty"`
}

// Plan is the way to a version.
type Plan struct {
	// Blockers must be cleared before the first minor.
	Blockers []string `json:"blockers,omitempty"`
	// Obstacles are the same blockers, as data.
	Obstacles []Obstacle `json:"obstacles,omitempty"`
	Steps     []Step     `json:"steps"`
	// Replacements is the plan's total. Saved is how many fewer that is than rolling every pool at every minor.
	Replacements int `json:"replacements"`
	Saved        int `json:"saved"`
}

// Route is where a plan goes.
type Route struct {
	To Version
	// Via lists versions for the minors on the way. The newest of each minor is taken, or else its ".0".
	Via []Version
	// Stride is the most minors that one edit may take: 1, unless a ClusterClass chains upgrades.
	Stride int
	// EveryMinor names the pools that roll at every minor, so that they can grow and heal all the way.
	EveryMinor []string
}

func (r Route) at(minor int) Version {
	if minor == r.To.Minor {
		return r.To
	}
	best, _ := ParseVersion(fmt.Sprintf("v1.%d.0", minor))
	for _, v := range r.Via {
		if v.CompareMinor(best) == 0 && v.Compare(best) >= 0 {
			best = v
		}
	}
	return best
}

// maxPlanMinors refuses a typing error, such as v1.340, in place of planning it.
const maxPlanMinors = 20

// planner is a plan being made.
type planner struct {
	Plan
	cp         Version
	everyMinor []string
	pools      []Workers
	// at is the version of each pool's oldest worker.
	at []Version
}

// Plan rolls each pool only when the control plane's next step would strand it, and then as far as
// it can go. No order of steps replaces fewer workers.
func (u Upgrade) Plan(route Route) (Plan, error) {
	from, err := u.From()
	switch {
	case err != nil:
		return Plan{}, err
	case from.Major != 1 || route.To.Major != 1:
		return Plan{}, fmt.Errorf("only Kubernetes versions can be planned, not %s to %s", from, route.To)
	case route.To.release == nil:
		return Plan{}, fmt.Errorf("%s needs a patch level, such as %[1]s.0", route.To)
	case route.To.Compare(from) < 0:
		return Plan{}, fmt.Errorf("the control plane is at %s, and cannot go back to %s", from, route.To)
	case route.To.Minor-from.Minor > maxPlanMinors:
		return Plan{}, fmt.Errorf("%s is more than %d minors from %s", route.To, maxPlanMinors, from)
	}

	for _, name := range route.EveryMinor {
		if !slices.ContainsFunc(u.Workers, func(w Workers) bool { return w.Ref.Name == name }) {
			return Plan{}, fmt.Errorf("%s has no pool %s", u.Cluster, Quote(name))
		}
		route.Stride = 1
	}
	p := planner{cp: from, everyMinor: route.EveryMinor}
	for _, pool := range u.Workers {
		at, err := pool.Oldest()
		if _, none := errors.AsType[inapplicable](err); none {
			continue
		} else if err != nil {
			return Plan{}, fmt.Errorf("%s: %w", pool.Ref, err)
		}
		if limit, by := skewLimit(from, pool.Policy); limit == 0 && route.To.Minor > from.Minor {
			return Plan{}, fmt.Errorf("%s allows %s no skew at all, so no minor upgrade is admitted", by, pool.Ref)
		}
		p.pools, p.at = append(p.pools, pool), append(p.at, at)
	}
	if route.To.Minor > from.Minor {
		p.Obstacles = slices.Concat(u.blockers(), u.stagesBehind(route.To))
		p.Blockers = Messages(p.Obstacles)
	}

	p.finishUnderWay(u)
	everyMinor := p.Replacements
	for i, pool := range p.pools {
		rolls := route.To.Minor - from.Minor
		if rolls == 0 && p.at[i].Compare(route.To) < 0 || rolls > 0 && p.mustRoll(i, from.Minor+1) {
			rolls++
		}
		everyMinor += rolls * pool.Machines
	}
	for p.cp.Compare(route.To) < 0 {
		p.advance(route)
	}
	for i := range p.pools {
		p.roll(i)
	}
	p.Saved = max(0, everyMinor-p.Replacements)
	return p.Plan, nil
}

// finishUnderWay begins the plan with the steps that have begun.
func (p *planner) finishUnderWay(u Upgrade) {
	if from, to, moving := u.controlPlaneMove(); moving {
		p.Steps = append(p.Steps, Step{From: from.String(), To: to.String(), UnderWay: true})
	}
	for i, pool := range p.pools {
		if to, err := ParseVersion(pool.RollingTo); err == nil && len(pool.LaggingKubelets) == 0 {
			p.Steps = append(p.Steps, Step{Pool: &pool.Ref, From: p.at[i].String(), To: pool.RollingTo, Replacements: pool.Outdated, Managed: pool.Planned != "", UnderWay: true})
			p.Replacements += pool.Outdated
			p.at[i] = to
		}
	}
}

// advance takes the control plane one edit further, after the rolls that this needs.
func (p *planner) advance(route Route) {
	minor := min(route.To.Minor, p.cp.Minor+max(1, route.Stride))
	for _, pool := range p.pools {
		limit, _ := skewLimit(p.cp, pool.Policy)
		minor = min(minor, p.cp.Minor+limit)
	}
	for i := range p.pools {
		if p.mustRoll(i, minor) {
			p.roll(i)
		}
	}

	next := route.at(minor)
	step := Step{From: p.cp.String(), To: next.String()}
	for i, pool := range p.pools {
		if pool.Facts != nil && heldForSkew(*pool.Facts, p.at[i], next) {
			step.CannotGrow = append(step.CannotGrow, pool.Ref)
		}
	}
	p.Steps, p.cp = append(p.Steps, step), next
}

// mustRoll also holds for any pool of a topology that is behind: Cluster API refuses the next edit.
func (p *planner) mustRoll(i, minor int) bool {
	limit, _ := skewLimit(p.at[i], p.pools[i].Policy)
	keepsUp := slices.Contains(p.everyMinor, p.pools[i].Ref.Name) && p.at[i].CompareMinor(p.cp) < 0
	return keepsUp || minor-p.at[i].Minor > limit || p.pools[i].Planned != "" && p.at[i].Compare(p.cp) < 0
}

func (p *planner) roll(i int) {
	if pool := p.pools[i]; p.at[i].Compare(p.cp) < 0 {
		p.Steps = append(p.Steps, Step{
			Pool: &pool.Ref, From: p.at[i].String(), To: p.cp.String(), Replacements: pool.Machines, Managed: pool.Planned != "", Automatic: pool.Follows,
			LaggingKubelets: pool.LaggingKubelets,
		})
		p.Replacements += pool.Machines
		p.at[i], p.pools[i].LaggingKubelets = p.cp, nil
	}
}

// heldForSkew asks the checks about a worker and a control plane that has settled.
func heldForSkew(f Facts, worker, cp Version) bool {
	f = Facts{
		ControlPlane: ControlPlane{Ref: Ref{Name: "planned"}, Initialized: true, Desired: cp.String()},
		Version:      worker.String(), Kubeadm: f.Kubeadm, Skip: f.Skip, Policy: f.Policy,
	}
	return Evaluate(f).Held()
}
