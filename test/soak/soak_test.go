// Package soak makes seeded random changes and faults in a sandbox, and checks the history.
//
// SOAK_SEED picks the sequence of steps, and SOAK_TIME how long they go on. A seed repeats the
// choices, but not the timing of the controllers that answer them. SOAK_LAG makes each of our watches late.
// SOAK_RACE=false leaves out the race detector, which otherwise takes half of the CPU.
package soak

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
	"github.com/capi-preflight/cluster-api-preflight/test/soak/history"
)

func TestSoak(t *testing.T) {
	if testing.Short() {
		t.Skip("make test-e2e runs this")
	}
	ctrl.SetLogger(logr.Discard())
	sandbox.ExitWithParent()
	g := NewWithT(t)
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK_TIME"), "30s"))
	g.Expect(err).NotTo(HaveOccurred())
	lag, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK_LAG"), "0"))
	g.Expect(err).NotTo(HaveOccurred())
	// The short run in `make test-e2e` is always the same. A long one explores, unless told otherwise.
	seed := uint64(1)
	if text := os.Getenv("SOAK_SEED"); text != "" {
		seed, err = strconv.ParseUint(text, 10, 64)
		g.Expect(err).NotTo(HaveOccurred())
	} else if os.Getenv("SOAK_TIME") != "" {
		seed = rand.Uint64N(1e6)
	}
	t.Logf("SOAK_SEED=%d SOAK_TIME=%s SOAK_LAG=%s", seed, length, lag)

	t.Run("the checker can fail", func(t *testing.T) { checkerFindsWhatEachGatePrevents(t, ownSandbox(t, false)) })
	t.Run("Audit", func(t *testing.T) {
		soakUnderAudit(t, ownSandbox(t, false), rand.New(rand.NewPCG(seed, 2)), length, lag)
	})
	for i, policy := range []string{"Ignore", "Fail"} {
		t.Run(policy, func(t *testing.T) {
			// One of the two runs beside the built-in checks, and the next seed swaps them.
			soak(t, ownSandbox(t, (seed+uint64(i))%2 == 1), policy, rand.New(rand.NewPCG(seed, uint64(i))), length, lag)
		})
	}
}

// ownSandbox lets a test run beside the others, and still restart what it likes.
func ownSandbox(t *testing.T, builtInChecks bool) *sandbox.Sandbox {
	t.Parallel()
	g := NewWithT(t)
	s, err := sandbox.Start(t.Context(), sandbox.Options{CoreGates: fmt.Sprintf("%s,MachineSetPreflightChecks=%t", sandbox.Instead, builtInChecks)})
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { g.Expect(s.Stop()).To(Succeed()) })
	return s
}

// stage is a namespace with a manager, a hook at each point and a recorder.
type stage struct {
	*drive.Env
	manager  *sandbox.Manager
	recorder *history.Recorder
}

func newStage(t *testing.T, s *sandbox.Sandbox, namespace string, options sandbox.ManagerOptions) *stage {
	st := &stage{Env: drive.New(context.Background(), NewWithT(t), s, namespace)}
	store, err := s.Etcd()
	st.Must(err)
	t.Cleanup(func() { st.Must(store.Close()) })
	st.recorder = history.Record(t.Context(), store, namespace)

	options.Namespace = namespace
	st.manager, err = s.StartManager(st.Ctx, options)
	st.Must(err)
	t.Cleanup(func() {
		st.Must(st.manager.Stop())
		for _, replica := range st.manager.Replicas {
			log, err := os.ReadFile(replica.Log)
			st.Must(err)
			st.Expect(regexp.MustCompile(`(?s)(WARNING: DATA RACE|panic).{0,1000}`).FindString(string(log))).To(BeEmpty())
		}
	})
	for _, point := range v1alpha1.Points() {
		st.Create(st.NewHook(hookAt(point), point, drive.WithJob(corev1.PodSucceeded), func(spec *v1alpha1.MachineHookSpec) { spec.TimeoutSeconds = 86400 }))
	}
	return st
}

func hookAt(point v1alpha1.Point) string { return strings.ToLower(string(point)) }

func (st *stage) check() ([]history.Violation, []string) {
	writes, err := st.recorder.Writes()
	st.Must(err)
	return history.Check(writes)
}

