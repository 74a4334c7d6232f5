package preflight_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hold"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
	"github.com/capi-preflight/cluster-api-preflight/preflight/upgrade"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

// model plays one cluster's way to a new minor. Every "may I?" goes to the real rules. The model only
// does what they allow, so if it stops short of its goal, some waits have formed a cycle.
type model struct {
	world *fixture.World
	pool  *fixture.Pool
	// running and desired are the control plane's minors, and goal is where its owner wants it and the pool.
	running, desired, goal int
	poolEdited             bool
}

func minor(n int) string { return fmt.Sprintf("v1.%d.0", n) }

// editPool is the owner's one edit of the pool.
func (u *model) editPool() bool {
	if u.poolEdited {
		return false
	}
	u.poolEdited = true
	u.pool.Roll(minor(u.goal), 1)
	return true
}

// raiseControlPlane is the owner's edit, which a GitOps tool retries. Told to roll the pool elsewhere first, they do.
func (u *model) raiseControlPlane() bool {
	if u.running != u.desired || u.desired == u.goal {
		return false
	}
	next, _ := preflight.ParseVersion(minor(u.desired + 1))
	refusal := upgrade.JudgeControlPlane(u.world.Read(), next).Refusal
	switch {
	case refusal == "":
		u.desired++
		u.world.Upgrading(minor(u.running), minor(u.desired))
	case strings.Contains(refusal, "roll it to "+minor(u.running)+" first"):
		u.pool.Roll(minor(u.running), 1)
		u.poolEdited = false
	default:
		return false
	}
	return true
}

func (u *model) finishControlPlane() bool {
	moved := u.running != u.desired
	u.running = u.desired
	u.world.Upgrading(minor(u.running), minor(u.desired))
	return moved
}

// roll creates the new Machine, and once that is there removes the old ones.
func (u *model) roll() bool {
	pool, current := u.pool.Read(), u.pool.Sets[len(u.pool.Sets)-1]
	if len(pool.Target().Machines) == 0 {
		allowed := hold.JudgeCreation(pool.Target()).Refusal == ""
		if allowed {
			u.pool.Fill(current, 1)
		}
		return allowed
	}
	if len(u.pool.Sets) == 1 || pool.Target().Verdict().Held() {
		return false
	}
	for _, ms := range u.pool.Sets[:len(u.pool.Sets)-1] {
		u.world.Remove(ms)
	}
	for _, m := range u.pool.Machines[:len(u.pool.Machines)-1] {
		u.world.Remove(m)
	}
	// A pool's MachineSets are named by their count, so the next must not take this one's name.
	current.Name, u.pool.Machines[len(u.pool.Machines)-1].OwnerReferences[0].Name = "w-1", "w-1"
	u.pool.Sets = []*clusterv1.MachineSet{current}
	return true
}

// runHooks has every Job that the state machine asks for succeed.
func (u *model) runHooks() bool {
	before, facts := maps.Clone(u.pool.MD.Annotations), hook.PoolFacts(u.pool.Read(), true)
	result := hook.Advance(facts, before, hook.NewJobs(), fixture.Now)
	result.State.Write(u.pool.MD)
	for _, task := range result.Create {
		done := hook.NewJobs(hook.Job{Name: task.Name, HookUID: task.Hook.UID, Outcome: preflight.Succeeded})
		hook.Advance(facts, u.pool.MD.Annotations, done, fixture.Now).State.Write(u.pool.MD)
	}
	return !maps.Equal(before, u.pool.MD.Annotations)
}

// docs/architecture.md lists the pairs of waits. This takes those between the checks, the guard and the
// pool's hooks through every kind of pool, with the actors' steps in seeded orders.
func TestNoOrderOfStepsLeavesAnUpgradeWaitingOnItself(t *testing.T) {
	random := rand.New(rand.NewPCG(11, 12))
	for round := range 400 {
		u := &model{world: fixture.New(minor(31)), running: 31, desired: 31, goal: 32 + random.IntN(3)}
		behind, options := random.IntN(4), []func(*clusterv1.MachineDeployment){fixture.Kubeadm}[:random.IntN(2)]
		u.pool = u.world.Pool("w", minor(31-behind), 1, options...)
		for _, point := range []v1alpha1.Point{v1alpha1.PreUpgrade, v1alpha1.PostUpgrade} {
			if random.IntN(4) > 0 {
				u.world.Hook(strings.ToLower(string(point)), point)
			}
		}
		actors := []func() bool{u.runHooks, u.roll, u.finishControlPlane, u.raiseControlPlane, u.editPool}
		for range 200 {
			random.Shuffle(len(actors), func(i, j int) { actors[i], actors[j] = actors[j], actors[i] })
			// Having been told to roll the pool first, its owner lets that end before editing it again.
			if !u.poolEdited && (u.roll() || u.runHooks()) {
				continue
			}
			if !slices.ContainsFunc(actors, func(act func() bool) bool { return act() }) {
				break
			}
		}
		pool := u.pool.Read()
		state := fmt.Sprintf("round %d: %s\n%s", round, pool.Cluster.Upgrade().Upgradeable().Message, pool.Target().Verdict().Why(preflight.Create))
		g := NewWithT(t)
		g.Expect(u.running).To(Equal(u.goal), state)
		g.Expect(pool.RolledOut() && pool.Target().Version() == minor(u.goal)).To(BeTrue(), state)
		g.Expect(hook.PendingOn(pool)).To(BeEmpty(), state)
	}
}
