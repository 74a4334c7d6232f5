// Package observe is the one reader: it turns a cluster's objects into the facts that the rules in
// package preflight judge. It works through any client.Reader, be it a cache, an API server or files.
//
// The objects that it returns may be shared with a cache. Copy one before changing it.
package observe

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
)

// ClusterNameField is the field selector by which a Reader lists what belongs to a Cluster. The
// client.Reader behind it must serve this field, with the values that ClusterName returns.
const ClusterNameField = "spec.clusterName"

// ClusterName returns the name of the Cluster that an object belongs to.
func ClusterName(obj client.Object) string {
	switch o := obj.(type) {
	case *clusterv1.Cluster:
		return o.Name
	case *clusterv1.MachineDeployment:
		return o.Spec.ClusterName
	case *clusterv1.MachineSet:
		return o.Spec.ClusterName
	case *clusterv1.MachinePool:
		return o.Spec.ClusterName
	case *clusterv1.Machine:
		return o.Spec.ClusterName
	case *v1alpha1.PreflightOverride:
		return o.Spec.ClusterName
	case *v1alpha1.ClusterRollout:
		return o.Name
	}
	return obj.GetLabels()[clusterv1.ClusterNameLabel]
}

// ClusterKey returns the key of the Cluster that an object belongs to.
func ClusterKey(obj client.Object) client.ObjectKey {
	return client.ObjectKey{Namespace: obj.GetNamespace(), Name: ClusterName(obj)}
}

// Options are the fleet-wide settings that bear on a verdict.
type Options struct {
	Gates feature.Gates
	// Disabled lists the checks that are off.
	Disabled []v1alpha1.Check
	// FleetNamespace is the one whose resources may select other namespaces. If it is empty, none may.
	FleetNamespace string
	// DefaultMode is that of a pool for which no policy sets one. Empty is Enforce.
	DefaultMode v1alpha1.Mode
	// CoreV113 says that Cluster API is v1.13.
	CoreV113 bool
	// Declared judges the versions in specs alone, as if each control plane had reached its own.
	// It is for manifests, whose status is missing or out of date.
	Declared bool
}

// Reader reads clusters.
type Reader struct {
	Client client.Reader
	Options
	// Now is the time at which clusters are judged. Zero means the present.
	Now time.Time
	// Sent, if set, is an edit that is being admitted. It takes the place of the one that is noted.
	Sent *v1alpha1.NotedEdit
}

// Cluster reads one Cluster with all that belongs to it. Only a failed read is an error: whatever
// is missing or malformed becomes a fact.
//
// Each of newer takes the place of the stored Cluster, MachineDeployment or MachineSet of its name,
// or is added. That is how a webhook sees the world as it will be after a write.
func (r Reader) Cluster(ctx context.Context, key client.ObjectKey, newer ...client.Object) (*Cluster, error) {
	c := &Cluster{Key: key, Now: r.Now, options: r.Options}
	if c.Now.IsZero() {
		c.Now = time.Now()
	}
	if err := r.readCluster(ctx, c, newer); err != nil {
		return nil, fmt.Errorf("reading Cluster %s: %w", key, err)
	}
	c.hasTopology = c.Object.Spec.Topology.IsDefined()

	var (
		deployments  clusterv1.MachineDeploymentList
		sets         clusterv1.MachineSetList
		machinePools clusterv1.MachinePoolList
		machines     clusterv1.MachineList
		overrides    v1alpha1.PreflightOverrideList
	)
	inCluster := client.MatchingFields{ClusterNameField: key.Name}
	if err := r.list(ctx, key, []client.ObjectList{&deployments, &sets, &machinePools, &machines, &overrides}, inCluster); err != nil {
		return nil, err
	}
	if err := r.readResources(ctx, c); err != nil {
		return nil, err
	}
	if err := r.readState(ctx, c); err != nil {
		return nil, err
	}
	for _, o := range sorted(overrides.Items, nil) {
		if c.Now.Before(o.End()) && !Deleting(o) {
			c.Overrides = append(c.Overrides, OverrideOf(o))
		}
	}
	c.MachinePools = sorted(machinePools.Items, nil)
	c.assemble(sorted(deployments.Items, newer), sorted(sets.Items, newer), sorted(machines.Items, nil))

	// With every gate off, only traces are removed. A control plane has some only while its Cluster does.
	if r.Gates == (feature.Gates{}) && len(owned.Found(c.Object)) == 0 {
		return c, nil
	}
	if err := r.readControlPlane(ctx, c); err != nil {
		return nil, err
	}
	if r.Gates.Rollouts {
		c.stored = r.readBlueprint(ctx, c, InputsOf(c.Object))
	}
	if err := r.readRuns(ctx, c); err != nil {
		return nil, err
	}
	if err := r.readTemplates(ctx, c); err != nil {
		return nil, err
	}
	r.readNote(ctx, c)
	return c, nil
}

