package v1alpha1

import clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

// A hook is an annotation: one of these prefixes, and then its name. While it is there, its step waits.
const (
	PreUpgradeHookAnnotationPrefix   = "pre-upgrade.hook." + Group + "/"
	PreDrainHookAnnotationPrefix     = clusterv1.PreDrainDeleteHookAnnotationPrefix + "/"
	PreTerminateHookAnnotationPrefix = clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/"
	PreScheduleHookAnnotationPrefix  = "pre-schedule.hook." + Group + "/"
	PostScheduleHookAnnotationPrefix = "post-schedule.hook." + Group + "/"
	PostUpgradeHookAnnotationPrefix  = "post-upgrade.hook." + Group + "/"
)

// OnPool reports whether hooks at the point wait on a MachineDeployment, and not on a Machine.
func (p Point) OnPool() bool { return p == PreUpgrade || p == PostUpgrade }

// OnNewMachine reports whether the point is a step in a Machine's creation.
func (p Point) OnNewMachine() bool { return p == PreSchedule || p == PostSchedule }

// OnDeletingMachine reports whether the point is a step in a Machine's deletion.
func (p Point) OnDeletingMachine() bool { return p == PreDrain || p == PreTerminate }

// Points returns every point, in the order of a rollout with surge.
func Points() []Point {
	return []Point{PreUpgrade, PreSchedule, PostSchedule, PreDrain, PreTerminate, PostUpgrade}
}

var annotationPrefixes = map[Point]string{
	PreUpgrade:   PreUpgradeHookAnnotationPrefix,
	PreDrain:     PreDrainHookAnnotationPrefix,
	PreTerminate: PreTerminateHookAnnotationPrefix,
	PreSchedule:  PreScheduleHookAnnotationPrefix,
	PostSchedule: PostScheduleHookAnnotationPrefix,
	PostUpgrade:  PostUpgradeHookAnnotationPrefix,
}

// Annotation returns the key of the annotation of a hook at the point.
func (p Point) Annotation(hook string) string { return annotationPrefixes[p] + hook }

const (
	// HookOwner is the value of every hook annotation that we set. We remove no other.
	HookOwner = Group

	// PausedPoolHook is the name of the PreDrain hook on the Machines of a paused pool.
	PausedPoolHook = "paused-pool"

	// RetryAnnotationPrefix and a hook's name, on the object that waits, run it again.
	RetryAnnotationPrefix = "retry." + Group + "/"

	// ApproveAnnotationPrefix and the name of a PreUpgrade hook that has no Job, on a Cluster or a MachineDeployment, complete the
	// hook for the rollout to one version, which is the value.
	ApproveAnnotationPrefix = "approve." + Group + "/"
	// ApprovedByAnnotationPrefix and the same name is who set that annotation, as our webhook saw it.
	ApprovedByAnnotationPrefix = "approved-by." + Group + "/"
	// HookRunsAnnotation records the progress of a Machine's or a MachineDeployment's hooks, in JSON.
	HookRunsAnnotation = Group + "/hook-runs"

	// CreateCauseAnnotation holds the Cause for which a Machine with hooks was created.
	CreateCauseAnnotation = Group + "/create-cause"
	// DeleteCauseAnnotation holds the Cause for which it is deleted.
	DeleteCauseAnnotation = Group + "/delete-cause"

	// LastRemovalAnnotation on a MachineSet is "<cause>/<replicas>" as of its last deleted Machine.
	// It is how a replacement, created when that Machine has gone, is told from a scale-up.
	LastRemovalAnnotation = Group + "/last-removal"

	// WasPausedAnnotation keeps a pool selected by "pools: Paused" until its rollout has ended.
	WasPausedAnnotation = Group + "/was-paused"

	// PreScheduleTaint is the key of the NoSchedule taint that PreSchedule hooks keep on a Node.
	PreScheduleTaint = Group + "/pre-schedule"

	// PreScheduleStartupTaint is the key of the PreferNoSchedule taint that comes and goes with
	// PreScheduleTaint. Its prefix tells cluster-autoscaler that the Node is still starting.
	PreScheduleStartupTaint = "startup-taint.cluster-autoscaler.kubernetes.io/preflight-pre-schedule"

	// AuthorCheckedAnnotation on a MachineHook is our webhook's proof that whoever wrote the spec may
	// create Jobs. Changing the annotation to any value has the hook checked again.
	AuthorCheckedAnnotation = Group + "/author-checked"

	// JobNameAnnotation on a hook's Job is the Job's own name, which tells it from a copy.
	JobNameAnnotation = Group + "/job-name"

	// HookUIDAnnotation on a fleet hook's Job is the UID of the hook, which cannot own a Job in another namespace.
	HookUIDAnnotation = Group + "/hook-uid"
	// HookLabel on a Job and its Pods is the name of its MachineHook.
	HookLabel = Group + "/hook"

	// HookStepLabel on a Job is the same for all Jobs of one object at one point.
	HookStepLabel = Group + "/step"
)

