// Package owned is the one list of all that the add-on puts on Cluster API's objects. Erasing, what the
// cache keeps, the tests for traces and the reference page all follow from it.
package owned

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/component-base/featuregate"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
)

// Kind is the place in an object that an item takes.
type Kind string

// The kinds.
const (
	Annotation Kind = "annotation"
	// Prefix is any annotation whose key starts so.
	Prefix Kind = "annotation prefix"
	// HookPrefix is likewise, but only with our value, since other owners use the same prefixes.
	HookPrefix    Kind = "hook annotation"
	Label         Kind = "label"
	Taint         Kind = "taint"
	ReadinessGate Kind = "readiness gate"
	Condition     Kind = "condition"
)

// Item is one thing that we put on objects.
type Item struct {
	// Gate is the feature gate that sets it, and that erases it when off.
	Gate featuregate.Feature
	Kind Kind
	Name string
	// On and Meaning are for the reference page.
	On, Meaning string
}

const (
	holds    = feature.MachineSetPreflightChecks
	upgrades = feature.UpgradeGuard
	hooks    = feature.MachineLifecycleHooks
	rollouts = feature.RolloutControl
	// either is for what holds and rollouts share. It goes when neither needs it, so no one gate erases it.
	either  = holds + " or " + rollouts
	several = upgrades + ", " + either

	pools   = "MachineSet, MachineDeployment"
	kept    = "template, ClusterClass"
	members = "MachineDeployment, MachinePool, Cluster"
)

