package observe

import (
	"regexp"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// Topology returns the ClusterClass side of the cluster.
func (c *Cluster) Topology() preflight.Topology {
	t := preflight.Topology{
		Version: c.Object.Spec.Topology.Version,
		Step:    c.Object.Annotations[clusterv1.ClusterTopologyUpgradeStepAnnotation],
	}
	if workers := c.Object.Status.Workers; workers != nil {
		for _, step := range workers.UpgradePlan {
			t.WorkerPlan = append(t.WorkerPlan, step.Version)
		}
	}
	// Manifests are judged by where they lead, and not by what may delay that.
	if t.Version != "" && !c.options.Declared {
		t.StoppedBy, t.Commands = c.upgradeStoppedBy()
	}
	return t
}

var (
	// blockingHooks finds the one place where Cluster API says that a runtime extension blocks an upgrade.
	blockingHooks = regexp.MustCompile(`hooks are blocking upgrade: .*`)
	// The extensions' own messages are left out, as they may change with every retry.
	upgradeHook = regexp.MustCompile(`\b(Before|After)(Cluster|ControlPlane|Workers)Upgrade\b`)
)

// upgradeStoppedBy returns what keeps the topology from its next step, and the commands that end that.
func (c *Cluster) upgradeStoppedBy() (cause string, commands []string) {
	if annotations.HasPaused(c.Object) {
		annotation := preflight.Annotation{On: RefTo(c.Object), Key: clusterv1.PausedAnnotation}
		return "the Cluster's annotation " + annotation.Key, []string{annotation.Removal()}
	}
	// These stop an upgrade only before its first step, from which on AfterClusterUpgrade is pending.
	found := slices.DeleteFunc(AnnotationsWithPrefix(c.Object, clusterv1.BeforeClusterUpgradeHookAnnotationPrefix), func(a preflight.Annotation) bool {
		return a.Key == v1alpha1.BeforeUpgradeAnnotation
	})
	if len(found) > 0 && !strings.Contains(c.Object.Annotations[runtimev1.PendingHooksAnnotation], "AfterClusterUpgrade") {
		var keys []string
		for _, annotation := range found {
			keys, commands = append(keys, annotation.Key), append(commands, annotation.Removal())
		}
		return "the Cluster's lifecycle hook " + preflight.List(keys, ", "), commands
	}
	message := conditions.GetMessage(c.Object, clusterv1.ClusterTopologyReconciledCondition)
	if hooks := upgradeHook.FindAllString(blockingHooks.FindString(message), -1); len(hooks) > 0 && !strings.Contains(message, v1alpha1.BeforeUpgradeAnnotation) {
		slices.Sort(hooks)
		return "the lifecycle hook " + strings.Join(slices.Compact(hooks), ", ") + " (see the Cluster's TopologyReconciled condition)", nil
	}
	return "", nil
}