// PreUpgradeHook holds a rollout for its PreUpgrade hooks. It cannot be skipped, and is in a verdict
// only when it fails.
const PreUpgradeHook Check = "PreUpgradeHook"

// LifecycleHooksSucceededCondition, on a Machine or a pool, says whether a step waits on hooks of
// ours. It is also the readiness gate of a Machine with PreSchedule or PostSchedule hooks.
const (
	LifecycleHooksSucceededCondition = "LifecycleHooksSucceeded"

	// HooksSucceededReason means that nothing waits.
	HooksSucceededReason = "Succeeded"
	// HookWaitingReason means that a hook runs, or has yet to.
	HookWaitingReason = "Waiting"
	// HookNotPassedReason means that a hook which repeats has not passed, or could not tell, and will run again.
	HookNotPassedReason = "HookNotPassed"
	// HookJobCannotStartReason means that a hook's Job or its Pod is refused.
	HookJobCannotStartReason = "JobCannotStart"
	// HookFailedReason means that a hook failed, and blocks. It is also the reason of an event.
	HookFailedReason = "HookFailed"
	// HookTimedOutReason means that a hook timed out, and blocks. It is also the reason of an event.
	HookTimedOutReason = "HookTimedOut"
)

// InvalidJobReason on a MachineHook's Active condition means that its stored Pod template does not
// decode. Steps wait for the hook, and its Jobs cannot start.
const InvalidJobReason = "InvalidJob"

// NoPossibleCauseReason on a MachineHook's Active condition means that none of its causes can occur
// at its point, so it never runs.
const NoPossibleCauseReason = "NoPossibleCause"

// AuthorCheckedCondition, on a MachineHook with a Job, says whether our webhook has checked that the
// writer of its spec may create Jobs. While it is False steps wait for the hook, and its Jobs cannot start.
const (
	AuthorCheckedCondition = "AuthorChecked"

	// AuthorCheckedReason means that it has.
	AuthorCheckedReason = "Checked"
	// AuthorNotCheckedReason means that the spec was stored past our webhook. The Active condition has it too.
	AuthorNotCheckedReason = "AuthorNotChecked"
)

// NodesRegisterTaintedCondition, on a PreSchedule hook, says whether the new Nodes of its pools are
// closed to Pods from the moment they register. Our own taint reaches a Node a little later.
const (
	NodesRegisterTaintedCondition = "NodesRegisterTainted"

	// NodesRegisterTaintedReason means that no pool is known to lack such a taint.
	NodesRegisterTaintedReason = "Tainted"
	// NoRegistrationTaintReason means that a pool's bootstrap template shows no such taint.
	NoRegistrationTaintReason = "NoRegistrationTaint"
)

// Reasons of the other events of hooks.
const (
	HookStartedEvent   = "HookStarted"
	HookSucceededEvent = "HookSucceeded"
	HookSkippedEvent   = "HookSkipped"
	DrainWaitingEvent  = "DrainWaiting"
)
