package rollout

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// randomFleet has up to three policies, which may order the same pools in different ways.
func randomFleet(random *rand.Rand, policies int) (f *fleet, pools map[*Member]*Cluster) {
	limit := func() *int32 { return []*int32{nil, new(int32(1)), new(int32(2))}[random.IntN(3)] }
	soaks := func() []v1alpha1.Stage { return stages(random.Int32N(2)*600, random.Int32N(2)*600)[:random.IntN(3)] }
	var specs []v1alpha1.RolloutPolicySpec
	for range policies {
		spec := v1alpha1.RolloutPolicySpec{
			MaxConcurrentPools: limit(), MaxConcurrentClusters: limit(), PoolStages: soaks(), ClusterStages: soaks(), SettleSeconds: new(random.Int32N(2) * 30),
		}
		if random.IntN(3) == 0 {
			spec.Windows = []v1alpha1.Window{{Start: "13:00", End: "12:20"}}
		}
		specs = append(specs, spec)
	}
	f, pools = newFleet(specs...), map[*Member]*Cluster{}
	for i := range 1 + random.IntN(4) {
		var places []int
		for _, spec := range specs {
			places = append(places, random.IntN(len(spec.ClusterStages)+1))
		}
		c := f.cluster(fmt.Sprint("c", i), places...)
		for j := range 1 + random.IntN(3) {
			for k, spec := range specs {
				places[k] = random.IntN(len(spec.PoolStages)+1+min(k, 1)) - min(k, 1)
			}
			pools[f.pool(c, fmt.Sprint("c", i, "-", j), places...)] = c
		}
	}
	return f, pools
}

func (f *fleet) allPools() (pools []*Member) {
	for _, c := range f.clusters {
		pools = append(pools, c.Members...)
	}
	return pools
}

// expectWithinLimits counts stored admissions, which are what the webhooks go by.
func (f *fleet) expectWithinLimits(t *testing.T) {
	for _, policy := range f.policies {
		clusters := 0
		for _, c := range f.clusters {
			pools := 0
			for _, p := range c.Members {
				if p.Record.Granted && slices.ContainsFunc(p.Stages, func(s Place) bool { return s.Policy == policy }) {
					pools++
				}
			}
			clusters += min(pools, 1)
			if limit := policy.Spec.MaxConcurrentPools; limit != nil && pools > int(*limit) {
				t.Fatalf("%d pools of %s roll under %s", pools, c.Key, policy.Name)
			}
		}
		if limit := policy.Spec.MaxConcurrentClusters; limit != nil && clusters > int(*limit) {
			t.Fatalf("%d clusters roll under %s", clusters, policy.Name)
		}
	}
}

// disturb does one thing that people and Machines do.
func (f *fleet) disturb(random *rand.Rand, p *Member, c *Cluster, step int) {
	switch random.IntN(12) {
	case 0:
		f.edit(p, observe.Template(fmt.Sprint("t", step)))
	case 1:
		p.Paused = !p.Paused
	case 2:
		p.Held, p.AwaitsApproval = random.IntN(3) == 0, random.IntN(3) == 0
	case 3:
		c.Upgrading = random.IntN(3) == 0
	case 4:
		f.fail(p, fmt.Sprint("m", step))
	case 5:
		p.ResumeAsked = true
	case 6:
		p.ReadOnly = random.IntN(3) == 0
	case 7:
		p.Replacing = p.Record.Granted && p.Outdated
	default:
		if p.Record.Allows(p.Template, f.now) {
			f.finish(p)
		}
	}
}

