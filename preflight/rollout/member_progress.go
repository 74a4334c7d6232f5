package rollout

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// PoolProgress is the progress of one pool, or under its Cluster's name of a control plane. Only a MachineDeployment's Machines are counted.
type PoolProgress struct {
	preflight.Ref
	Cluster string `json:"cluster"`
	// Reason is one of those of the RolloutAdmitted condition, or UnreportedReason.
	Reason   string   `json:"reason"`
	Message  string   `json:"message,omitempty"`
	UpToDate int32    `json:"upToDate"`
	Replicas int32    `json:"replicas"`
	Failures []string `json:"failures,omitempty"`
	Halted   bool     `json:"halted,omitempty"`
	// From and To are those of its last change. Changed is when that arrived, and Started and Ended when it rolled.
	From    v1alpha1.MachineOrigin `json:"from,omitzero"`
	To      v1alpha1.MachineOrigin `json:"to,omitzero"`
	Changed time.Time              `json:"changed,omitzero"`
	Started time.Time              `json:"started,omitzero"`
	Ended   time.Time              `json:"ended,omitzero"`
	// These are what lies ahead under one policy, and are set only in a Report.
	Settles       time.Time `json:"settles,omitzero"`
	EarliestStart time.Time `json:"earliestStart,omitzero"`
	EarliestEnd   time.Time `json:"earliestEnd,omitzero"`
	SoakEnds      time.Time `json:"soakEnds,omitzero"`
	// Object has its record.
	Object client.Object `json:"-"`

	member                  *Member
	record                  Record
	clusterStage, poolStage int
}

// Resumable reports whether the resume-rollout annotation would change anything.
func (p *PoolProgress) Resumable() bool {
	blocks := (p.Reason == v1alpha1.PausedReason || p.Reason == v1alpha1.NoMachinesReason) && !p.record.OptedOut && !p.record.Idle.IsZero()
	return blocks || p.record.Halt != nil || p.Halted || p.Reason == v1alpha1.PolicyMissingReason
}

// UnreportedReason means that the manager has yet to say what a pool waits for.
const UnreportedReason = "Unreported"

// ProgressOf returns nil for a pool that is not governed.
func ProgressOf(pool *observe.Pool) *PoolProgress {
	if !pool.Governed() {
		return nil
	}
	m := memberOf(pool)
	p := progressOf(pool.Cluster, m, pool.Deployment)
	if p.Replicas = pool.Replicas(); m.Intended == "" || m.Outdated {
		p.UpToDate = Available(pool.Staged())
	}
	return p
}

// ControlPlaneProgress returns nil for a control plane that is not governed.
func ControlPlaneProgress(c *observe.Cluster) *PoolProgress {
	if !c.ControlPlaneGoverned() {
		return nil
	}
	return progressOf(c, controlPlaneMember(c), c.Object)
}

// Progress returns that of each member of a cluster.
func Progress(c *observe.Cluster) []*PoolProgress {
	all := []*PoolProgress{ControlPlaneProgress(c)}
	for _, mp := range c.MachinePools {
		if pool := c.MachinePool(mp); pool.Governed() {
			all = append(all, progressOf(c, machinePoolMember(pool), mp))
		}
	}
	for _, pool := range c.Pools {
		all = append(all, ProgressOf(pool))
	}
	return slices.DeleteFunc(all, func(p *PoolProgress) bool { return p == nil })
}

func progressOf(c *observe.Cluster, m *Member, obj conditioned) *PoolProgress {
	p := &PoolProgress{Ref: m.Ref, Cluster: c.Key.Name, From: m.Ran, To: m.To, Object: obj, member: m.forItsChange()}
	p.explain(p.member, c, conditions.Get(obj, v1alpha1.RolloutAdmittedCondition))
	return p
}

type conditioned interface {
	client.Object
	conditions.Getter
}

// explain trusts the condition only where the member's facts and record agree with it.
func (p *PoolProgress) explain(m *Member, cluster *observe.Cluster, c *metav1.Condition) {
	r := &m.Record
	recorded := m.Audited || r.Template == m.Template && r.Intended == m.Intended && !m.ResumeAsked
	unfinished := m.Outdated || m.Intended != "" || r.Template != "" && !recorded || r.pending() && !r.OptedOut && (!r.soaked(0) || r.Halt != nil)
	if recorded {
		p.Failures, p.Halted, p.record = r.Failures, r.Halted, *r
		if p.Changed = r.IntendedSince; m.Intended == "" || r.pending() {
			p.From, p.Changed, p.Started, p.Ended = cmp.Or(r.Ran, p.From), r.Changed, r.Started, r.Ended
		}
	}
	switch {
	case !unfinished && !r.pending():
		p.Reason = v1alpha1.UpToDateReason
	case cluster.Paused() && (unfinished || c == nil || c.Reason != v1alpha1.UpToDateReason):
		p.Reason, p.Message = v1alpha1.PausedReason, "Its Cluster is paused, and the later stages wait for it"
	case c == nil || !recorded || unfinished && c.Reason == v1alpha1.UpToDateReason || c.Reason == v1alpha1.HaltedReason && r.Halt == nil && !m.Audited:
		p.Reason, p.Message = UnreportedReason, "The manager has not reported on this change. If that lasts, it is down, or its RolloutControl gate is off"
	case c.Reason == v1alpha1.PausedReason && !m.Paused:
		p.Reason, p.Message = UnreportedReason, "The manager has not reported on the end of the pause"
	default:
		p.Reason, p.Message = c.Reason, c.Message
	}
}

// DescribeChange says what the member's change is, as far as that shows yet.
func (p *PoolProgress) DescribeChange() string {
	if p.member.Intended != "" && !p.member.Outdated {
		return "what its topology has yet to give it"
	}
	return DescribeChange(p.From, p.To)
}
