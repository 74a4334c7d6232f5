package cli

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
)

// effectsOfErasing says what Cluster API would do at once if all of ours were removed from an object.
func effectsOfErasing(obj metav1.Object) (effects []string) {
	note := func(due bool, effect string) {
		if due {
			effects = append(effects, effect)
		}
	}
	has := func(key string) bool { _, found := obj.GetAnnotations()[key]; return found }
	waitsAt := func(point v1alpha1.Point) bool {
		for key, value := range obj.GetAnnotations() {
			if strings.HasPrefix(key, point.Annotation("")) && value == v1alpha1.HookOwner {
				return true
			}
		}
		return false
	}
	switch o := obj.(type) {
	case *clusterv1.MachineDeployment:
		note(waitsAt(v1alpha1.PreUpgrade), "its rollout to "+o.Spec.Template.Spec.Version+" begins, without its PreUpgrade hooks")
		note(waitsAt(v1alpha1.PostUpgrade), "its PostUpgrade hooks never run")
		note(conditions.IsFalse(o, v1alpha1.RolloutAdmittedCondition) && !ptr.Deref(o.Spec.Paused, false), "it replaces its Machines, without waiting for its turn")
		note(has(v1alpha1.KeptForAnnotation), "it can be deleted, although its successor has no Machine")
		note(conditions.IsTrue(o, v1alpha1.RemediationWaitingCondition), "its unhealthy Machines are deleted")
	case *clusterv1.MachineSet:
		missing := ptr.Deref(o.Spec.Replicas, 0) - ptr.Deref(o.Status.Replicas, 0)
		note(owned.Held(o) && !owned.DisabledByOwner(o) && missing > 0, fmt.Sprintf("it creates %s, which may be unable to join", preflight.Count(int(missing), "Machine")))
		note(has(v1alpha1.ReplicasKeptAnnotation) || has(v1alpha1.ReplicasAskedAnnotation) && has(v1alpha1.ReplicasFloorAnnotation), "its pool's rollout goes on, and deletes Machines of this MachineSet")
	case *clusterv1.Machine:
		deleting := o.DeletionTimestamp != nil
		note(deleting && waitsAt(v1alpha1.PreDrain), "its Node is drained")
		note(deleting && (waitsAt(v1alpha1.PreDrain) || waitsAt(v1alpha1.PreTerminate)), "its host is deleted")
		note(!deleting && waitsAt(v1alpha1.PreSchedule), "its Node takes Pods, without its PreSchedule hooks")
		note(!deleting && waitsAt(v1alpha1.PostSchedule), "it counts as available, so a rollout goes on")
	}
	return effects
}

// upgradesThatWait names those of a cluster that only we keep from beginning. The control plane may be nil.
func upgradesThatWait(cluster *clusterv1.Cluster, cp *unstructured.Unstructured) (upgrades []string) {
	from, to := cluster.Annotations[v1alpha1.BeforeUpgradeAnnotation], cluster.Spec.Topology.Version
	if cp != nil && from == "" && cp.GetAnnotations()[clusterv1.PausedAnnotation] == v1alpha1.RolloutOwner {
		runs, _ := observe.PausedAt(cp)
		from, to = cmp.Or(runs.Version, "its version"), observe.SpecOf(cp).Version
	}
	if from == to && from != "" {
		upgrades = append(upgrades, "the replacement of the control plane's Machines")
	} else if from != "" {
		upgrades = append(upgrades, fmt.Sprintf("the upgrade of the control plane from %s to %s", from, to))
	}
	for _, entry := range cluster.Spec.Topology.Workers.MachinePools {
		if owned.UpgradeDeferred(&entry) {
			upgrades = append(upgrades, fmt.Sprintf("the upgrade of MachinePool %s to %s", entry.Name, cluster.Spec.Topology.Version))
		}
	}
	return upgrades
}
