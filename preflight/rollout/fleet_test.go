package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// fleet plays the scheduler's part on facts that a test makes up: it stores each plan, and asks again.
type fleet struct {
	policies []*v1alpha1.RolloutPolicy
	clusters []*Cluster
	runs     map[client.ObjectKey]*v1alpha1.RolloutRun
	now      time.Time
	plan     Plan
}

func newFleet(specs ...v1alpha1.RolloutPolicySpec) *fleet {
	f := &fleet{runs: map[client.ObjectKey]*v1alpha1.RolloutRun{}, now: time.Date(2027, 1, 9, 12, 0, 0, 0, time.UTC)}
	for i, spec := range specs {
		spec.SettleSeconds = cmp.Or(spec.SettleSeconds, new(int32(0)))
		f.policies = append(f.policies, &v1alpha1.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprint("p", i)}, Spec: spec})
	}
	return f
}

// stages takes each stage's soak in seconds. They are named s0, s1 and so on.
func stages(soaks ...int32) (list []v1alpha1.Stage) {
	for i, soak := range soaks {
		list = append(list, v1alpha1.Stage{Name: fmt.Sprint("s", i), SoakSeconds: soak})
	}
	return list
}

// places takes a stage for each policy, or -1 for one that does not select the member.
func (f *fleet) places(indexes []int) (places []Place) {
	for i, stage := range indexes {
		if stage >= 0 {
			places = append(places, Place{f.policies[i], stage})
		}
	}
	return places
}

func (f *fleet) cluster(name string, stages ...int) *Cluster {
	c := &Cluster{Key: client.ObjectKey{Namespace: "ns", Name: name}, Stages: f.places(stages)}
	f.clusters = append(f.clusters, c)
	return c
}

// pool adds one that has just been changed.
func (f *fleet) pool(c *Cluster, name string, stages ...int) *Member {
	p := &Member{Ref: preflight.Ref{Kind: "MachineDeployment", Namespace: "ns", Name: name}, Stages: f.places(stages), Selected: true, AtOnce: 9, Template: "old"}
	c.Members = append(c.Members, p)
	f.edit(p, "new")
	return p
}

func (f *fleet) edit(p *Member, template observe.Template) {
	p.From, p.Template, p.Changed, p.Outdated, p.Health = cmp.Or(p.From, p.Template), template, f.now, true, Health{}
}

func (f *fleet) finish(p *Member) {
	p.From, p.Outdated, p.Replacing, p.Machines, p.Available = "", false, false, 9, 9
}

func (f *fleet) run() *v1alpha1.RolloutRunSpec {
	return &f.runs[client.ObjectKeyFromObject(f.policies[0])].Spec
}

func (f *fleet) fail(p *Member, machines ...string) {
	for _, name := range machines {
		p.Unhealthy = append(p.Unhealthy, Unhealthy{Name: name, Since: f.now, Failed: true, Replaced: true})
		p.Machines, p.Available = 9, 1
	}
}

// step stores those of one plan's decisions that succeed, and reports whether any was due.
func (f *fleet) step(succeeds func() bool) (due bool) {
	f.plan = Schedule(Fleet{f.policies, f.runs, f.clusters}, f.now)
	for key, run := range f.plan.Runs {
		if succeeds() {
			f.runs[key] = &v1alpha1.RolloutRun{Spec: *run}
		}
	}
	for _, c := range f.clusters {
		for _, d := range f.plan.Members[c.Key] {
			if d.Member.ResumeAsked && !d.Member.ReadOnly || d.Record.String() != d.Member.Record.String() {
				due = true
				if succeeds() {
					d.Member.Record, d.Member.ResumeAsked = *d.Record, false
				}
			}
		}
	}
	return due
}

// after lets time pass, and returns each pool's reason once all is stored.
func (f *fleet) after(d time.Duration) map[string]string {
	f.now = f.now.Add(d)
	for rounds := 0; f.step(func() bool { return true }); rounds++ {
		if rounds > 5 {
			panic("the plan does not settle")
		}
	}
	reasons := map[string]string{}
	for _, decisions := range f.plan.Members {
		for _, d := range decisions {
			reasons[d.Member.Name] = d.Condition.Reason
		}
	}
	return reasons
}

func (f *fleet) message(p *Member) string {
	for _, decisions := range f.plan.Members {
		if i := slices.IndexFunc(decisions, func(d Decision) bool { return d.Member == p }); i >= 0 {
			return decisions[i].Condition.Message
		}
	}
	return ""
}

func (f *fleet) status(policy int) v1alpha1.RolloutPolicyStatus {
	return f.plan.Policies[client.ObjectKeyFromObject(f.policies[policy])]
}
