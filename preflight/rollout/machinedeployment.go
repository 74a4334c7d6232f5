package rollout

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// memberOf makes a MachineDeployment a member.
func memberOf(pool *observe.Pool) *Member {
	md, staged := pool.Deployment, pool.Staged()
	p := &Member{
		Ref: pool.Ref(), APIVersion: clusterv1.GroupVersion.String(), UID: md.UID, ResourceVersion: md.ResourceVersion, Generation: md.Generation, Entry: entryOf(pool),
		Template: observe.TemplateOf(md, pool.Cluster.Now), Changed: pool.Cluster.Now, Record: RecordOf(md),
		Outdated: pool.Outdated(), Paused: pool.RolloutsPaused() || pool.Deferred(), ResumeAsked: metav1.HasAnnotation(md.ObjectMeta, v1alpha1.ResumeRolloutAnnotation),
		// The cache is about to show a newer edit of one that may be stale.
		ReadOnly: pool.ReconcilePaused() || pool.MayBeStale() && !pool.RolloutsPaused(),
	}
	p.Audited = pool.Audited
	for _, o := range pool.Overrides() {
		if slices.Contains(o.Checks, v1alpha1.RolloutPolicyCheck) {
			p.Override = o.String()
		}
	}
	if created := staged.Object.CreationTimestamp; !created.IsZero() {
		// That is rounded down to a second.
		p.Changed = created.Add(time.Second)
	}
	for _, policy := range pool.RolloutPolicies() {
		p.Stages = append(p.Stages, Place{policy, stageOf(policy.Spec.PoolStages, md.Labels)})
	}
	var machines int32
	for _, set := range pool.Sets {
		if set != staged && len(set.Machines) > 0 {
			p.From = cmp.Or(p.From, observe.HashTemplate(&set.Object.Spec.Template.Spec))
		}
		machines += int32(len(set.Machines))
	}
	p.RolledOut = !p.Outdated && Available(staged) >= pool.Replicas()
	p.Replacing = machines != pool.Replicas() || machines != pool.Alive() || Available(staged) != staged.Size().Alive
	if !p.RolledOut || p.Record.Template != "" {
		p.Unhealthy = unhealthy(staged)
		p.Held, p.AwaitsApproval = holds(pool)
	}
	return p
}

// entryOf goes by Cluster API's rule: it upgrades one pool at a time, in the order of the list, unless told otherwise.
func entryOf(pool *observe.Pool) int {
	entries := pool.Cluster.Object.Spec.Topology.Workers.MachineDeployments
	atOnce, _ := strconv.Atoi(pool.Cluster.Object.Annotations[clusterv1.ClusterTopologyUpgradeConcurrencyAnnotation])
	if !pool.Managed() || atOnce >= len(entries) {
		return 0
	}
	return 1 + slices.IndexFunc(entries, func(entry clusterv1.MachineDeploymentTopology) bool { return entry.Name == pool.TopologyName() })
}

// holds reports what would keep the pool from rolling if its turn came. With holds off, a pool still waits for
// a control plane that is on its way, since Cluster API's own checks would hold it while it counted against the limits.
func holds(pool *observe.Pool) (held, awaitsApproval bool) {
	gates := pool.Cluster.Gates()
	facts := pool.Target().Facts()
	for _, hook := range facts.Rollout.Hooks {
		runsJob := slices.ContainsFunc(pool.Hooks(), func(h *v1alpha1.MachineHook) bool {
			return h.Spec.Point.Annotation(h.Name) == hook.Key && h.Spec.Job != nil
		})
		awaitsApproval = awaitsApproval || !runsJob || facts.Rollout.HookFailed
	}
	facts.Rollout.Hooks = nil
	held = slices.ContainsFunc(preflight.Evaluate(facts).Blocking(preflight.Create), func(r preflight.Result) bool {
		return gates.Holds || !r.Lasting && r.Status == preflight.Fail
	})
	return held || len(pool.Target().CoreBlocks()) > 0, awaitsApproval && gates.Holds
}
