package observe

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/labels/format"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// Cluster is one workload cluster, as read at one moment.
type Cluster struct {
	Key client.ObjectKey
	// Now is the time at which it is judged.
	Now time.Time
	// Object has only its name when Missing is set.
	Object  *clusterv1.Cluster
	Missing bool

	ControlPlane preflight.ControlPlane
	// ControlPlaneObject is nil unless that was read.
	ControlPlaneObject *unstructured.Unstructured
	// ControlPlaneMachines are those of its Machines that belong to no pool.
	ControlPlaneMachines []*clusterv1.Machine
	// Unwatched says that a provider's object could not be read for a cause, such as a missing
	// permission, whose end no watch will announce.
	Unwatched bool

	Pools        []*Pool
	MachinePools []*clusterv1.MachinePool
	// MachinesWithoutPool are the worker Machines that belong to no pool.
	MachinesWithoutPool []*clusterv1.Machine
	// Overrides are those in force, by name.
	Overrides []preflight.Override
	// Hooks are those that select the Cluster, by name. Of two with one name, the fleet's comes first.
	Hooks []*v1alpha1.MachineHook
	// RolloutPolicies are those that select the Cluster, the fleet's first. There are none with their gate off.
	RolloutPolicies []*v1alpha1.RolloutPolicy
	// State is its ClusterRollout, or nil.
	State *v1alpha1.ClusterRollout
	// Noted is the edit that waits outside its control plane or its topology, or nil.
	Noted *v1alpha1.NotedEdit
	// Runs has the RolloutRuns of each of those.
	Runs map[client.ObjectKey][]*v1alpha1.RolloutRun
	// EarlierStages depends on other clusters, so it is left for the caller to fill in.
	EarlierStages []preflight.EarlierStage

	hasTopology bool
	options     Options
	policies    []*v1alpha1.PreflightPolicy
	// stored is what the topology has, and noted what it would have after the noted edit.
	stored, noted blueprint
	// templates has those that the pools refer to.
	templates map[clusterv1.ContractVersionedObjectReference]providerTemplate
}

// assemble groups the objects into pools. It goes by owners' names, since a move changes their UIDs.
func (c *Cluster) assemble(deployments []*clusterv1.MachineDeployment, sets []*clusterv1.MachineSet, machines []*clusterv1.Machine) {
	pools := map[string]*Pool{}
	for _, md := range deployments {
		pools[md.Name] = c.addPool(md, md)
	}
	// A label has a long name's hash in its place, so each MachineSet is found under both.
	setsByName := map[string]*Set{}
	for _, ms := range sets {
		pool := pools[OwnerName(ms)]
		if pool == nil {
			pool = c.addPool(ms, nil)
		}
		set := &Set{Object: ms, Pool: pool}
		setsByName[ms.Name], setsByName[format.MustFormatValue(ms.Name)] = set, set
		pool.Sets = append(pool.Sets, set)
	}
	for _, pool := range c.Pools {
		slices.SortStableFunc(pool.Sets, func(a, b *Set) int { return cmp.Compare(a.Revision(), b.Revision()) })
		pool.staged = pool.findStaged()
	}
	for _, m := range machines {
		if set := setsByName[OwnerName(m)]; set != nil {
			set.Machines = append(set.Machines, m)
		} else if metav1.HasLabel(m.ObjectMeta, clusterv1.MachineControlPlaneLabel) {
			c.ControlPlaneMachines = append(c.ControlPlaneMachines, m)
		} else {
			c.MachinesWithoutPool = append(c.MachinesWithoutPool, m)
		}
	}
}

// OwnerName returns the name of a Machine's MachineSet, or of a MachineSet's MachineDeployment, or "".
// An object that was restored from a backup has no owner reference until Cluster API has adopted it
// again. Meanwhile the label that Cluster API gave it counts.
func OwnerName(obj client.Object) string {
	kind, label := "MachineDeployment", clusterv1.MachineDeploymentNameLabel
	if _, isMachine := obj.(*clusterv1.Machine); isMachine {
		kind, label = "MachineSet", clusterv1.MachineSetNameLabel
	}
	if metav1.GetControllerOfNoCopy(obj) == nil {
		return obj.GetLabels()[label]
	}
	return ControllerName(obj, kind)
}

func (c *Cluster) addPool(obj client.Object, md *clusterv1.MachineDeployment) *Pool {
	pool := &Pool{Object: obj, Deployment: md, Cluster: c, Policy: c.policyFor(obj), Audited: c.modeFor(obj.GetLabels()) == v1alpha1.AuditMode}
	c.Pools = append(c.Pools, pool)
	return pool
}

func (c *Cluster) policyFor(pool client.Object) preflight.Policy {
	var selecting []*v1alpha1.PreflightPolicy
	for _, p := range c.policies {
		if p.Spec.SelectsPool(pool.GetLabels()) {
			selecting = append(selecting, p)
		}
	}
	policy := preflight.Strictest(selecting)
	policy.Disabled = c.options.Disabled
	return policy
}

// ControllerName returns the name of the object's controller, if that is of the given Cluster API kind.
func ControllerName(obj client.Object, kind string) string {
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil && owner.Kind == kind {
		return owner.Name
	}
	return ""
}

// Pool returns the pool whose MachineDeployment or standalone MachineSet is named, or nil.
func (c *Cluster) Pool(ref preflight.Ref) *Pool {
	for _, p := range c.Pools {
		if p.Ref() == ref {
			return p
		}
	}
	return nil
}

// Set returns the named MachineSet, or nil.
func (c *Cluster) Set(name string) *Set {
	for _, p := range c.Pools {
		for _, s := range p.Sets {
			if s.Object.Name == name {
				return s
			}
		}
	}
	return nil
}

// Paused reports whether Cluster API has been told to leave the whole cluster alone, as during a move.
// So must we. This is not the pause of a pool's rollouts. Nor is it the paused annotation on the
// Cluster, which stops only the controllers of that one object.
func (c *Cluster) Paused() bool {
	return ptr.Deref(c.Object.Spec.Paused, false) || metav1.HasAnnotation(c.Object.ObjectMeta, clusterctlv1.DeleteForMoveAnnotation)
}

// Paused reports whether an annotation tells controllers to leave this one object alone. The
// controllers of the objects below it carry on.
func Paused(obj client.Object) bool {
	_, moving := obj.GetAnnotations()[clusterctlv1.DeleteForMoveAnnotation]
	return moving || annotations.HasPaused(obj)
}

// HasTopology reports whether the Cluster has a ClusterClass. Cluster API's own test compares a whole struct, and we ask for each Machine.
func (c *Cluster) HasTopology() bool { return c.hasTopology }

// Gates returns the feature gates under which the cluster is judged.
func (c *Cluster) Gates() feature.Gates { return c.options.Gates }

// Deleting reports whether the object's deletion has begun.
func Deleting(obj client.Object) bool { return !obj.GetDeletionTimestamp().IsZero() }