// checkerFindsWhatEachGatePrevents provokes each violation with one gate off, and expects just that gate's.
func checkerFindsWhatEachGatePrevents(t *testing.T, s *sandbox.Sandbox) {
	for name, test := range map[string]struct {
		gates  feature.Gates
		broken []string
	}{
		"checks":   {feature.Gates{UpgradeGuard: true, Hooks: true}, []string{"created", "removed", "PreUpgrade"}},
		"guard":    {feature.Gates{Holds: true, Hooks: true}, []string{"stranded"}},
		"hooks":    {feature.Gates{Holds: true, UpgradeGuard: true}, []string{"PreUpgrade", "PreSchedule", "PostSchedule", "PreDrain", "PreTerminate"}},
		"rollouts": {feature.Gates{Holds: true, UpgradeGuard: true, Hooks: true}, []string{"freeze", "control plane freeze"}},
	} {
		t.Run("without "+name, func(t *testing.T) {
			t.Parallel()
			st := newStage(t, s, "without-"+name, sandbox.ManagerOptions{Gates: test.gates})
			c := st.Cluster("a", "v1.31.0")
			p := c.Pool("w", "v1.28.0", 2, drive.Rolling(0, 1)).Settle(2, "v1.28.0")
			if name == "rollouts" {
				st.Create(&v1alpha1.RolloutPolicy{ObjectMeta: st.Meta("policy")})
				setFrozen(st.Env, true)
				st.Consistently(p.Names).Should(HaveLen(2), "the freeze and the Machines' health become old enough to count")
			}
			c.BeginUpgrade("v1.31.1")
			_ = c.TryUpgrade("v1.32.0") // Only with the guard off is it admitted.
			p.SetVersion("v1.31.0")
			if name == "hooks" || name == "rollouts" {
				c.Finish()
			}

			broken := func() (kinds []string) {
				violations, _ := st.check()
				for _, v := range violations {
					kinds = append(kinds, v.Kind)
				}
				slices.Sort(kinds)
				return slices.Compact(kinds)
			}
			st.Eventually(broken).Should(ConsistOf(test.broken))
			st.Consistently(broken).Should(ConsistOf(test.broken))
			writes, _ := st.recorder.Writes()
			st.Expect(history.Interference(writes)).NotTo(BeEmpty(), "the audit's check can fail too")
		})
	}
}

// stir takes random steps, with faults among them, and then ends the faults.
func stir(t *testing.T, s *sandbox.Sandbox, policy string, random *rand.Rand, length, lag time.Duration, args ...string) (*stage, *users, *faults, map[string]int) {
	var manager string
	if os.Getenv("SOAK_RACE") != "false" {
		var err error
		manager, err = s.Paths.RaceManager(t.Context())
		NewWithT(t).Expect(err).NotTo(HaveOccurred())
	}
	st := newStage(t, s, strings.ToLower(policy), sandbox.ManagerOptions{
		Gates: sandbox.AllGates, Replicas: 2, FailurePolicy: policy, Path: manager, Relayed: true, Lag: lag,
		Args: append(args, "--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=5s", "--leader-elect-retry-period=1s"),
	})
	// A cluster of many pools takes minutes to roll, which only a long run has.
	users, faults := newUsers(st, random, min(3+int(length/(20*time.Second)), 16)), newFaults(t, st, random)
	steps := map[string]int{}
	for step, end := 0, time.Now().Add(length); step < minSteps || time.Now().Before(end); step++ {
		time.Sleep(stepPause)
		for _, did := range []string{faults.step(step), users.step()} {
			steps[did]++
		}
	}
	faults.heal()
	delete(steps, "")
	return st, users, faults, steps
}

func soak(t *testing.T, s *sandbox.Sandbox, policy string, random *rand.Rand, length, lag time.Duration) {
	st, users, faults, steps := stir(t, s, policy, random, length, lag)
	faults.persist(users.relent)

	violations, unsettled := st.settle(func() { faults.persist(users.helpAlong) })
	// A person may delete any Machine, even one whose remediation is held.
	violations = slices.DeleteFunc(violations, func(v history.Violation) bool { return slices.Contains(users.deleted, v.Remediated) })
	excuse := func(failedOpen func(history.Violation) bool) int {
		before := len(violations)
		violations = slices.DeleteFunc(violations, func(v history.Violation) bool { return policy == "Ignore" && v.MayFailOpen() && failedOpen(v) })
		return before - len(violations)
	}
	bothDown := excuse(func(v history.Violation) bool { return faults.bothDown(v.At) })
	// Two calls look after a Machine's hooks, so the loss of one is no excuse.
	cutOff := excuse(func(v history.Violation) bool { return v.Promise != history.HooksFirst && faults.cutOff(v.At) })
	writes, _ := st.recorder.Writes()
	t.Logf("%s: %d writes, %d violations with both replicas down, %d as one was killed, steps: %v", policy, len(writes), bothDown, cutOff, steps)
	t.Logf("%s: the slowest Machine took %s from its request to etcd", policy, history.SlowestCreation(writes).Round(time.Second))
	for _, v := range violations {
		t.Logf("%s\nAround then the API server gave up on these calls:\n%s", v.Detail, faults.failedOpen(v.At))
	}
	st.Expect(violations).To(BeEmpty(), "under failurePolicy %s, with:\n%s", policy, strings.Join(faults.timeline, "\n"))
	st.Expect(unsettled).To(BeEmpty(), "everything should settle once the causes are gone")
}

// settle waits until nothing is left to do, and otherwise returns what is. Pools roll in turn, so the time that takes depends on how many
// wait and on the machine. It gives up at a limit, or sooner if the list has stopped getting shorter.
func (st *stage) settle(help func()) (violations []history.Violation, unsettled []string) {
	const patience, limit = 5 * time.Minute, 12 * time.Minute
	began := time.Now()
	for fewest, since := math.MaxInt, began; ; time.Sleep(2 * time.Second) {
		help()
		if violations, unsettled = st.check(); len(unsettled) < fewest {
			fewest, since = len(unsettled), time.Now()
		}
		if fewest == 0 || time.Since(since) > patience || time.Since(began) > limit {
			return violations, unsettled
		}
	}
}
