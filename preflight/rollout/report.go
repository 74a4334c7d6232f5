package rollout

import (
	"cmp"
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
	// Done says that no cluster is upgrading, and that every pool has rolled and soaked, or is paused.
	Done   bool `json:"done"`
	Halted bool `json:"halted"`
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
}

// UnreportedReason means that the manager has yet to say what a pool waits for.
const UnreportedReason = "Unreported"

// ProgressOf returns nil for a pool that is not governed.
func ProgressOf(pool *observe.Pool) *PoolProgress {
	if !pool.Governed() {
		return nil
	}
	facts := memberOf(pool)
	p := &PoolProgress{Ref: pool.Ref(), Cluster: pool.Cluster.Key.Name, UpToDate: Available(pool.Staged()), Replicas: pool.Replicas()}
	if facts.Record.Template == facts.Template && !facts.ResumeAsked {
		p.Failures, p.Halted = facts.Record.Failures, facts.Record.Halted
	}
	switch c := conditions.Get(pool.Deployment, v1alpha1.RolloutAdmittedCondition); {
	case !facts.Outdated && facts.Record.Template == "":
		p.Reason = v1alpha1.UpToDateReason
	case c == nil || c.Reason == v1alpha1.UpToDateReason:
		p.Reason, p.Message = UnreportedReason, "The manager has not reported on this change. If that lasts, it is down, or its RolloutControl gate is off"
	case c.Reason == v1alpha1.PausedReason && !facts.Paused:
		p.Reason, p.Message = UnreportedReason, "The manager has not reported on the end of the pause"
	default:
		p.Reason, p.Message = c.Reason, c.Message
	}
	return p
}

// ReportOn sums up some clusters.
func ReportOn(clusters []*observe.Cluster) Report {
	report, policies := Report{Done: true}, map[preflight.Ref]*PolicyProgress{}
	for _, c := range clusters {
		facts := cmp.Or(Gather(c), &Cluster{})
		// A topology's edit reaches its pools a moment later.
		upgrading := facts.Upgrading || c.Object.Spec.Topology.IsDefined() && c.Object.Status.ObservedGeneration < c.Object.Generation
		for _, place := range facts.Stages {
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
		names := v1alpha1.StageStatus{ClusterStage: nameAt(spec.ClusterStages, order[0]), PoolStage: nameAt(spec.PoolStages, order[1])}
		i, policy.Stages = len(policy.Stages), append(policy.Stages, &StageProgress{StageStatus: names, Name: stageName(spec, names), order: order})
	}
	stage, progress := policy.Stages[i], ProgressOf(pool)
	state := count(&stage.StageStatus, progress.Reason, progress.Halted)
	if progress.Reason != v1alpha1.UpToDateReason {
		stage.Pools = append(stage.Pools, *progress)
	}
	r.Done, r.Halted = r.Done && state == v1alpha1.UpToDateReason, r.Halted || progress.Halted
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
		if stage := stageName(spec, v1alpha1.StageStatus{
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
