// Package member turns a MachineDeployment, a control plane or a MachinePool into one kind of facts. It also brings a member's state up to
// date in all that depends on no other member, and gives it its next phase.
package member

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
)

// Cluster is what bears on the rollouts of one cluster's members.
type Cluster struct {
	Key     client.ObjectKey
	UID     types.UID
	Created time.Time
	// State is its ClusterRollout, or nil. ReadOnly says that this may not be written now.
	State    *v1alpha1.ClusterRollout
	ReadOnly bool
	// Stages has the cluster's place in each policy that selects it.
	Stages []Place
	// Upgrading says that its control plane is upgrading or about to.
	Upgrading bool
	// AwaitsPools says that its topology takes the control plane no further until some pools have rolled.
	AwaitsPools bool
	// Version is the oldest that its control plane runs, if that is known.
	Version string
	// Minor is the oldest that its control plane runs. It is empty if that states none, and UnknownMinor if it cannot be read.
	Minor string
	// Paused says that Cluster API leaves it alone, as in a move.
	Paused bool
	// UpgradeConcurrency is how many pools of its topology may take a new version at once.
	UpgradeConcurrency int
	// Down is nil unless one of its policies has maxUnavailableMachines.
	Down *Down
	// Members are its control plane, its MachinePools and its MachineDeployments.
	Members []*Member
}

// Place is a stage of a policy. One that matches no stage has the index after the last, and a control plane ControlPlaneStage.
type Place struct {
	Policy *v1alpha1.RolloutPolicy
	Stage  int
}

// ControlPlaneStage is a control plane's place among the pool stages.
const ControlPlaneStage = -1

// Member is something whose rollouts the scheduler orders.
type Member struct {
	preflight.Ref
	UID             types.UID
	ResourceVersion string
	Generation      int64
	Created         time.Time
	// Stages has its place in the poolStages of each policy that selects it.
	Stages []Place
	// Selected is false for one that is here only for its state.
	Selected bool
	// Entry is its position in a topology, from 1, or else 0.
	Entry int
	// Unstoppable is set for one that cannot be stopped once it has begun: a control plane or a MachinePool.
	Unstoppable *Unstoppable

	// Wanted is the revision that it is to run, as of Seen. Running is what its oldest Machines run, and is read only if it has no state.
	Wanted  v1alpha1.Revision
	Seen    time.Time
	Running *v1alpha1.Revision
	// Noted is what it would be to run after the edit that waits outside its control plane or its topology, or nil.
	Noted *v1alpha1.Revision
	// Migrated is the state that an earlier release has left on it, if its cluster has no ClusterRollout yet.
	Migrated *v1alpha1.MemberRollout
	// Template is the one that its own object has. From and To say in words what its oldest Machines run, and what that template is.
	Template observe.Template
	From, To v1alpha1.MachineOrigin
	// Managed says that a topology writes its template, and AwaitsTopology that this is known to have yet to.
	Managed, AwaitsTopology bool
	// WayOut says how to get out of a halt of its change. KeepsVersion says that a revert of its version is none.
	WayOut       string
	KeepsVersion bool

	// Sets are those that are in use, the oldest first. The one with its template is always there.
	Sets []Set
	// Outdated says that it has Machines to replace, and Empty that it has none at all and asks for none.
	Outdated, Empty bool
	// Replacing says that a Machine is on its way in or out, and Short that some which it asks for do not exist.
	Replacing, Short bool
	// AtOnce is how many Machines it replaces at a time, out of Replicas.
	AtOnce, Replicas int
	// Alive and Deleting name its Machines.
	Alive, Deleting []string
	// AvailableSince is from when one of its Machines has been available, or zero.
	AvailableSince time.Time
	// LastCreated is when its newest Machine was.
	LastCreated time.Time
	// Slow is the step of its rollout that has taken longest so far.
	Slow Step

	// Paused says that someone has told it not to roll, and OnDelete that it never rolls by itself.
	Paused, OnDelete bool
	// ResumeAsked says that someone has asked for it to go on, and ResumedBy who, if that is known.
	ResumeAsked bool
	ResumedBy   string
	// Held says that a check keeps it from rolling, and AwaitsApproval that a PreUpgrade hook waits for a person.
	Held, AwaitsApproval bool
	// AwaitsHooks says that a PostUpgrade hook has yet to end. Those that repeat had all passed as of HooksPassed.
	AwaitsHooks bool
	HooksPassed time.Time
	// Inspected says that a hook runs at its steps. Those that have yet to end had all passed as of StepHooksPassed.
	Inspected       bool
	StepHooksPassed time.Time
	// Findings has a sentence for each hook that waits and has something to say.
	Findings string
	// Override, if set, is the latest that lets it roll out of turn.
	Override *preflight.Override
	// Audited says that it has no state, and that its condition only says what would have been.
	Audited bool
	// Blind says that the conditions of its Machines stand still, and so are evidence of nothing.
	Blind bool
	// Stale says that these facts are about to change, or could not be read. Its state stays as it is.
	Stale bool
}

