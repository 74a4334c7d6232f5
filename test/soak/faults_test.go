package soak

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
	"github.com/capi-preflight/cluster-api-preflight/test/soak/history"
)

const (
	// faultEvery and faultLasts are in steps. The first faults are one of each kind, in random
	// order, so that even a short run has them all.
	faultEvery = 12
	faultLasts = 6
	minSteps   = 5 * faultEvery

	probePause = 100 * time.Millisecond
)

var watched = []string{"clusters", "kubeadmcontrolplanes", "machinedeployments", "machinesets", "machines", "jobs"}

// faults kills and restarts things. Like a kubelet, it also restarts a replica that has exited.
type faults struct {
	*stage
	random *rand.Rand
	// deck holds the kinds of fault that are yet to be drawn in this round.
	deck []int

	// resume ends the stall of a watch, if there is one.
	resume func()

	// timeline says when each fault began, to set beside a violation.
	timeline []string
	// deaths are the moments at which one replica was killed while the other lived.
	deaths []time.Time

	mu sync.Mutex
	// outages are the moments at which no replica was ready.
	outages []time.Time
}

func newFaults(t *testing.T, st *stage, random *rand.Rand) *faults {
	f := &faults{stage: st, random: random, resume: func() {}}
	go func() {
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(probePause) {
			if !slices.ContainsFunc(st.manager.Replicas, func(p *sandbox.Process) bool { return p.Ready(ctx) }) {
				f.mu.Lock()
				f.outages = append(f.outages, time.Now())
				f.mu.Unlock()
			}
		}
	}()
	return f
}

// bothDown reports whether a write at that time may have been admitted with no replica ready.
func (f *faults) bothDown(at time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(f.outages, func(t time.Time) bool { return t.Sub(at).Abs() < history.InFlight })
}

// cutOff reports whether a write at that time may have been inside a replica when that was killed.
// The API server does not ask the other one, and follows the failure policy.
func (f *faults) cutOff(at time.Time) bool {
	return slices.ContainsFunc(f.deaths, func(t time.Time) bool { return at.After(t) && at.Sub(t) < history.InFlight })
}

// failedOpen returns the API server's log lines for the calls that failed open in that second, or the one before. It excuses nothing, but
// tells a call that was not answered from a wrong answer.
func (f *faults) failedOpen(at time.Time) string {
	const stamp = "0102 15:04:05"
	log, err := os.ReadFile(f.Sandbox.APIServerLog())
	f.Must(err)
	lines := regexp.MustCompile(fmt.Sprintf(`(?m)^W(%s|%s).*failing open.*$`, at.Add(-time.Second).Format(stamp), at.Format(stamp)))
	return strings.Join(lines.FindAllString(string(log), -1), "\n")
}

// step starts or ends a fault when one is due, and returns its name.
func (f *faults) step(step int) string {
	switch phase := step % faultEvery; {
	case phase < faultEvery-faultLasts:
		f.heal()
		return ""
	case phase > faultEvery-faultLasts:
		return ""
	}
	kinds := []struct {
		name  string
		cause func()
	}{
		{"FAULT leader killed", f.killLeader},
		{"FAULT both replicas killed", func() {
			for _, replica := range f.manager.Replicas {
				f.Must(replica.Kill())
			}
		}},
		{"FAULT API server restarted", func() { f.Must(f.Sandbox.RestartAPIServer()) }},
		{"FAULT Cluster API killed", func() { f.Must(f.Sandbox.Core.Kill()) }},
		{"FAULT a watch stalled", func() { f.resume = f.manager.Relay.Stall(watched[f.random.IntN(len(watched))]) }},
	}
	if len(f.deck) == 0 {
		f.deck = f.random.Perm(len(kinds))
	}
	kind := kinds[f.deck[0]]
	f.deck = f.deck[1:]
	f.timeline = append(f.timeline, time.Now().Format(time.StampMilli)+" "+kind.name)
	kind.cause()
	return kind.name
}

// killLeader kills the first replica if neither leads yet.
func (f *faults) killLeader() {
	victim := f.manager.Replicas[0]
	if metrics, err := f.manager.Replicas[1].Metrics(f.Ctx); err == nil && metrics.Sum("leader_election_master_status") > 0 {
		victim = f.manager.Replicas[1]
	}
	f.deaths = append(f.deaths, time.Now())
	f.Must(victim.Kill())
}

func (f *faults) heal() {
	f.resume()
	for _, p := range append([]*sandbox.Process{f.Sandbox.Core}, f.manager.Replicas...) {
		if !p.Running() {
			f.Must(p.Start(f.Ctx))
		}
	}
}

// persist repeats writes until they go through. A leader can lose its lease to the last fault, and exit some seconds after it. Under
// the strict policy that fails the calls that it was answering.
func (f *faults) persist(write func(*drive.Env)) {
	f.EventuallyWithOffset(1, func(g Gomega) {
		f.heal()
		write(&drive.Env{Gomega: g, Ctx: f.Ctx, Sandbox: f.Sandbox, Client: f.Client, Namespace: f.Namespace})
	}).Should(Succeed())
}
