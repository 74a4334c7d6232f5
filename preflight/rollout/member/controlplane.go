package member

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
)

// Unstoppable is what is known of a member that its provider rolls as a whole. All that we can decide is when it begins.
type Unstoppable struct {
	// Waits says that it has a change and is kept from beginning: a MachinePool by its topology, a control plane as v0.3.0 left it.
	Waits bool
	// Rolls says that its provider reports a rollout, and Unfinished that its Machines show one.
	Rolls, Unfinished bool
	// Unobserved says that its status does not tell whether its provider has seen its spec.
	Unobserved bool
	// ByHand says that it has Machines to replace, and that only a person does so.
	ByHand bool
	// Progress changes whenever it gets further.
	Progress string
	// Note is about the edit that waits outside a control plane. Refused says that its topology has one, which we keep from it.
	Note    Note
	Refused bool
	// TopologyStuck says that its topology writes nothing for another cause.
	TopologyStuck bool
}

// Waits reports whether an unstoppable member has yet to begin.
func (m *Member) Waits() bool { return m.Unstoppable != nil && m.Unstoppable.Waits }

// OfControlPlane makes a control plane a member. Its Cluster stands for it, and has its condition.
func OfControlPlane(c *observe.Cluster) *Member {
	cp, obj := &c.ControlPlane, c.ControlPlaneObject
	m := newMember(c, c.Object, c.ControlPlanePolicies())
	for i := range m.Stages {
		m.Stages[i].Stage = ControlPlaneStage
	}
	m.Selected, m.Audited, m.Override = len(m.Stages) > 0, c.Audited(), LatestOverride(c.OverridesOf(cp.Ref.Name))
	m.Unstoppable, m.Sets = &Unstoppable{}, []Set{{Newest: true}}
	state := StateOf(c, c.Object)
	if c.State == nil {
		m.Migrated = state
	}
	if m.Stale = obj == nil || cp.Problem != ""; m.Stale {
		return m
	}

	asked := observe.SpecOf(obj)
	runs, paused := observe.PausedAt(obj)
	if !paused {
		runs = asked
	}
	asked.Version = cmp.Or(c.Object.Spec.Topology.Version, asked.Version)
	m.Wanted, m.Template = c.ControlPlaneWanted(asked), asked.Template(c.Now)
	m.renameMigrated(asked.TemplateInV030(c.Now))
	m.To, m.From = v1alpha1.MachineOrigin{Version: asked.Version, Infrastructure: asked.Infrastructure}, v1alpha1.MachineOrigin{Version: runs.Version, Infrastructure: runs.Infrastructure}
	if span, err := cp.Span(); err == nil {
		m.From.Version = span.Oldest.String()
	}
	m.Managed, m.AwaitsTopology = c.HasTopology(), c.TopologyStuck() || c.ControlPlaneAwaitsClass()
	m.Paused = c.Paused() || owned.ByUser(obj.GetAnnotations(), clusterv1.PausedAnnotation)
	m.Blind = m.Blind || !cp.Initialized
	m.WayOut = "Revert or fix the change. That needs no turn, and the Machine that failed is then deleted if it never got a Node"

	u := m.Unstoppable
	u.Waits, u.Rolls, u.Progress = cp.Waits, c.ControlPlaneRolls(), progressOf(c)
	u.Unfinished, u.Unobserved, u.Refused = c.ControlPlaneUnfinished(), !c.ControlPlaneObserves(), c.TopologyRefused()
	u.TopologyStuck = c.TopologyStuck() && !u.Refused
	u.ByHand = asked.OnDelete() && hasOlderMachines(c, state, m.Template)
	m.Outdated = u.Waits || u.Rolls || u.Unfinished || u.ByHand || TopologyAhead(c) || c.ControlPlaneLags()
	if m.Noted = c.ControlPlaneNoted(); m.Noted != nil {
		u.Note = noteOf(c, m.Wanted.Version, m.Noted.Version)
	} else if u.Waits {
		u.Note.Obstacle = blocker(c, m.From.Version, m.To.Version)
	}
	// The pools that must roll first get nothing from a topology that we refuse, so its class's edits may go without the note.
	m.Held, m.Paused = u.Note.Obstacle != "" && (!u.Refused || !u.Note.NeedsPools), m.Paused || u.ByHand && m.Noted == nil
	machines := m.controlPlaneMachines(c, asked.WithoutNodes)
	if state != nil && state.Template == string(m.Template) && !m.Blind {
		machines.Unhealthy = append(machines.Unhealthy, wrongKubelets(c.ControlPlaneMachines, state.TemplateSince.Time)...)
	}
	if c.Gates().Hooks {
		machines.Unhealthy = append(machines.Unhealthy, m.readControlPlaneHooks(c)...)
	}
	m.setMachines(machines, runs.Template(c.Now))

	if state == nil || c.State == nil {
		running := m.Wanted
		if paused {
			running = m.runsUnderPause(c, runs, asked)
		}
		running.Version, m.Running = m.From.Version, &running
	}
	return m
}

