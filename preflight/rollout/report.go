package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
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
	// WindowOpens is when Machines may next be replaced. While they may, WindowCloses is until when.
	WindowOpens  time.Time `json:"windowOpens,omitzero"`
	WindowCloses time.Time `json:"windowCloses,omitzero"`
	FreezeEnds   time.Time `json:"freezeEnds,omitzero"`
	// EarliestFinish is when the last stage will have passed at best, given the Assumptions.
	EarliestFinish time.Time `json:"earliestFinish,omitzero"`
	Assumptions    []string  `json:"assumptions,omitempty"`
	// Halt says what halts its run.
	Halt string `json:"halt,omitempty"`
	// Problems are the messages of its conditions that are False.
	Problems []string `json:"problems,omitempty"`
	// Upgrading names the clusters whose control plane is upgrading, or that have yet to pass an edit on to their pools.
	Upgrading []string         `json:"upgrading,omitempty"`
	Stages    []*StageProgress `json:"stages"`

	policy *v1alpha1.RolloutPolicy
}

// StageProgress is the progress of one pool stage in all the clusters of one cluster stage.
type StageProgress struct {
	v1alpha1.StageStatus
	Name string `json:"name"`
	// Members has them all, and Pools those that are not up to date.
	Members []*PoolProgress `json:"members"`
	Pools   []*PoolProgress `json:"pools,omitempty"`

	order [2]int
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
		p.estimateFinish(p.policy, clusters[0].Now)
		report.Policies = append(report.Policies, *p)
	}
	slices.SortFunc(report.Policies, func(a, b PolicyProgress) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return report
}

func progressOfPolicy(policy *v1alpha1.RolloutPolicy) *PolicyProgress {
	p := &PolicyProgress{Ref: observe.RefTo(policy), NextWindow: policy.Status.NextWindow, Halt: policy.Status.Halt, Stages: []*StageProgress{}, policy: policy}
	for _, c := range policy.Status.Conditions {
		if c.Status == metav1.ConditionFalse {
			p.Problems = append(p.Problems, c.Message)
		}
	}
	return p
}

func (r *Report) add(policy *PolicyProgress, ofCluster Place, poolStage int, member *PoolProgress) {
	spec := &ofCluster.Policy.Spec
	order := [2]int{ofCluster.Stage, poolStage}
	i := slices.IndexFunc(policy.Stages, func(s *StageProgress) bool { return s.order == order })
	if i < 0 {
		names := v1alpha1.StagePosition{ClusterStage: nameAt(spec.ClusterStages, order[0]), PoolStage: nameAt(spec.PoolStages, order[1])}
		i, policy.Stages = len(policy.Stages), append(policy.Stages, &StageProgress{StageStatus: v1alpha1.StageStatus{StagePosition: names}, Name: stageName(spec, names), order: order})
	}
	stage, progress := policy.Stages[i], new(*member)
	progress.clusterStage, progress.poolStage, stage.Members = order[0], order[1], append(stage.Members, progress)
	state := count(&stage.StageStatus, progress.Reason, &progress.record)
	if progress.Reason != v1alpha1.UpToDateReason {
		stage.Pools = append(stage.Pools, progress)
	}
	r.Done, r.Halted = r.Done && state == v1alpha1.UpToDateReason, r.Halted || state == v1alpha1.HaltedReason
}

func nameAt(stages []v1alpha1.Stage, i int) string {
	if i == controlPlaneIndex {
		return v1alpha1.ControlPlaneStage
	}
	return stageAt(stages, i).Name
}
