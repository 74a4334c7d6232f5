package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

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
					found = append(found, fmt.Sprintf("%s %s/%s is %s (%s)", p.Kind, p.Namespace, p.Name, p.Reason, p.Message))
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

// PoolProgress is the progress of one pool.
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
	p := &PoolProgress{Ref: pool.Ref(), Cluster: pool.Cluster.Key.Name, UpToDate: Available(pool.Staged()), Replicas: pool.Replicas()}
	if m.Intended != "" && !m.Outdated {
		p.UpToDate = 0
	}
	p.explain(m, pool.Cluster, conditions.Get(pool.Deployment, v1alpha1.RolloutAdmittedCondition))
	return p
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
		facts := cmp.Or(Gather(c), &Cluster{})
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
			for _, pool := range c.Pools {
				if slices.Contains(pool.RolloutPolicies(), place.Policy) {
					report.add(policies[ref], place, pool)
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

func (r *Report) add(policy *PolicyProgress, ofCluster Place, pool *observe.Pool) {
	spec := &ofCluster.Policy.Spec
	order := [2]int{ofCluster.Stage, stageOf(spec.PoolStages, pool.Object.GetLabels())}
	i := slices.IndexFunc(policy.Stages, func(s *StageProgress) bool { return s.order == order })
	if i < 0 {
		names := v1alpha1.StagePosition{ClusterStage: nameAt(spec.ClusterStages, order[0]), PoolStage: nameAt(spec.PoolStages, order[1])}
		i, policy.Stages = len(policy.Stages), append(policy.Stages, &StageProgress{StageStatus: v1alpha1.StageStatus{StagePosition: names}, Name: stageName(spec, names), order: order})
	}
	stage, progress := policy.Stages[i], ProgressOf(pool)
	state := count(&stage.StageStatus, progress.Reason, &progress.record)
	if progress.Reason != v1alpha1.UpToDateReason {
		stage.Pools = append(stage.Pools, *progress)
	}
	r.Done, r.Halted = r.Done && state == v1alpha1.UpToDateReason, r.Halted || state == v1alpha1.HaltedReason
}

func nameAt(stages []v1alpha1.Stage, i int) string {
	if i < len(stages) {
		return stages[i].Name
	}
	return ""
}

// Waits says what each policy would have a pool wait for, if it were changed now.
func Waits(pool *observe.Pool) (waits []string) {
	for _, policy := range pool.RolloutPolicies() {
		spec := &policy.Spec
		text := "It waits for its turn under RolloutPolicy " + policy.Name
		if stage := stageName(spec, v1alpha1.StagePosition{
			ClusterStage: nameAt(spec.ClusterStages, stageOf(spec.ClusterStages, pool.Cluster.Object.Labels)),
			PoolStage:    nameAt(spec.PoolStages, stageOf(spec.PoolStages, pool.Object.GetLabels())),
		}); stage != "" {
			text += ", in the stage " + stage
		}
		if times, errs := calendar.New(spec); len(errs) == 0 && !times.At(pool.Cluster.Now).Open {
			text += ", and not before " + times.At(pool.Cluster.Now).Until.Format(time.RFC3339)
		}
		waits = append(waits, text)
	}
	return waits
}