func (r Reader) readCluster(ctx context.Context, c *Cluster, newer []client.Object) error {
	if given := sorted[clusterv1.Cluster](nil, newer); len(given) > 0 {
		c.Object = given[0]
		return nil
	}
	c.Object = &clusterv1.Cluster{}
	err := r.Client.Get(ctx, c.Key, c.Object, client.UnsafeDisableDeepCopy)
	if apierrors.IsNotFound(err) {
		c.Missing, c.Object.Namespace, c.Object.Name = true, c.Key.Namespace, c.Key.Name
		return nil
	}
	return err
}

func (r Reader) list(ctx context.Context, key client.ObjectKey, lists []client.ObjectList, options ...client.ListOption) error {
	options = append(options, client.InNamespace(key.Namespace), client.UnsafeDisableDeepCopy)
	for _, list := range lists {
		if err := r.Client.List(ctx, list, options...); err != nil {
			return fmt.Errorf("reading the %T of Cluster %s: %w", list, key, err)
		}
	}
	return nil
}

// sorted returns the items by name, with those of newer that have their type in place.
func sorted[T any, P interface {
	*T
	client.Object
}](items []T, newer []client.Object) []P {
	objects := make([]P, 0, len(items)+len(newer))
	for _, n := range newer {
		if obj, ok := n.(P); ok {
			objects = append(objects, obj)
		}
	}
	given := objects
	for i := range items {
		if obj := P(&items[i]); !slices.ContainsFunc(given, func(g P) bool { return g.GetName() == obj.GetName() }) {
			objects = append(objects, obj)
		}
	}
	slices.SortFunc(objects, func(a, b P) int { return strings.Compare(a.GetName(), b.GetName()) })
	return objects
}

// RefTo names an object, whose kind a typed client does not fill in.
func RefTo(obj client.Object) preflight.Ref {
	ref := preflight.Ref{Kind: obj.GetObjectKind().GroupVersionKind().Kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}
	switch obj.(type) {
	case *clusterv1.Cluster:
		ref.Kind = "Cluster"
	case *clusterv1.MachineDeployment:
		ref.Kind = "MachineDeployment"
	case *clusterv1.MachineSet:
		ref.Kind = "MachineSet"
	case *clusterv1.MachinePool:
		ref.Kind = "MachinePool"
	case *clusterv1.Machine:
		ref.Kind = "Machine"
	case *v1alpha1.MachineHook:
		ref.Kind = "MachineHook"
	case *v1alpha1.RolloutPolicy:
		ref.Kind = "RolloutPolicy"
	case *v1alpha1.ClusterRollout:
		ref.Kind = "ClusterRollout"
	case *v1alpha1.RolloutRun:
		ref.Kind = "RolloutRun"
	case *v1alpha1.PreflightPolicy:
		ref.Kind = "PreflightPolicy"
	case *v1alpha1.PreflightOverride:
		ref.Kind = "PreflightOverride"
	}
	return ref
}

// AnnotationsWithPrefix returns the object's annotations that start with a prefix, sorted by key.
func AnnotationsWithPrefix(obj client.Object, prefix string) []preflight.Annotation {
	var found []preflight.Annotation
	for key, value := range obj.GetAnnotations() {
		if strings.HasPrefix(key, prefix) {
			found = append(found, preflight.Annotation{On: RefTo(obj), Key: key, Reason: value})
		}
	}
	slices.SortFunc(found, func(a, b preflight.Annotation) int { return strings.Compare(a.Key, b.Key) })
	return found
}
