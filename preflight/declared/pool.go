// Package declared judges manifests: the state that they declare, or the step to it from another. It asks the manager's own checks and guard.
package declared

import (
	"cmp"
	"fmt"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Pool is the verdict on a MachineDeployment, a standalone MachineSet or a MachinePool.
type Pool struct {
	preflight.Ref
	Cluster string `json:"cluster"`
	Version string `json:"version"`
	// Result is Pass, Fail, Unknown, or Skipped for a pool that could not be judged for want of a version.
	Result preflight.Status `json:"result"`
	preflight.Verdict
}

// member is a pool of any kind.
type member struct {
	// id is the same in two states of a cluster. A topology's pools have names only where they are real.
	id       string
	object   client.Object
	facts    preflight.Facts
	template *clusterv1.MachineSpec
	replicas *int32
	// paused says that it takes no new template, and declaredOnly that nothing shows what its Machines run.
	paused, declaredOnly bool
	// pool is nil for a MachinePool.
	pool *observe.Pool
	// policies are those that can have it wait.
	policies []*v1alpha1.RolloutPolicy
}

func members(c *observe.Cluster) (all []member) {
	id := func(obj client.Object, managed bool, label string) string {
		if managed {
			return label + "=" + obj.GetLabels()[label]
		}
		return observe.RefTo(obj).String()
	}
	for _, pool := range c.Pools {
		m := member{
			id: id(pool.Object, pool.Managed(), clusterv1.ClusterTopologyMachineDeploymentNameLabel), object: pool.Object, facts: pool.Target().Facts(), template: pool.Template(),
			replicas: new(pool.Replicas()), paused: pool.RolloutsPaused() || pool.Deferred(), declaredOnly: len(pool.Sets) == 0, pool: pool,
			policies: pool.RolloutPolicies(),
		}
		if pool.Deployment != nil {
			m.replicas = pool.Deployment.Spec.Replicas
		}
		// What holds or delays a rollout in progress is no fault of a manifest.
		m.facts.Rollout, m.facts.Overrides = preflight.Rollout{}, nil
		all = append(all, m)
	}
	for _, mp := range c.MachinePools {
		pool := c.MachinePool(mp)
		m := member{
			id: id(mp, pool.Managed(), clusterv1.ClusterTopologyMachinePoolNameLabel), object: mp, facts: pool.Facts(), template: &mp.Spec.Template.Spec,
			replicas: mp.Spec.Replicas, paused: pool.Deferred(), declaredOnly: mp.UID == "",
		}
		if pool.Managed() {
			m.policies = pool.RolloutPolicies()
		}
		all = append(all, m)
	}
	return all
}

// State judges each pool of a cluster as if its control plane had reached the version that it declares.
func State(c *observe.Cluster) (pools []Pool) {
	for _, m := range members(c) {
		pools = append(pools, m.judge(c))
	}
	return pools
}

func (m member) judge(c *observe.Cluster) Pool {
	p := Pool{Ref: m.facts.Pool.Ref, Cluster: c.Key.Name, Version: m.facts.Version, Verdict: preflight.Evaluate(m.facts)}
	if m.staged(c) {
		p.excuse(func(r preflight.Result) bool { return r.Reason == preflight.WorkersAheadReason }, "")
		p.Notes = append(p.Notes, fmt.Sprintf("it is paused with %s staged; resume it only once the control plane has that minor", p.Version))
	}
	span, err := c.ControlPlane.Span()
	switch {
	case slices.ContainsFunc(p.Results, func(r preflight.Result) bool { return r.Status == preflight.Unknown }):
		p.Result = preflight.Unknown
	// A temporary failure is a stage of the upgrade that the manifests ask for.
	case p.Lasting():
		p.Result = preflight.Fail
	case err != nil || !span.Kubernetes() || p.Version == "" || m.facts.Pool.OfControlPlane:
		p.Result = preflight.Skipped
	default:
		p.Result = preflight.Pass
	}
	return p
}

// staged reports whether the pool's version is one that it cannot be running: it is paused, and ahead of its control plane.
func (m member) staged(c *observe.Cluster) bool {
	span, err := c.ControlPlane.Span()
	return err == nil && m.paused && m.declaredOnly && preflight.Ahead(m.facts.Version, span.Goal())
}

// excuse takes some failures out of the verdict. With a preface, each becomes a note.
func (p *Pool) excuse(excused func(preflight.Result) bool, preface string) {
	for i, r := range p.Results {
		if r.Status != preflight.Fail || !r.Holds() || !excused(r) {
			continue
		}
		p.Results[i] = preflight.Result{Check: r.Check, Status: preflight.Skipped, Message: cmp.Or(preface, "the pool is paused, and does not run this version")}
		if preface != "" {
			p.Notes = append(p.Notes, preface+": "+r.String())
		}
	}
	if p.Result == preflight.Fail && !p.Lasting() {
		p.Result = preflight.Pass
	}
}

// Cause returns why a pool's Result is Unknown.
func (p Pool) Cause() string {
	return p.Results[slices.IndexFunc(p.Results, func(r preflight.Result) bool { return r.Status == preflight.Unknown })].Message
}
