package v1alpha1

const (
	// RolloutAnnotation on a MachineDeployment records whether it may roll, its soak and its failures, in JSON.
	RolloutAnnotation = Group + "/rollout"
	// ResumeRolloutAnnotation on a MachineDeployment ends its halt, and is then removed.
	ResumeRolloutAnnotation = Group + "/resume-rollout"
	// StopRollout as the value of Cluster API's defer-upgrade annotation also stops a rollout that is under way, whether
	// or not a policy selects the pool.
	StopRollout = "stop-rollout"
)

// RolloutPolicyCheck keeps a pool from replacing healthy Machines before its turn. It is in a verdict only meanwhile.
const RolloutPolicyCheck Check = "RolloutPolicy"

// RolloutAdmittedCondition, on a MachineDeployment that a RolloutPolicy selects, says whether it may replace Machines.
// While it is False for a pause, its reason is PausedReason.
const (
	RolloutAdmittedCondition = "RolloutAdmitted"

	// UpToDateReason means that it has none to replace.
	UpToDateReason = "UpToDate"
	// RollingReason means that its turn has come.
	RollingReason = "Rolling"
	// SoakingReason means that it has rolled, and its stage is not over.
	SoakingReason = "Soaking"

	// SettlingReason means that its change is younger than settleSeconds.
	SettlingReason = "Settling"
	// OutsideWindowReason means that no window is open.
	OutsideWindowReason = "OutsideWindow"
	// InFreezeReason means that a freeze is in force.
	InFreezeReason = "InFreeze"
	// WaitingForPoolsReason means that other pools of its cluster come first.
	WaitingForPoolsReason = "WaitingForPools"
	// WaitingForClustersReason means that other clusters come first.
	WaitingForClustersReason = "WaitingForClusters"
	// HaltedReason means that Machines have failed, in this pool or in one before it.
	HaltedReason = "Halted"
)

// EarlierStageBehindReason on Upgradeable means that a control plane of an earlier stage does not run the minor yet.
const EarlierStageBehindReason = "EarlierStageBehind"

// NothingSelectedReason on a RolloutPolicy's Active condition means that it selects no pool.
const NothingSelectedReason = "NothingSelected"

// InvalidWindowReason on a RolloutPolicy's Active condition means that a window which was stored past our webhook cannot be
// read. Its pools wait until that is put right.
const InvalidWindowReason = "InvalidWindow"

// StagesInOrderCondition, on a RolloutPolicy with stages, says whether its pools can roll in the order that it gives.
const (
	StagesInOrderCondition = "StagesInOrder"
	// InOrderReason means that they can.
	InOrderReason = "InOrder"
	// PoliciesDisagreeReason means that another policy orders some pools the other way.
	PoliciesDisagreeReason = "PoliciesDisagree"
	// TopologyDisagreesReason means that a ClusterClass gives its pools a new version in another order.
	TopologyDisagreesReason = "TopologyDisagrees"
)

// Reasons of a pool's events.
const (
	RolloutStartedEvent = "RolloutStarted"
	RolloutEndedEvent   = "RolloutEnded"
	RolloutHaltedEvent  = "RolloutHalted"
	RolloutResumedEvent = "RolloutResumed"
)
