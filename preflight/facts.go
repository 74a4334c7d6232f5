// Package preflight holds the rules: facts in, verdict out. It has no client, clock or feature gate,
// so the reconcilers, the webhooks and the CLI all reach the same verdict from the same facts.
package preflight

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// Facts is everything that decides whether one MachineSet may create Machines.
type Facts struct {
	ControlPlane ControlPlane
	Topology     Topology
	Pool         Pool

	// Version is the version in the MachineSet's own template, if it has one.
	Version string
	// Kubeadm says that its Machines join through kubeadm.
	Kubeadm bool

	Rollout Rollout
	Holds   []Annotation
	Skip    Skip
	Policy  Policy
	// Overrides are those in force for the pool.
	Overrides []Override
}

// Topology is the ClusterClass side of a Cluster. It is zero for a Cluster without one.
type Topology struct {
	// Version is where the whole cluster is going.
	Version string
	// Step is the control plane's current step in a chained upgrade.
	Step string
	// WorkerPlan lists the versions that workers have yet to receive.
	WorkerPlan []string
	// StoppedBy says what keeps Cluster API from taking the upgrade's next step until someone acts,
	// such as a lifecycle hook. It is empty if nothing does. Commands would clear that, if any can.
	StoppedBy string
	Commands  []string
}

// Pool is a MachineDeployment, or a MachineSet that none owns.
type Pool struct {
	Ref Ref
	// Version is the version in the pool's template. Its older MachineSets may have others.
	Version string
	// Managed says that a ClusterClass topology sets the pool's version.
	Managed bool
	Paused  bool
	// OfControlPlane says that the pool's Machines are the control plane's own, as with Rancher.
	OfControlPlane bool
}

// Ref names an object.
type Ref struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (r Ref) String() string { return r.Kind + " " + r.Name }

// Kubectl returns a kubectl command on the object.
func (r Ref) Kubectl(verb, args string) string {
	return fmt.Sprintf("kubectl -n %s %s %s %s %s", r.Namespace, verb, strings.ToLower(r.Kind), r.Name, args)
}

// FieldManager owns what the CLI writes, and what the commands in our advice set. Flux removes the fields of
// any manager whose name begins with kubectl.
const FieldManager = "clusterctl-preflight"

// Annotate returns the command that sets an annotation on the object.
func (r Ref) Annotate(key, value string) string {
	return r.Kubectl("annotate", fmt.Sprintf("--overwrite %s=%s --field-manager=%s", key, value, FieldManager))
}

// SetField returns the command that sets a field of the object to a version.
func (r Ref) SetField(version string, path ...string) string {
	patch := strconv.Quote(version)
	for _, name := range slices.Backward(path) {
		patch = fmt.Sprintf("{%q:%s}", name, patch)
	}
	return r.Kubectl("patch", "--type merge -p '"+patch+"'")
}

// SetVersion returns the command that sets the version in a pool's template.
func (r Ref) SetVersion(version string) string {
	return r.SetField(version, "spec", "template", "spec", "version")
}

// Resume returns the command that resumes a pool.
func (r Ref) Resume() string {
	return fmt.Sprintf("clusterctl preflight resume -n %s %s", r.Namespace, r.Name)
}

// Annotation is an annotation by which someone makes something wait, with their reason as its value.
type Annotation struct {
	On     Ref
	Key    string
	Reason string
}

func (m Annotation) String() string {
	if m.Reason == "" || m.Reason == v1alpha1.HookOwner {
		return fmt.Sprintf("%s has the annotation %s", m.On, m.Key)
	}
	return fmt.Sprintf("%s has the annotation %s (%s)", m.On, m.Key, Quote(m.Reason))
}

// Removal returns the command that removes the annotation.
func (m Annotation) Removal() string { return m.On.Kubectl("annotate", m.Key+"-") }