// controlPlaneMachines judges one that has none by its status alone. Those of another come and go as its provider sees fit.
func (m *Member) controlPlaneMachines(c *observe.Cluster, withoutNodes bool) Set {
	set, machines := Set{Version: c.ControlPlane.Desired}, c.ControlPlaneMachines
	if withoutNodes {
		// Such a Machine is never available, and all that it shows is whether it has a host.
		machines = slices.DeleteFunc(slices.Clone(machines), func(machine *clusterv1.Machine) bool { return machine.Spec.ProviderID != "" })
	}
	m.readMachines(&set, machines, c.Now)
	set.Machines, m.Alive, m.Deleting, m.Slow = max(1, len(c.ControlPlaneMachines)), nil, nil, Step{}
	if unseen := set.Machines - len(machines); unseen > 0 && !m.Blind {
		set.Available, m.AvailableSince = set.Available+unseen, c.Object.CreationTimestamp.Time
	}
	return set
}

// hasOlderMachines reports whether some are from before the control plane's last change. Under OnDelete, Talos calls those up to date.
func hasOlderMachines(c *observe.Cluster, state *v1alpha1.MemberRollout, template observe.Template) bool {
	return state != nil && slices.ContainsFunc(c.ControlPlaneMachines, func(m *clusterv1.Machine) bool {
		return state.Template != string(template) || m.CreationTimestamp.Time.Before(state.TemplateSince.Truncate(time.Second))
	})
}

// setMachines gives an unstoppable member its sets. While it waits, its Machines have the template that it runs. While it rolls, it is
// not known which have what.
func (m *Member) setMachines(machines Set, runs observe.Template) {
	newest := Set{Newest: true, Template: string(m.Template.Hash()), Content: string(m.Template.Hash()), Version: m.To.Version}
	if m.Waits() {
		machines.Template, machines.Content = string(runs.Hash()), string(runs.Hash())
		m.Sets = []Set{machines, newest}
		return
	}
	machines.Newest, machines.Template, machines.Content = true, newest.Template, newest.Content
	if m.Sets = []Set{machines}; m.Outdated {
		m.Sets = []Set{{}, machines}
	}
}

// progressOf counts each new Machine as progress, and each step of a chained upgrade.
func progressOf(c *observe.Cluster) string {
	var newest int64
	for _, machine := range c.ControlPlaneMachines {
		newest = max(newest, machine.CreationTimestamp.Unix())
	}
	return fmt.Sprint(c.ControlPlane.Desired, " ", c.ControlPlaneRolls(), newest)
}

// TopologyAhead reports whether a topology has a version that its control plane has yet to be given.
func TopologyAhead(c *observe.Cluster) bool {
	version, given := c.Object.Spec.Topology.Version, c.ControlPlane.Desired
	return version != "" && given != "" && !preflight.SameVersion(given, version)
}

func upgrading(c *observe.Cluster, span preflight.Span) bool {
	cp := c.ControlPlane
	return span.Upgrading() || cp.Progress != nil && cp.Progress.Busy != "" || !cp.Waits && TopologyAhead(c)
}

// awaitsPools reports whether a chained upgrade is between two steps, where Cluster API may first want its workers to catch up.
func awaitsPools(c *observe.Cluster) bool {
	lags := func(version string) bool { return !preflight.SameVersion(version, c.ControlPlane.Desired) }
	return TopologyAhead(c) && !c.ControlPlane.Waits && !c.ControlPlaneRolls() &&
		(slices.ContainsFunc(c.Pools, func(p *observe.Pool) bool {
			return p.Managed() && (lags(p.Template().Version) || p.UpgradingFrom() != "")
		}) ||
			slices.ContainsFunc(c.MachinePools, func(mp *clusterv1.MachinePool) bool {
				p := c.MachinePool(mp)
				return p.Managed() && (lags(p.Version()) || p.Upgrading())
			}))
}

// UnderWay reports whether an unstoppable member has begun, and has yet to finish.
func (t *Tracker) UnderWay() bool { return t.Unstoppable != nil && !t.Waits() && t.Replaces() }

// ControlPlane returns nil if that is no member.
func (c *Cluster) ControlPlane() *Member {
	if i := slices.IndexFunc(c.Members, (*Member).IsControlPlane); i >= 0 {
		return c.Members[i]
	}
	return nil
}
