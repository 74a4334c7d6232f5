// Package rollout has the rules of RolloutPolicy. Schedule decides who may roll, from the facts of the whole fleet and the
// time. WaitOf tells the webhooks what it has decided for one pool.
package rollout

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Cluster is what bears on the rollouts of one cluster's members.
type Cluster struct {
	Key client.ObjectKey
	// Stages has the cluster's place in each policy that selects it.
	Stages []Place
	// Upgrading says that its control plane is upgrading or about to, or that its topology has yet to give a pool its version.
	Upgrading bool
	// Minor is the oldest that its control plane runs, or empty if that is not known.
	Minor string
	// Members are in the order of their names.
	Members []*Member
}

// Place is a stage of a policy. A member that matches no stage has the index after the last.
type Place struct {
	Policy *v1alpha1.RolloutPolicy
	Stage  int
}

// Member is something whose rollouts the scheduler orders. An adapter, such as memberOf, makes one of an object.
type Member struct {
	preflight.Ref
	APIVersion string
	// ResourceVersion is that of the object from which Record was read.
	ResourceVersion string
	UID             types.UID
	Generation      int64
	// Stages has the pool's place in the poolStages of each policy that selects it.
	Stages []Place
	// Entry is its position in a topology that upgrades some pools before others, from 1, or else 0.
	Entry int

	// Template is what it is to roll to, and has been since Changed. From is what its oldest Machines run.
	Template, From observe.Template
	Changed        time.Time
	Record         Record

	// Outdated says that it has Machines to replace, and RolledOut that it has none and all that it asks for are available.
	Outdated, RolledOut bool
	// Replacing says that a Machine is on its way in or out.
	Replacing bool
	// Unhealthy are those of the Machines of Template.
	Unhealthy []UnhealthyMachine

	// Paused says that it has opted out, and ResumeAsked that someone has asked for its halt to end.
	Paused, ResumeAsked bool
	// Held says that a check keeps it from rolling, and AwaitsApproval that a PreUpgrade hook waits for a person.
	Held, AwaitsApproval bool
	// Override, if set, is the one that lets it roll out of turn.
	Override string
	// Audited says that it has no record, and that its condition only says what would have been.
	Audited bool
	// ReadOnly says that its record may not be changed now. It keeps its place, and still counts against the limits.
	ReadOnly bool
}

// UnhealthyMachine is a Machine that has failed, or that will have if it stays unavailable.
type UnhealthyMachine struct {
	Machine string
	Since   time.Time
	Failed  bool
}

// Gather returns the facts of a cluster, or nil if no policy and no pause has a say in it.
func Gather(c *observe.Cluster) *Cluster {
	facts := &Cluster{Key: c.Key}
	for _, policy := range c.RolloutPolicies {
		facts.Stages = append(facts.Stages, Place{policy, stageOf(policy.Spec.ClusterStages, c.Object.Labels)})
	}
	for _, pool := range c.Pools {
		if pool.Governed() {
			facts.Members = append(facts.Members, memberOf(pool))
		}
	}
	if len(facts.Stages)+len(facts.Members) == 0 || observe.Deleting(c.Object) {
		return nil
	}
	if span, err := c.ControlPlane.Span(); err == nil && c.ControlPlane.Initialized {
		facts.Minor, facts.Upgrading = span.Oldest.MinorString(), upgrading(c, span)
	}
	return facts
}

func upgrading(c *observe.Cluster, span preflight.Span) bool {
	cp, version := c.ControlPlane, c.Object.Spec.Topology.Version
	return span.Upgrading() || cp.Progress != nil && cp.Progress.Busy != "" || version != "" && cp.Desired != "" && !preflight.SameVersion(cp.Desired, version) ||
		slices.ContainsFunc(c.Pools, func(p *observe.Pool) bool { return p.Governed() && p.Behind() && !p.Paused() })
}

func stageOf(stages []v1alpha1.Stage, set labels.Set) int {
	for i := range stages {
		if selector, err := metav1.LabelSelectorAsSelector(&stages[i].Selector); err == nil && selector.Matches(set) {
			return i
		}
	}
	return len(stages)
}
