package member

import (
	"cmp"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/core/reconcilers/machinedeployment/mdutil"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// OfPool makes a MachineDeployment a member.
func OfPool(pool *observe.Pool) *Member {
	c, md := pool.Cluster, pool.Deployment
	m := newMember(c, md, pool.SelectingPolicies())
	m.Selected, m.Entry, m.Audited, m.Override = pool.Selected() || len(m.Stages) > 0, pool.EntryIndex()+1, pool.Audited, LatestOverride(pool.Overrides())
	m.Wanted, m.Template, m.To = pool.Wanted(), observe.TemplateOf(md, c.Now), pool.Staged().Origin()
	m.Managed, m.AwaitsTopology, m.Noted = pool.Managed(), pool.AwaitsTopology(), pool.Noted()
	m.Outdated, m.AtOnce, m.Replicas = pool.Outdated(), atOnce(md), int(pool.Replicas())
	m.Paused, m.OnDelete = m.Paused || pool.RolloutsPaused() || pool.Deferred() && (m.Outdated || pool.Behind()), pool.OnDelete()
	// The cache is about to show a newer edit, or the reconciler to point the pool back at its twin. A copy that the cache lacks may be one.
	m.Stale = pool.MayBeStale() && !m.Paused || m.Managed && m.Outdated && (pool.Twin() != nil || pool.Staged().MissingTemplate() != "")

	oldest := m.readSets(pool)
	m.From, m.KeepsVersion, m.WayOut = oldest.Origin(), keepsVersion(pool, oldest.Version()), "Revert or fix the change"
	if m.KeepsVersion {
		m.WayOut = "Do not revert the version, as the control plane has it already. Fix the rest of the change, and stay at " + pool.Template().Version
	}
	if m.Outdated || len(pool.Staged().Machines) == 0 {
		m.Held, m.AwaitsApproval = holds(pool)
	}
	if c.Gates().Hooks {
		m.readHooks(md)
		m.readStepHooks(pool)
	}
	if state := StateOf(c, md); state == nil || c.State == nil {
		m.Running, m.Migrated = new(runningIn(oldest, m.Wanted)), state
	}
	return m
}

func atOnce(md *clusterv1.MachineDeployment) int {
	if md.Spec.Replicas == nil || md.Spec.Rollout.Strategy.RollingUpdate.MaxSurge == nil {
		return 1
	}
	return int(max(1, mdutil.MaxSurge(*md)+mdutil.MaxUnavailable(*md)))
}

// readSets returns the oldest that is in use, or else the newest.
func (m *Member) readSets(pool *observe.Pool) (oldest *observe.Set) {
	staged, now := pool.Staged(), pool.Cluster.Now
	old := slices.DeleteFunc(pool.SourceFirst(), func(s *observe.Set) bool { return s == staged || !s.InUse() })
	for _, set := range append(old, staged) {
		spec := &set.Object.Spec.Template.Spec
		facts := Set{Name: set.Object.Name, Template: string(observe.HashTemplate(spec)), Version: spec.Version, Newest: set == staged}
		if facts.Content = facts.Template; m.Managed {
			contents := set.Contents()
			facts.Content = observe.Digest(append(contents[:], spec.Version, spec.FailureDomain))
		}
		m.readMachines(&facts, set.Machines, now)
		if facts.Available = min(facts.Available, int(set.Size().Replicas)); facts.Newest && !m.Blind {
			facts.Unhealthy = append(facts.Unhealthy, failedHooks(pool.Object, runsOfChange(pool))...)
			facts.Unhealthy = append(facts.Unhealthy, wrongKubelets(set.Machines, set.Object.CreationTimestamp.Time)...)
		}
		oldest, m.Sets = cmp.Or(oldest, set), append(m.Sets, facts)
	}
	machines, _ := m.Count()
	m.Empty, m.Short = m.Replicas == 0 && machines == 0, machines < m.Replicas
	m.Replacing = len(m.Deleting) > 0 || len(m.Alive) > m.Replicas || m.Newest().Available < int(staged.Size().Alive)
	if missing, state := staged.MissingTemplate(), StateOf(pool.Cluster, pool.Object); missing != "" && state != nil && !state.Started.IsZero() {
		m.noteStep(state.Started.Time, now, "%s does not exist", missing)
	}
	return oldest
}

// runningIn returns the revision of a MachineSet, in the terms of the one that its pool wants. A topology's copy of a template stands
// for the class's own if nothing shows that they differ.
func runningIn(set *observe.Set, wanted v1alpha1.Revision) v1alpha1.Revision {
	runs, staged := set.Runs(), set.Pool.Staged()
	restarts := set != staged && observe.HashTemplate(&set.Object.Spec.Template.Spec) == observe.HashTemplate(set.Pool.Template())
	if !restarts {
		runs.After = wanted.After
	}
	if !set.Pool.Managed() {
		return runs
	}
	origin, contents, newest := set.Origin(), set.Contents(), staged.Contents()
	inClass := func(i int, name string, copied, wanted v1alpha1.RevisionPart) v1alpha1.RevisionPart {
		if contents[i] == newest[i] && (name == wanted.Name || copied.ID == "") {
			return wanted
		}
		copied.Name, copied.ID = name, contents[i]
		return copied
	}
	runs.Bootstrap = inClass(0, origin.Bootstrap, runs.Bootstrap, wanted.Bootstrap)
	runs.Infrastructure = inClass(1, origin.Infrastructure, runs.Infrastructure, wanted.Infrastructure)
	return runs
}

// keepsVersion reports whether a pool cannot go back to the version that it runs. Neither a control plane nor a topology goes back to an earlier one.
func keepsVersion(pool *observe.Pool, from string) bool {
	version := pool.Template().Version
	span, err := pool.Cluster.ControlPlane.Span()
	moved := err == nil && from != "" && !preflight.Ahead(version, span.Oldest) && preflight.CrossesMinor(from, version)
	return moved || pool.Managed() && from != "" && from != version
}

// holds reports what would keep the pool from rolling if its turn came. With holds off, a pool still waits for
// a control plane that is on its way, since Cluster API's own checks would hold it while it counted against the limits.
func holds(pool *observe.Pool) (held, awaitsApproval bool) {
	gates := pool.Cluster.Gates()
	facts := pool.Target().Facts()
	awaitsApproval = pool.AwaitsApproval() || facts.Rollout.HookFailed || facts.Rollout.HookRepeats
	facts.Rollout.Hooks = nil
	held = slices.ContainsFunc(preflight.Evaluate(facts).Blocking(preflight.Create), func(r preflight.Result) bool {
		return gates.Holds || r.Status == preflight.Fail && (!r.Lasting || r.Check == v1alpha1.KubeadmVersionSkew)
	})
	return held || len(pool.Target().CoreBlocks()) > 0, awaitsApproval && gates.Holds
}
