package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
)

// Report is the progress of a fleet as its objects show it. Whether a pool is done follows from its Machines and its record, so
// that is right at once after an edit. Only the reason for a wait comes from the manager's condition.
type Report struct {
	Policies []PolicyProgress `json:"policies"`
	// Done says that no cluster is upgrading, and that every pool has rolled and soaked, or has opted out.
	Done bool `json:"done"`
	// Halted says that a halt stops some pool.
	Halted bool `json:"halted"`
	// Recheck is when the report could change with nothing but the time, or zero.
	Recheck time.Time `json:"-"`
}

// Outstanding names what keeps the report from being done.
func (r Report) Outstanding() (found []string) {
	for _, policy := range r.Policies {
		for _, cluster := range policy.Upgrading {
			found = append(found, "Cluster "+cluster+" is upgrading, or has yet to pass an edit on")
		}
		for _, stage := range policy.Stages {
			for _, p := range stage.Pools {
				if !p.record.OptedOut {
					found = append(found, fmt.Sprintf("%s is %s (%s)", p.member.describe(), p.Reason, p.Message))
				}
			}
		}
	}
	return found
}

// PolicyProgress is the progress of one policy's pools.
type PolicyProgress struct {
	preflight.Ref
	NextWindow string `json:"nextWindow,omitempty"`
	// Problems are the messages of its conditions that are False.
	Problems []string `json:"problems,omitempty"`
	// Upgrading names the clusters whose control plane is upgrading, or that have yet to pass an edit on to their pools.
	Upgrading []string         `json:"upgrading,omitempty"`
	Stages    []*StageProgress `json:"stages"`
}

// StageProgress is the progress of one pool stage in all the clusters of one cluster stage.
type StageProgress struct {
	v1alpha1.StageStatus
	Name string `json:"name"`
	// Pools are those that are not up to date.
	Pools []PoolProgress `json:"pools,omitempty"`

	order [2]int
}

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
	// Version is the one that it is to run.
	Version string `json:"version,omitempty"`
	// Object has its record.
	Object client.Object `json:"-"`

	member *Member
	record Record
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
	p := &PoolProgress{Ref: m.Ref, Cluster: c.Key.Name, Version: m.Version, Object: obj, member: m.forItsChange()}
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

// ReportOn sums up some clusters.
func ReportOn(clusters []*observe.Cluster) Report {
	report, policies := Report{Done: true}, map[preflight.Ref]*PolicyProgress{}
	for _, c := range clusters {
		facts, members := cmp.Or(Gather(c), &Cluster{}), Progress(c)
		for _, place := range facts.Stages {
			// Nothing shows when Cluster API has passed on an edit of a class's patches or variables. It is given the settle time.
			seen := c.ClassEdited().Add(seconds(settleSeconds(place.Policy)))
			if c.Now.Before(seen) {
				report.Recheck = preflight.Earliest(report.Recheck, seen)
			}
			upgrading := facts.Upgrading || c.TopologyUnseen() || c.Now.Before(seen)
			ref := observe.RefTo(place.Policy)
			if policies[ref] == nil {
				policies[ref] = progressOfPolicy(place.Policy)
			}
			if upgrading {
				policies[ref].Upgrading, report.Done = append(policies[ref].Upgrading, c.Key.String()), false
			}
			for _, member := range members {
				if i := slices.IndexFunc(member.member.Stages, func(of Place) bool { return of.Policy == place.Policy }); i >= 0 {
					report.add(policies[ref], place, member.member.Stages[i].Stage, member)
				}
			}
		}
	}
	report.Policies = []PolicyProgress{}
	for _, p := range policies {
		slices.SortFunc(p.Stages, func(a, b *StageProgress) int { return slices.Compare(a.order[:], b.order[:]) })
		report.Policies = append(report.Policies, *p)
	}
	slices.SortFunc(report.Policies, func(a, b PolicyProgress) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return report
}

func progressOfPolicy(policy *v1alpha1.RolloutPolicy) *PolicyProgress {
	p := &PolicyProgress{Ref: observe.RefTo(policy), NextWindow: policy.Status.NextWindow, Stages: []*StageProgress{}}
	for _, c := range policy.Status.Conditions {
		if c.Status == metav1.ConditionFalse {
			p.Problems = append(p.Problems, c.Message)
		}
	}
	return p
}

func (r *Report) add(policy *PolicyProgress, ofCluster Place, poolStage int, progress *PoolProgress) {
	spec := &ofCluster.Policy.Spec
	order := [2]int{ofCluster.Stage, poolStage}
	i := slices.IndexFunc(policy.Stages, func(s *StageProgress) bool { return s.order == order })
	if i < 0 {
		names := v1alpha1.StagePosition{ClusterStage: nameAt(spec.ClusterStages, order[0]), PoolStage: nameAt(spec.PoolStages, order[1])}
		i, policy.Stages = len(policy.Stages), append(policy.Stages, &StageProgress{StageStatus: v1alpha1.StageStatus{StagePosition: names}, Name: stageName(spec, names), order: order})
	}
	stage := policy.Stages[i]
	state := count(&stage.StageStatus, progress.Reason, &progress.record)
	if progress.Reason != v1alpha1.UpToDateReason {
		stage.Pools = append(stage.Pools, *progress)
	}
	r.Done, r.Halted = r.Done && state == v1alpha1.UpToDateReason, r.Halted || state == v1alpha1.HaltedReason
}

func nameAt(stages []v1alpha1.Stage, i int) string {
	if i == controlPlaneIndex {
		return v1alpha1.ControlPlaneStage
	} else if i < len(stages) {
		return stages[i].Name
	}
	return ""
}

// Waits says what each policy would have a pool wait for, if it were changed now.
func Waits(pool *observe.Pool) (waits []string) {
	for _, policy := range pool.RolloutPolicies() {
		waits = append(waits, describeTurn(pool.Cluster, policy, stageOf(policy.Spec.PoolStages, pool.Object.GetLabels())))
	}
	return waits
}

// ControlPlaneWaits does the same for a control plane.
func ControlPlaneWaits(c *observe.Cluster) (waits []string) {
	for _, policy := range c.ControlPlanePolicies() {
		waits = append(waits, describeTurn(c, policy, controlPlaneIndex))
	}
	return waits
}

func describeTurn(c *observe.Cluster, policy *v1alpha1.RolloutPolicy, poolStage int) string {
	spec := &policy.Spec
	text := "It waits for its turn under RolloutPolicy " + policy.Name
	if stage := stageName(spec, v1alpha1.StagePosition{
		ClusterStage: nameAt(spec.ClusterStages, stageOf(spec.ClusterStages, c.Object.Labels)), PoolStage: nameAt(spec.PoolStages, poolStage),
	}); stage != "" {
		text += ", in the stage " + stage
	}
	if times, errs := calendar.New(spec); len(errs) == 0 && !times.At(c.Now).Open {
		text += ", and not before " + times.At(c.Now).Until.Format(time.RFC3339)
	}
	return text
}