// Writes fail at random, so the properties hold for every part of a plan that may be stored.
func TestNoLimitIsPassedNoStageOvertakesAndEveryRolloutEnds(t *testing.T) {
	admissions := 0
	for seed := range uint64(300) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			f, clusters := randomFleet(random, 1+int(seed%3))
			pools, finished := f.allPools(), map[*Member]time.Time{}
			for step := range 60 {
				p := pools[random.IntN(len(pools))]
				wasOutdated := p.Outdated
				f.disturb(random, p, clusters[p], step)
				if wasOutdated && !p.Outdated {
					finished[p] = f.now
				}
				f.now = f.now.Add(time.Duration(random.IntN(120)) * time.Second)

				before := map[*Member]Member{}
				for _, p := range pools {
					before[p] = *p
				}
				f.step(func() bool { return random.IntN(5) > 0 })
				f.expectWithinLimits(t)
				for _, p := range pools {
					if was := before[p].Record; p.Record.Granted && (!was.Granted || was.Template != p.Record.Template) {
						admissions++
						f.expectItsTurn(t, p, clusters, finished)
					}
				}
			}
			f.expectAllToEnd(t)
		})
	}
	NewWithT(t).Expect(admissions).To(BeNumerically(">", 500), "the runs should admit pools to judge")
}

// expectItsTurn judges a new admission. Stages are judged only under a single policy, which nothing can contradict.
func (f *fleet) expectItsTurn(t *testing.T, p *Member, clusters map[*Member]*Cluster, finished map[*Member]time.Time) {
	spec := f.policies[0].Spec
	switch clock := f.now.Format("15:04"); {
	case p.Paused || p.ReadOnly || p.Held || p.AwaitsApproval:
		t.Fatalf("%+v is admitted", p)
	case len(spec.Windows) > 0 && clock >= "12:20" && clock < "13:00":
		t.Fatalf("%s is admitted at %s", p.Name, clock)
	case f.now.Sub(p.Record.Changed) < seconds(*spec.SettleSeconds):
		t.Fatalf("%s has not settled", p.Name)
	case len(f.policies) > 1:
		return
	}
	for other, c := range clusters {
		var stage v1alpha1.Stage
		switch {
		case c.Stages[0].Stage < clusters[p].Stages[0].Stage:
			stage = spec.ClusterStages[c.Stages[0].Stage]
			if c.Upgrading {
				t.Fatalf("%s overtakes the control plane of %s", p.Name, c.Key)
			}
		case c == clusters[p] && other.Stages[0].Stage < p.Stages[0].Stage:
			stage = spec.PoolStages[other.Stages[0].Stage]
		default:
			continue
		}
		halted := other.Record.Halted && other.Record.Template == other.Template && !other.ResumeAsked && !other.Paused
		if halted || !other.Paused && (other.Outdated || f.now.Sub(finished[other]) < seconds(stage.SoakSeconds)) {
			t.Fatalf("%s overtakes %+v", p.Name, other)
		}
	}
}

// expectAllToEnd removes every cause of waiting, resumes what halts, and otherwise goes only by the plan's own alarm.
func (f *fleet) expectAllToEnd(t *testing.T) {
	for _, c := range f.clusters {
		c.Upgrading = false
		for _, p := range c.Members {
			p.Paused, p.Held, p.AwaitsApproval, p.ReadOnly, p.Unhealthy = false, false, false, false, nil
		}
	}
	var wait time.Duration
	for range 100 {
		reasons := f.after(wait)
		f.expectWithinLimits(t)
		wait = 0
		i := slices.IndexFunc(f.allPools(), func(p *Member) bool { return p.Outdated && p.Record.Allows(p.Template, f.now) })
		switch {
		case slices.Contains(slices.Collect(maps.Values(reasons)), v1alpha1.HaltedReason):
			for _, p := range f.allPools() {
				p.ResumeAsked = true
			}
		case i >= 0:
			f.finish(f.allPools()[i])
		case !slices.ContainsFunc(f.allPools(), func(p *Member) bool { return reasons[p.Name] != v1alpha1.UpToDateReason }):
			return
		case f.plan.WakeAt.IsZero():
			t.Fatalf("nothing will ever change: %v", reasons)
		default:
			wait = f.plan.WakeAt.Sub(f.now)
		}
	}
	t.Fatalf("the rollouts do not end: %v", f.after(0))
}