// Set is the Machines of one template.
type Set struct {
	// Name is that of the MachineSet, if there is one. Template is its hash, or empty if that is not known.
	Name, Template string
	// Content differs between two sets only if their Machines do.
	Content, Version string
	// Newest says that it has the member's template.
	Newest bool
	// Machines counts deleting ones too, and Available those that are at work.
	Machines, Available int
	Unhealthy           []Unhealthy
}

// Step is something that a rollout waits on. Description is set once the step has missed its deadline.
type Step struct {
	Since       time.Time
	Description string
}

// ClusterOf returns the facts of a cluster without its members.
func ClusterOf(c *observe.Cluster) *Cluster {
	facts := &Cluster{Key: c.Key, UID: c.Object.UID, Created: c.Object.CreationTimestamp.Time, State: c.State, Paused: c.Paused()}
	// A move creates the ClusterRollout before or after the members, and nothing may get in its way.
	facts.ReadOnly = c.Missing || observe.Deleting(c.Object) || c.Paused() && (c.State == nil || facts.Moved())
	for _, policy := range c.RolloutPolicies {
		facts.Stages = append(facts.Stages, Place{policy, StageOf(policy.Spec.ClusterStages, c.Object.Labels)})
	}
	return facts
}

// Gather returns the facts of a cluster, or nil if the scheduler has no say in it.
func Gather(c *observe.Cluster) *Cluster {
	facts := ClusterOf(c)
	if c.ControlPlaneGoverned() && !observe.Deleting(c.Object) {
		facts.Members = append(facts.Members, OfControlPlane(c))
	}
	for _, mp := range c.MachinePools {
		if pool := c.MachinePool(mp); pool.Governed() && !observe.Deleting(mp) && !observe.Deleting(c.Object) {
			facts.Members = append(facts.Members, OfMachinePool(pool))
		}
	}
	for _, pool := range c.Pools {
		if pool.Tracked() {
			facts.Members = append(facts.Members, OfPool(pool))
		}
	}
	if len(facts.Stages)+len(facts.Members) == 0 && c.State == nil {
		return nil
	}
	// A topology's pools take its noted edit only if that can come next.
	if cp := facts.ControlPlane(); cp == nil || cp.Noted == nil || cp.Unstoppable.Note.Invalid != "" || cp.Unstoppable.Note.NeedsPools {
		for _, m := range facts.Members {
			if m != cp {
				m.Noted = nil
			}
		}
	}
	facts.Down = downIn(c)
	facts.UpgradeConcurrency, _ = strconv.Atoi(cmp.Or(owned.OwnersConcurrency(c.Object), "1"))
	switch span, err := c.ControlPlane.Span(); {
	case !c.ControlPlane.Initialized || observe.Deleting(c.Object) || errors.Is(err, preflight.ErrNoVersion):
	case err != nil:
		facts.Minor = preflight.UnknownMinor
	default:
		facts.Version, facts.Minor = span.Oldest.String(), span.Oldest.MinorString()
		facts.Upgrading, facts.AwaitsPools = upgrading(c, span), awaitsPools(c)
	}
	return facts
}

