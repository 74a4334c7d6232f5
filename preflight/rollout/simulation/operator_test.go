package simulation

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/schedule"
)

// operator does at random what the people of a busy fleet do.
type operator struct {
	scene
	*rand.Rand
	// shieldedFrom has, for each bad value, the first stage that must never get it.
	shieldedFrom map[string]int
	commits      int
	frozen       bool
	// reverted says that members may be going back, which needs no place under a limit.
	reverted bool
	// before has what each member wanted before the last commit.
	before map[*member]spec
}

func stageOf(m *member) int {
	return slices.Index([]string{"dev", "stg", "prd"}, m.cluster.Labels["env"])
}

func newOperator(t *testing.T, seed uint64) *operator {
	o := &operator{Rand: rand.New(rand.NewPCG(seed, 0)), shieldedFrom: map[string]int{}}
	var words []string
	for i, name := range []string{"dev", "stg", "stg2", "prd", "prd2"} {
		sort := []string{"", "", "@", "+"}[o.IntN(4)]
		words = append(words, fmt.Sprintf("%s%s:%scp*1 %[1]s%[2]s:w%[4]d*%d", name, sort, name, i, 1+o.IntN(2)))
		if o.IntN(2) == 0 {
			words = append(words, fmt.Sprintf("%s%s:can%d*1", name, sort, i))
		}
	}
	p := policy("fleet", o.Int32N(5), o.Int32N(15), 0)
	p.Spec.PoolStages[0].SoakSeconds, p.Spec.HistoryLimit = 60*o.Int32N(5), 2
	if o.IntN(2) == 0 {
		approval(&p.Spec)
	}
	if o.IntN(2) == 0 {
		oneCluster(&p.Spec)
	}
	policies := []*v1alpha1.RolloutPolicy{p}
	if o.IntN(2) == 0 {
		// It has the opposite order, and so is overruled.
		second := policy("second", 2, 2, 2)
		slices.Reverse(second.Spec.ClusterStages)
		policies = append(policies, second)
	}
	o.scene = scene{newWorld(strings.Join(words, " "), policies...), p, NewWithT(t)}
	for _, c := range o.clusters {
		c.tool = []string{flux, helm}[o.IntN(2)]
	}
	o.created = o.checkMachine
	return o
}

func (o *operator) checkMachine(m *member, made spec) {
	for _, value := range made {
		if from, bad := o.shieldedFrom[value]; bad {
			o.Expect(stageOf(m)).To(BeNumerically("<", from), "%s has taken %s, which an earlier stage had too", m.name, value)
		}
		if m.md != nil && len(m.machines) > 0 && o.frozen && m.firstWith[value].IsZero() {
			o.Expect(value).To(BeEmpty(), "%s has taken this in a freeze", m.name)
		}
	}
}

func (o *operator) checkLimit() bool {
	rolling := sets.New[client.ObjectKey]()
	for key, decisions := range o.plan.Members {
		for _, d := range decisions {
			if d.Phase == v1alpha1.RollingPhase && d.Member.Outdated && !d.State.Revert && !d.State.OutOfTurn {
				rolling.Insert(key)
			}
		}
	}
	if limit := o.p.Spec.MaxConcurrentClusters; limit != nil && !o.reverted {
		o.Expect(len(rolling)).To(BeNumerically("<=", *limit))
	}
	return false
}

func (o *operator) pools() []*member {
	return slices.DeleteFunc(slices.Clone(o.members), func(m *member) bool { return m.md == nil })
}

func (o *operator) anyPool() *member { return o.pools()[o.IntN(len(o.pools()))] }

// commit gives some members a new value, which may be another one in each cluster.
func (o *operator) commit(field int, bad, regional bool, members []*member) {
	o.commits++
	first := stageOf(slices.MinFunc(members, func(a, b *member) int { return stageOf(a) - stageOf(b) }))
	o.before = map[*member]spec{}
	for _, m := range members {
		value := fmt.Sprint("c", o.commits)
		if field == version {
			value = fmt.Sprint("v1.31.", o.commits)
		} else if regional {
			value += "-" + m.cluster.Name
		}
		if bad {
			o.bad[value], o.shieldedFrom[value] = 0, first+1
		}
		o.before[m] = m.want
		o.set(field, value, m.name)
	}
}

func (o *operator) controlPlanes() []*member {
	return slices.DeleteFunc(slices.Clone(o.members), func(m *member) bool { return m.md != nil })
}