// All is the list.
var All = []Item{
	{either, Annotation, v1alpha1.HeldAnnotation, "MachineSet", "during a hold, when `" + disableCreate + "` is `true`: the value that its owner wants there, or `unset`"},
	{either, Label, v1alpha1.HeldLabel, "MachineSet", "`true` during a hold"},
	{either, Annotation, v1alpha1.ReplicasAskedAnnotation, "MachineSet", "while its pool is held or waits to roll, the replicas that Cluster API asked for and did not get"},
	{either, Annotation, v1alpha1.ReplicasFloorAnnotation, "MachineSet", "from then on, the replicas to keep [while the manager is down](failures.md#while-the-manager-is-down)"},
	{either, Annotation, v1alpha1.SourceAnnotation, "MachineSet", "`true` on the one in which its pool grows and heals [if a rollout has to wait](rollouts.md#while-a-pool-waits)"},
	{either, Annotation, v1alpha1.LiftedChecksAnnotation, "MachineSet", "while its pool waits, the names that we have added to its `skip-preflight-checks` annotation"},
	{either, Annotation, v1alpha1.ReplicasKeptAnnotation, "MachineSet", "stored by earlier releases, and replaced by `replicas-asked`"},
	{either, Annotation, v1alpha1.RolloutFloorAnnotation, "MachineSet", "stored by v0.2.0, and replaced by `replicas-floor`"},
	{several, Annotation, v1alpha1.EnforcedAnnotation, "MachineDeployment, Cluster, control plane", "its rollouts or upgrades [wait while the manager is down](failures.md#while-the-manager-is-down)"},
	{several, Annotation, v1alpha1.AdmittedAnnotation, "MachineSet, Cluster, control plane", "the generation from which our webhook last admitted such a write"},
	{either, Annotation, v1alpha1.RollingAnnotation, "MachineSet", "`true` while its pool has a rollout, or while it is an old one"},
	{either, Annotation, v1alpha1.KeptForAnnotation, "MachineDeployment", "while [its deletion is refused](rollouts.md#while-a-pool-waits), the younger pool that waits for the control plane"},
	{either, Condition, v1alpha1.CannotHealCondition, "MachineDeployment", "only while its rollout waits and it [could not replace a Machine](rollouts.md#while-a-pool-waits). True: `MachinesDoNotComeUp`, `NoUsableTemplate`"},
	{holds, Condition, v1alpha1.PreflightChecksPassedCondition, pools + ", MachinePool", "True: `Passed`, `PassedWithWarnings`, `Overridden`. False: `PreflightCheckFailed`"},
	{holds, Condition, v1alpha1.MachinesCreatedCondition, pools, "True: `Created`. False: `PreflightCheckFailed`, `Creating`, `CreationDisabled` (by the pool's owner)"},
	{holds, Condition, v1alpha1.ScaleUpHeldCondition, pools, "only while this add-on holds it. True: the [reason](checks.md#reasons) of the first check that holds"},
	{holds, Condition, v1alpha1.RemediationWaitingCondition, pools, "only while an unhealthy Machine is kept. True: `PreflightCheckFailed`"},

	{upgrades, Annotation, v1alpha1.PausedSinceAnnotation, "MachineDeployment", "when its pause began, in RFC 3339"},
	{upgrades, Condition, v1alpha1.UpgradeableCondition, "Cluster", "True: `Upgradeable`. False: `UpgradeBlocked`, `WorkersTooOld`, `EarlierStageBehind`, `PoolsBehindTopology`, `UpgradeInProgress`. Unknown: `ControlPlaneUnknown`"},
	{upgrades, Condition, v1alpha1.UpgradeForcedCondition, "Cluster", "only while the annotation that forced its last upgrade remains. True: `Forced`"},
	{upgrades, Condition, v1alpha1.PoolPausedCondition, "MachineDeployment", "only while it is paused. True: `Paused`, `PausedTooLong`"},
	{upgrades, Condition, v1alpha1.InPlaceUpdateGuardedCondition, "MachineDeployment", "only while an in-place update cannot be held. False: `NotEnforceable`"},

	{hooks, Annotation, v1alpha1.HookRunsAnnotation, "Machine, MachineDeployment, Cluster", "a JSON list of runs, each with `point`, `hook`, `from`, `to`, `started`, `retries`, `outcome`, `finding`, `next`, `passed`, `approvedBy`, `on` and `lost`"},
	{hooks, Annotation, v1alpha1.CreateCauseAnnotation, "Machine", "the inferred [cause](hooks.md#causes) of its creation"},
	{hooks, Annotation, v1alpha1.DeleteCauseAnnotation, "Machine", "the inferred cause of its deletion"},
	{hooks, Annotation, v1alpha1.LastRemovalAnnotation, "MachineSet", "`<cause>/<replicas>` as of its last deleted Machine"},
	{hooks, Annotation, v1alpha1.WasPausedAnnotation, "MachineDeployment", "`true` while hooks with `pools: Paused` select it"},
	{hooks, Prefix, v1alpha1.RetryAnnotationPrefix, "Machine, MachineDeployment, Cluster", "set by you, and removed once the hook runs again"},
	{hooks, HookPrefix, v1alpha1.PreUpgradeHookAnnotationPrefix, "MachineDeployment, Cluster", "a `PreUpgrade` hook"},
	{hooks, HookPrefix, v1alpha1.PreScheduleHookAnnotationPrefix, "Machine", "a `PreSchedule` hook"},
	{hooks, HookPrefix, v1alpha1.PostScheduleHookAnnotationPrefix, "Machine", "a `PostSchedule` hook"},
	{hooks, HookPrefix, v1alpha1.PreDrainHookAnnotationPrefix, "Machine", "a `PreDrain` hook"},
	{hooks, HookPrefix, v1alpha1.PreTerminateHookAnnotationPrefix, "Machine", "a `PreTerminate` hook"},
	{hooks, HookPrefix, v1alpha1.PostUpgradeHookAnnotationPrefix, "MachineDeployment, Cluster", "a `PostUpgrade` hook"},
	{hooks, Taint, v1alpha1.PreScheduleTaint, "Machine, Node", "`NoSchedule`, during `PreSchedule` hooks"},
	{hooks, Taint, v1alpha1.PreScheduleStartupTaint, "Machine, Node", "`PreferNoSchedule`, beside that one, for cluster-autoscaler"},
	{hooks, ReadinessGate, v1alpha1.LifecycleHooksSucceededCondition, "Machine", "during `PreSchedule` and `PostSchedule` hooks"},
	{hooks, Condition, v1alpha1.LifecycleHooksSucceededCondition, "Machine, pool, Cluster", "True: `Succeeded`. False: `Waiting`, `HookNotPassed`, `JobCannotStart`, `HookFailed`, `HookTimedOut`"},

	{rollouts, Annotation, v1alpha1.RolloutAnnotation, members, "stored by v0.2.0 and v0.3.0, and replaced by the [ClusterRollout](records.md#clusterrollout)"},
	{rollouts, Annotation, v1alpha1.ResumeRolloutAnnotation, members, "set by you, and removed once its halt has ended"},
	{rollouts, Annotation, v1alpha1.UpgradeConcurrencyAnnotation, "Cluster", "while we have raised `" + concurrency + "`: your own value, or `unset`"},
	{rollouts, Annotation, v1alpha1.LeftOutAnnotation, "Cluster, control plane", "digests of the edit that is [left out](control-planes.md#an-edit-that-is-left-out) until its turn"},
	{rollouts, Annotation, v1alpha1.DropNotedEditAnnotation, "Cluster", "set by you, and removed once its noted edit is forgotten"},
	{rollouts, Annotation, v1alpha1.TurnAnnotation, "Cluster", "for a moment, to wake Cluster API when an edit of the ClusterClass may reach the control plane"},
	{rollouts, Annotation, v1alpha1.PausedAtAnnotation, "control plane", "stored by v0.3.0, which paused it with the value `" + v1alpha1.RolloutOwner + "`: what it runs until its turn"},
	{rollouts, Annotation, v1alpha1.BeforeUpgradeAnnotation, "Cluster", "stored by v0.3.0: the version that runs until its turn. `" + clusterv1.ClusterTopologyUpgradeStepAnnotation + "` then has the same"},
	{rollouts, Annotation, v1alpha1.KeptWithAnnotation, kept, "while it is [kept from a prune](pruning.md), the annotations of Flux, Helm or Argo CD to which we have added our value"},
	{rollouts, Label, v1alpha1.KeptLabel, kept, "once it has been kept, what uses it: `governed`, `ungoverned` or `unused`"},
	{rollouts, Condition, v1alpha1.RolloutAdmittedCondition, members, "True: `UpToDate`, `Rolling`, `Soaking`. False: [what it waits for](rollouts.md#status)"},
}