// Moved reports whether the cluster's state was written for another Cluster object, before a move or a restore.
func (c *Cluster) Moved() bool { return c.State != nil && c.State.Spec.ClusterUID != string(c.UID) }

// Stored returns the state of one of its members, or nil. It must not be changed.
func (c *Cluster) Stored(m *Member) *v1alpha1.MemberRollout {
	if c.State == nil {
		return m.Migrated
	}
	return c.State.Spec.Member(m.Kind, m.Name)
}

// newMember reads what every kind of member has.
func newMember(c *observe.Cluster, obj client.Object, policies []*v1alpha1.RolloutPolicy) *Member {
	m := &Member{
		Ref: observe.RefTo(obj), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion(), Generation: obj.GetGeneration(),
		Created: obj.GetCreationTimestamp().Time, Seen: c.Now, AtOnce: 1, Paused: c.Paused() || observe.Paused(obj), Blind: c.Paused(),
	}
	m.ResumedBy, m.ResumeAsked = obj.GetAnnotations()[v1alpha1.ResumeRolloutAnnotation]
	for _, policy := range policies {
		m.Stages = append(m.Stages, Place{policy, StageOf(policy.Spec.PoolStages, obj.GetLabels())})
	}
	return m
}

// StageOf returns the index of the first stage that selects some labels, or that after the last.
func StageOf(stages []v1alpha1.Stage, set labels.Set) int {
	for i := range stages {
		if selector, err := metav1.LabelSelectorAsSelector(&stages[i].Selector); err == nil && selector.Matches(set) {
			return i
		}
	}
	return len(stages)
}

// LatestOverride returns the last one that lifts RolloutPolicy, or nil.
func LatestOverride(overrides []preflight.Override) (latest *preflight.Override) {
	for _, o := range overrides {
		if slices.Contains(o.Checks, v1alpha1.RolloutPolicyCheck) && (latest == nil || o.Since.After(latest.Since)) {
			latest = &o
		}
	}
	return latest
}

// Newest returns the set that has the member's template.
func (m *Member) Newest() *Set {
	return &m.Sets[slices.IndexFunc(m.Sets, func(s Set) bool { return s.Newest })]
}

// Count returns how many Machines it has, and how many of those are available.
func (m *Member) Count() (machines, available int) {
	for i := range m.Sets {
		machines, available = machines+m.Sets[i].Machines, available+m.Sets[i].Available
	}
	return machines, available
}

// IsControlPlane reports whether the member stands for a control plane.
func (m *Member) IsControlPlane() bool { return m.Kind == "Cluster" }

// Describe names a member in a message that others show too.
func Describe(member preflight.Ref) string {
	if member.Kind == "Cluster" {
		return "the control plane of Cluster " + member.Namespace + "/" + member.Name
	}
	return member.Kind + " " + member.Namespace + "/" + member.Name
}

// ResumeCommand returns the command that lets a member go on.
func ResumeCommand(member preflight.Ref) string {
	name := member.Name
	if member.Kind != "MachineDeployment" {
		name = strings.ToLower(member.Kind) + "/" + name
	}
	return fmt.Sprintf("clusterctl preflight rollout resume -n %s %s", member.Namespace, name)
}

// DescribeChange names what differs between two templates.
func DescribeChange(from, to v1alpha1.MachineOrigin) string {
	var parts []string
	for _, field := range [][3]string{{"", from.Version, to.Version}, {"infrastructure ", from.Infrastructure, to.Infrastructure}, {"bootstrap ", from.Bootstrap, to.Bootstrap}} {
		if field[1] != field[2] {
			parts = append(parts, field[0]+cmp.Or(field[1], "unknown")+" to "+cmp.Or(field[2], "none"))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "another change at "+cmp.Or(to.Version, "the same version"))
}