func (o *operator) act() {
	field, bad, regional := image+o.IntN(3), o.IntN(3) == 0, o.IntN(2) == 0
	switch m := o.anyPool(); o.IntN(15) {
	case 0, 1, 2:
		o.commit(field, bad, regional, o.pools())
	case 3, 4:
		o.commit(field, bad, false, []*member{m})
	case 5:
		o.commit(field, bad, regional, o.controlPlanes())
	case 6:
		o.commit(version, false, false, o.members)
	case 7:
		for _, m := range o.pools() {
			for field := image; field <= files && o.before[m] != (spec{}); field++ {
				o.set(field, o.before[m][field], m.name)
			}
		}
		o.reverted = true
	case 8:
		o.pause(m.name, !ptr.Deref(m.md.Spec.Paused, false))
	case 9:
		o.note("%s is scaled", m.name)
		m.replicas = 1 + o.Int32N(3)
	case 10:
		if o.frozen = !o.frozen; o.frozen {
			o.freeze(o.p)
		} else {
			o.thaw(o.p)
		}
	case 11, 12:
		o.approve()
	case 13:
		o.note("the manager is down for a while")
		o.down = true
		o.commit(field, bad, regional, o.pools())
		o.run(1 + o.IntN(8))
		o.down = false
	case 14:
		if m.cluster.class == nil && strings.HasPrefix(m.name, "can") {
			o.remove(m.name)
		}
	}
	// Edits of one field that come within the settle time are taken for one change.
	o.until(4+o.IntN(20), o.checkLimit)
}

// settle ends every wait that is a person's choice.
func (o *operator) settle() {
	o.frozen = false
	o.thaw(o.p)
	for _, m := range o.pools() {
		o.pause(m.name, false)
	}
	for range 8 {
		o.run(60)
		o.approve()
	}
}

// speaker returns the member that says why one is behind. A pool that has all but a version which its topology has yet to take waits for
// nothing itself.
func (m *member) speaker() *member {
	inTopology := m.want
	if inTopology[version] = m.cluster.Spec.Topology.Version; m.cluster.class != nil && !slices.ContainsFunc(m.machines, func(x *machine) bool { return x.spec != inTopology }) {
		return m.cluster.controlPlane
	}
	return m
}

var seeds = flag.Uint64("seeds", 12, "how many fleets to operate")

func TestABusyFleetIsSafeAndLive(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			o := newOperator(t, seed)
			defer o.logIfFailed(t)
			for range 12 {
				o.act()
			}

			o.settle()
			needsSomeone := slices.ContainsFunc(o.members, func(m *member) bool {
				return m.condition.Reason == v1alpha1.HaltedReason || m.condition.Reason == v1alpha1.UntriedReason
			})
			for _, m := range o.members {
				if m.behind() {
					o.Expect(needsSomeone && m.speaker().condition.Status == metav1.ConditionFalse).To(BeTrue(), "%s neither ends nor says whom it needs", m.name)
					o.Expect(o.plan.Policies[client.ObjectKeyFromObject(o.p)].Attention).NotTo(BeEmpty())
				}
			}

			// A commit that replaces every value is all that it takes.
			for field := range original {
				o.commit(field, false, false, o.members)
			}
			o.settle()
			// But a topology takes no version until its pools have the last, which the earlier stages' pools may have skipped, or failed with.
			for range o.clusters {
				if slices.ContainsFunc(o.pools(), func(m *member) bool {
					haltedByVersion := m.condition.Reason == v1alpha1.HaltedReason && strings.HasPrefix(m.condition.Message, "Its change of `version` is like")
					return (m.condition.Reason == v1alpha1.UntriedReason || haltedByVersion) && m.cluster.class != nil && m.cluster.controlPlane.condition.Reason == v1alpha1.HeldReason
				}) {
					// The command resumes every policy of its namespace.
					for _, p := range o.policies {
						o.decide(p, v1alpha1.ResumeAction, "")
					}
					o.settle()
				}
			}
			for _, m := range o.members {
				o.Expect(m.behind()).To(BeFalse(), "%s should have rolled", m.name)
				o.Expect(m.condition.Reason).To(Equal(v1alpha1.UpToDateReason), m.name)
			}
			o.Expect(schedule.OpenRun(o.runs[client.ObjectKeyFromObject(o.p)])).To(BeNil())
		})
	}
}

func TestWhatIsStoredStopsGrowing(t *testing.T) {
	play(t, "with a stream of good and bad images", "stg:can*1 stg:s*1 prd:w*1", func(s scene) {
		size := func() int {
			text, err := json.Marshal(slices.Concat(s.stored(s.cluster("stg")), []client.Object{s.states[s.cluster("prd")]}))
			s.Expect(err).NotTo(HaveOccurred())
			return len(text)
		}
		var sizes []int
		for n := range 180 {
			value := fmt.Sprint("n", 1000+n)
			if n%3 != 0 {
				s.bad[value] = 0
			}
			s.image(value, "can s w")
			s.run([]int{40, 10, 10}[n%3])
			sizes = append(sizes, size())
		}
		s.Expect(sizes[179]).To(BeNumerically("~", sizes[89], 200))
		s.Expect(s.took("w", "n1177")).To(BeTrue())
	})
}