// names returns the names of the items of a kind that some gates set, or that any does if none is given.
func names(kind Kind, gates []featuregate.Feature) (found []string) {
	for _, m := range All {
		if m.Kind == kind && m.setBy(gates) {
			found = append(found, m.Name)
		}
	}
	return found
}

func (m Item) setBy(gates []featuregate.Feature) bool {
	return len(gates) == 0 || slices.Contains(gates, m.Gate)
}

// ConditionTypes returns the conditions of some gates, or of all.
func ConditionTypes(gates ...featuregate.Feature) []string { return names(Condition, gates) }

func isOurs(key, value string, gates []featuregate.Feature) bool {
	return slices.ContainsFunc(All, func(m Item) bool {
		switch m.Kind {
		case Annotation:
			return key == m.Name && m.setBy(gates)
		case Prefix, HookPrefix:
			return strings.HasPrefix(key, m.Name) && (m.Kind == Prefix || value == v1alpha1.HookOwner) && m.setBy(gates)
		default:
			return false
		}
	})
}

// EraseAnnotations removes the annotations of some gates, or of all.
func EraseAnnotations(annotations map[string]string, gates ...featuregate.Feature) {
	maps.DeleteFunc(annotations, func(key, value string) bool { return isOurs(key, value, gates) })
}

