package view_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hold"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

// server stands in for the API server, to show what is asked of it. The sandbox tests show what that achieves.
type server struct {
	client.Reader
	hangs bool

	mu    sync.Mutex
	reads []string
}

func (s *server) Get(ctx context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	s.mu.Lock()
	s.reads = append(s.reads, key.Name)
	s.mu.Unlock()
	if s.hangs {
		<-ctx.Done()
		return ctx.Err()
	}
	return s.Reader.Get(ctx, key, obj)
}

// lagging returns a reader whose cache has the world as it is now, and whose API server has it after a change.
func lagging(w *fixture.World, change func()) (*view.Reader, *server) {
	cached := w.Snapshot()
	change()
	live := &server{Reader: w.Snapshot()}
	return &view.Reader{
		Cache: cached, Live: live, Options: w.Options, Clock: clock.RealClock{},
		Provider: func(ctx context.Context, key client.ObjectKey, obj *unstructured.Unstructured) error {
			return cached.Get(ctx, key, obj)
		},
	}, live
}

func TestAWriteIsJudgedOnItsOwnPoolAlone(t *testing.T) {
	g, w := NewWithT(t), fixture.New("v1.32.0")
	w.Hook("backup", v1alpha1.PreUpgrade)
	pools := []*fixture.Pool{w.Pool("v", "v1.31.0", 1), w.Pool("w", "v1.31.0", 1)}
	r, live := lagging(w, func() {
		for _, p := range pools {
			p.Roll("v1.32.0", 1)
		}
	})
	d, err := r.DecideOnOwner(t.Context(), fixture.NewMachine(pools[1].Sets[1], "new"), view.Query{FreshControlPlane: true}, hold.JudgeCreation)
	g.Expect(d.Refusal, err).To(ContainSubstring("PreUpgrade"))
	g.Expect(live.reads).To(Equal([]string{"cp", "w-2", "w"}))
}

func TestAControlPlaneThatCameWithTheRequestIsNotReadAgain(t *testing.T) {
	for _, otherVersion := range []bool{false, true} {
		g, w := NewWithT(t), fixture.New("v1.31.0")
		r, live := lagging(w, func() { w.Upgrading("v1.31.1", "v1.31.1") })
		stored := w.ControlPlane.DeepCopy()
		if otherVersion {
			stored.SetAPIVersion(stored.GroupVersionKind().Group + "/v1alpha1")
		}
		d, err := r.Decide(t.Context(), view.Query{Cluster: fixture.Key, FreshControlPlane: true, StoredControlPlane: stored},
			func(c *observe.Cluster) preflight.Decision { return preflight.Warn("%s", c.ControlPlane.Summary()) })
		g.Expect(d.Warnings, err).To(ConsistOf("v1.31.1"))
		g.Expect(slices.Contains(live.reads, "cp")).To(Equal(otherVersion))
	}
}

func TestStandingDownNeverRestsOnTheCache(t *testing.T) {
	refuse := func(*observe.Cluster) preflight.Decision { return preflight.Refuse("no") }
	for name, row := range map[string]struct{ before, after func(*fixture.World) }{
		"paused":   {func(w *fixture.World) { w.Cluster.Spec.Paused = new(true) }, func(w *fixture.World) { w.Cluster.Spec.Paused = nil }},
		"filtered": {func(w *fixture.World) { w.Cluster.Labels[clusterv1.WatchLabel] = "" }, func(w *fixture.World) { w.Cluster.Labels[clusterv1.WatchLabel] = "blue" }},
		"missing":  {func(w *fixture.World) { w.Remove(w.Cluster) }, func(w *fixture.World) { w.Add(w.Cluster) }},
	} {
		for _, ended := range []bool{false, true} {
			g, w := NewWithT(t), fixture.New("v1.31.0")
			w.Cluster.Labels[clusterv1.WatchLabel] = "blue"
			row.before(w)
			r, _ := lagging(w, func() {
				if ended {
					row.after(w)
				}
			})
			r.Scope.WatchFilter = "blue"
			d, err := r.Decide(t.Context(), view.Query{Cluster: fixture.Key}, refuse)
			g.Expect(d.Refusal != "", err).To(Equal(ended), name)
		}
	}
}

func TestTheCacheAloneCanHoldButNeverAdmit(t *testing.T) {
	for name, row := range map[string]struct {
		decision preflight.Decision
		want     OmegaMatcher
	}{
		"a refusal":         {preflight.Refuse("no"), HaveField("Refusal", "no")},
		"a hold":            {preflight.Decision{Holds: true}, HaveField("Holds", true)},
		"a hold for good":   {preflight.Decision{Holds: true, RefusalIfUnconfirmed: "unsure"}, HaveField("Refusal", HavePrefix("unsure"))},
		"anything but that": {preflight.Warn("hm"), nil},
	} {
		g := NewWithT(t)
		r, live := lagging(fixture.New("v1.31.0"), func() {})
		live.hangs = true
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		d, err := r.Decide(ctx, view.Query{Cluster: fixture.Key, FreshControlPlane: true}, func(c *observe.Cluster) preflight.Decision {
			g.Expect(c.ControlPlane.Summary()).To(Equal("v1.31.0"))
			return row.decision
		})
		if row.want == nil {
			g.Expect(err).To(MatchError(context.DeadlineExceeded), name)
		} else {
			g.Expect(d, err).To(row.want, name)
		}
		cancel()
	}
}

func TestLiveReadsEndHalfWayToTheCallersDeadline(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Hour)
	defer cancel()
	NewWithT(t).Expect(view.LiveDeadline(ctx)).To(BeTemporally("~", time.Now().Add(5*time.Hour), time.Minute))
}

func TestAReconcilerSeesWhatItAsksForFresh(t *testing.T) {
	g, w := NewWithT(t), fixture.New("v1.31.0")
	p := w.Pool("w", "v1.31.0", 2)
	r, live := lagging(w, func() {
		w.Remove(p.Machines[0])
		w.Hook("new", v1alpha1.PreDrain)
	})
	c, err := r.Read(t.Context(), fixture.Key)
	g.Expect(c.Pools[0].Alive(), err).To(BeEquivalentTo(2))
	g.Expect(c.Refresh(t.Context(), func(c *observe.Cluster) []client.Object {
		return []client.Object{p.Machines[0], &v1alpha1.MachineHook{ObjectMeta: view.Named(c, "new")}, &v1alpha1.MachineHook{ObjectMeta: view.Named(c, "../a b")}}
	})).To(Succeed())
	g.Expect(c.Pools[0].Alive()).To(BeEquivalentTo(1))
	g.Expect(c.Hooks).To(HaveLen(1))
	g.Expect(live.reads).To(ConsistOf("w-m0", "new"))
}
