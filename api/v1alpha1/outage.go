package v1alpha1

// With these annotations the API server can tell by itself which writes must not pass while no manager answers.
const (
	// EnforcedAnnotation on a MachineDeployment has its rollouts wait for the manager. Cluster API copies it to each MachineSet. On
	// a Cluster or a control plane, it does the same for an upgrade.
	EnforcedAnnotation = Group + "/enforced"
	// EnforcedSpec is its value on a Cluster or a control plane of which other edits than the version's must wait too. Elsewhere it is "true".
	EnforcedSpec = "spec"
	// RollingAnnotation on a MachineSet says that its pool has a rollout, so that a rise in its replicas may be a step of a rollout.
	RollingAnnotation = Group + "/rolling"
	// KeptForAnnotation on a MachineDeployment names the younger pool that waits for the control plane, and so keeps it from being deleted.
	KeptForAnnotation = Group + "/kept-for"
	// AdmittedAnnotation is the generation from which our webhook last admitted such a write. It is therefore good for that one write.
	AdmittedAnnotation = Group + "/admitted"
)