// Erase releases an object from some gates, or from all, and removes what they put in its metadata and spec.
func Erase(obj metav1.Object, gates ...featuregate.Feature) {
	switch o := obj.(type) {
	case *clusterv1.Cluster:
		if len(gates) == 0 || slices.Contains(gates, rollouts) {
			RaiseConcurrency(o, false)
			DelayUpgrade(o, "")
			for i := range o.Spec.Topology.Workers.MachinePools {
				DeferUpgrade(&o.Spec.Topology.Workers.MachinePools[i], false)
			}
		}
	case *unstructured.Unstructured:
		if len(gates) == 0 || slices.Contains(gates, rollouts) {
			PauseControlPlane(o, "")
		}
	case *metav1.PartialObjectMetadata:
		if len(gates) == 0 || slices.Contains(gates, rollouts) {
			Release(&o.ObjectMeta, v1alpha1.KeptUnused)
		}
	case *clusterv1.MachineSet:
		if len(gates) == 0 {
			SetHeld(o, false)
			LiftChecks(o, nil)
		}
	case *clusterv1.Machine:
		if len(gates) == 0 {
			SkipRemediation(o, false)
		}
		taints, readinessGates := names(Taint, gates), names(ReadinessGate, gates)
		o.Spec.Taints = slices.DeleteFunc(o.Spec.Taints, func(t clusterv1.MachineTaint) bool { return slices.Contains(taints, t.Key) })
		o.Spec.ReadinessGates = slices.DeleteFunc(o.Spec.ReadinessGates, func(g clusterv1.MachineReadinessGate) bool {
			return slices.Contains(readinessGates, g.ConditionType)
		})
	}
	annotations := obj.GetAnnotations()
	EraseAnnotations(annotations, gates...)
	obj.SetAnnotations(annotations)
	for _, key := range names(Label, gates) {
		delete(obj.GetLabels(), key)
	}
}

// EraseStatus removes the conditions of some gates, or of all. One of our own resources loses its whole status, but for the
// record of a hook's author: that may no longer be provable, and holds only for the spec that it was made for.
func EraseStatus(obj metav1.Object, gates ...featuregate.Feature) {
	switch o := obj.(type) {
	case *v1alpha1.RolloutPolicy:
		o.Status = v1alpha1.RolloutPolicyStatus{}
	case *v1alpha1.PreflightOverride:
		o.Status = v1alpha1.PreflightOverrideStatus{}
	case *v1alpha1.PreflightPolicy:
		o.Status = v1alpha1.SelectionStatus{}
	case *v1alpha1.MachineHook:
		o.Status.SelectedPools = nil
		o.Status.Conditions = slices.DeleteFunc(o.Status.Conditions, func(c metav1.Condition) bool { return c.Type != v1alpha1.AuthorCheckedCondition })
	case conditions.Setter:
		for _, conditionType := range ConditionTypes(gates...) {
			conditions.Delete(o, conditionType)
		}
	}
}

// Object is anything that can have items of ours.
type Object interface {
	metav1.Object
	conditions.Getter
}

// Found returns the names of our items on an object that some gates have set, or any. It copies nothing,
// so it is cheap enough to ask of every Machine in every pass.
func Found(obj Object, gates ...featuregate.Feature) (found []string) {
	for key, value := range obj.GetAnnotations() {
		if isOurs(key, value, gates) {
			found = append(found, key)
		}
	}
	note := func(kind Kind, name string) {
		if slices.ContainsFunc(All, func(m Item) bool { return m.Kind == kind && m.Name == name && m.setBy(gates) }) {
			found = append(found, name)
		}
	}
	for key := range obj.GetLabels() {
		note(Label, key)
	}
	for _, c := range obj.GetConditions() {
		note(Condition, c.Type)
	}
	if m, ok := obj.(*clusterv1.Machine); ok {
		for _, t := range m.Spec.Taints {
			note(Taint, t.Key)
		}
		for _, g := range m.Spec.ReadinessGates {
			note(ReadinessGate, g.ConditionType)
		}
	}
	return found
}
