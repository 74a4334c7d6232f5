package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"gonum.org/v1/gonum/graph"
	"gonum.org/v1/gonum/graph/simple"
	"gonum.org/v1/gonum/graph/topo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// waits is a graph of who waits for whom. A pool waits for the stage before its own, and a stage for its members and for the
// stage before it. So it has edges in line with the pools, and not with their square.
type waits struct {
	*simple.DirectedGraph
	nodes map[waiter]*node
}

// waiter has one field set. A cluster stands for its upgrade, which a topology takes no further until its pools have rolled.
type waiter struct {
	pool    *candidate
	stage   *stage
	cluster *clusterState
}

type node struct {
	waiter
	id int64
}

func (n *node) ID() int64 { return n.id }

func (w waits) link(from, to waiter) {
	for _, end := range []waiter{from, to} {
		if w.nodes[end] == nil {
			w.nodes[end] = &node{end, int64(len(w.nodes))}
		}
	}
	w.SetEdge(w.NewEdge(w.nodes[from], w.nodes[to]))
}

// newWaits is given the pools that others would wait for, and says which of those wait themselves.
func newWaits(candidates []*candidate, counts, waiting func(*candidate) bool) waits {
	w := waits{simple.NewDirectedGraph(), map[waiter]*node{}}
	for _, t := range candidates {
		if counts(t) {
			w.link(waiter{cluster: t.cluster}, waiter{pool: t})
			for _, s := range t.placements {
				w.addPool(t, s.ofClusters, waiting(t))
				w.addPool(t, s.ofPools, waiting(t))
			}
		}
	}
	return w
}

func (w waits) addPool(t *candidate, s *stage, waiting bool) {
	w.link(waiter{stage: s}, waiter{pool: t})
	if waiting && s.previous != nil {
		w.link(waiter{pool: t}, waiter{stage: s.previous})
	}
	for ; s.previous != nil; s = s.previous {
		w.link(waiter{stage: s}, waiter{stage: s.previous})
	}
}

// cycles returns each group in which all wait for each other.
func (w waits) cycles() [][]graph.Node {
	return slices.DeleteFunc(topo.TarjanSCC(w), func(group []graph.Node) bool { return len(group) == 1 })
}

// canDisagree spares the usual fleet the graph: one policy cannot contradict itself.
func canDisagree(candidates []*candidate) bool {
	return slices.ContainsFunc(candidates, func(t *candidate) bool {
		staged := 0
		for _, s := range t.placements {
			staged += min(1, len(s.policy.Spec.ClusterStages)+len(s.policy.Spec.PoolStages))
		}
		return staged > 1
	})
}

// breakCycles lets one pool go first wherever pools wait for each other, and for nothing else.
func (s *schedule) breakCycles() {
	w := newWaits(s.candidates, (*candidate).unfinished, func(t *candidate) bool { return t.Outdated && t.record.Halt == nil && !t.Paused })
	for _, p := range s.policies {
		for _, stage := range p.clusterStages {
			for _, c := range stage.clusters {
				if c.Upgrading {
					w.link(waiter{stage: stage}, waiter{cluster: c})
				}
			}
		}
	}
	followers := sets.New[*candidate]()
	for _, c := range s.candidates {
		if cp := c.cluster.controlPlane; c.unfinished() && cp != nil && cp.waits() && c.followsControlPlane() {
			w.link(waiter{pool: c}, waiter{pool: cp})
			followers.Insert(c)
		}
	}
	for _, cycle := range w.cycles() {
		var pools []*candidate
		inside, stuck := sets.New(cycle...), true
		for _, member := range cycle {
			n := member.(*node)
			if n.pool != nil && !followers.Has(n.pool) {
				pools = append(pools, n.pool)
			}
			stuck = stuck && (n.stage == nil || !n.stage.soaking)
			for _, next := range graph.NodesOf(w.From(n.id)) {
				stuck = stuck && (inside.Has(next) || w.idle(next.(*node)))
			}
		}
		if stuck && len(pools) > 0 {
			slices.SortFunc(pools, func(a, b *candidate) int {
				return cmp.Or(byKey(a.cluster.Cluster, b.cluster.Cluster), cmp.Compare(a.Name, b.Name))
			})
			slices.MinFunc(pools, compareStages).unordered = true
		}
	}
}

// idle reports whether a node is a stage that is over, along with all before it.
func (waits) idle(n *node) bool {
	return n.stage != nil && n.stage.passed() && n.stage.ahead(true) == nil
}

// disagreements returns, for each policy that is part of a cycle, what to say of it. It asks as if every pool had a rollout.
func (s *schedule) disagreements() map[*policy]string {
	every := func(*candidate) bool { return true }
	found := map[*policy]string{}
	for _, cycle := range newWaits(s.candidates, every, every).cycles() {
		policies, names, pools := sets.New[*policy](), sets.New[string](), sets.New[string]()
		for _, member := range cycle {
			if n := member.(*node); n.stage != nil {
				policies.Insert(n.stage.policy)
				names.Insert(n.stage.policy.Name)
			} else if n.pool != nil && !n.pool.IsControlPlane() {
				pools.Insert(n.pool.cluster.Key.Namespace + "/" + n.pool.Name)
			}
		}
		message := fmt.Sprintf("The policies %s put the pools %s in different orders. Where they would wait for each other, the first policy's order counts",
			preflight.List(sets.List(names), ", "), preflight.List(sets.List(pools), ", "))
		for p := range policies {
			// The cycles come in no fixed order, and the message must not change with that.
			found[p] = min(cmp.Or(found[p], message), message)
		}
	}
	return found
}
