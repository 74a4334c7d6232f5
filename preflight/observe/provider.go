package observe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// ContractLabels are the CRD labels that name a provider's API versions, the preferred one first.
var ContractLabels = []string{"cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"}

// NewCRD returns an empty CustomResourceDefinition, of which only the metadata is ever read.
func NewCRD() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"}}
}

// CRDName returns the name that Cluster API's contract gives the CRD of a kind.
func CRDName(kind schema.GroupKind) string { return contract.CalculateCRDName(kind.Group, kind.Kind) }

// ContractVersion returns the API version that a provider's CRD offers to Cluster API, or "".
func ContractVersion(crd metav1.Object) string {
	for _, label := range ContractLabels {
		if versions := crd.GetLabels()[label]; versions != "" {
			return slices.MaxFunc(strings.Split(versions, "_"), version.CompareKubeAwareVersionStrings)
		}
	}
	return ""
}

// ProviderRef returns the provider's object that is read on behalf of an object, if any.
func ProviderRef(obj client.Object) (ref clusterv1.ContractVersionedObjectReference) {
	switch o := obj.(type) {
	case *clusterv1.Cluster:
		return o.Spec.ControlPlaneRef
	case *clusterv1.MachineDeployment:
		return o.Spec.Template.Spec.Bootstrap.ConfigRef
	case *clusterv1.MachineSet:
		return o.Spec.Template.Spec.Bootstrap.ConfigRef
	}
	return ref
}

// unreadable is a lasting cause for which a provider's object cannot be had. It is a fact about
// that cluster, where any other error is a failed read.
type unreadable string

func (u unreadable) Error() string { return string(u) }

// Unreadablef returns an error that a Reader takes as a fact about one cluster, and not as a failed read.
func Unreadablef(format string, args ...any) error { return unreadable(fmt.Sprintf(format, args...)) }

// provider reads a provider's object. Cluster API's own helper reports a missing CRD and a failed
// read alike, and the first must hold where the second must not.
func (r Reader) provider(ctx context.Context, c *Cluster, ref clusterv1.ContractVersionedObjectReference) (*unstructured.Unstructured, error) {
	crd, crdName := NewCRD(), CRDName(ref.GroupKind())
	if err := r.Client.Get(ctx, client.ObjectKey{Name: crdName}, crd); apierrors.IsNotFound(err) {
		return nil, Unreadablef("%s %s cannot be read, as the CRD %s is not installed", ref.Kind, ref.Name, crdName)
	} else if err != nil {
		return nil, fmt.Errorf("reading CRD %s: %w", crdName, err)
	}
	apiVersion := ContractVersion(crd)
	if apiVersion == "" {
		return nil, Unreadablef("%s %s cannot be read, as the CRD %s has no contract label (%s)",
			ref.Kind, ref.Name, crdName, strings.Join(ContractLabels, " or "))
	}

	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(ref.GroupKind().WithVersion(apiVersion))
	switch err := r.Client.Get(ctx, client.ObjectKey{Namespace: c.Key.Namespace, Name: ref.Name}, obj); {
	case apierrors.IsNotFound(err):
		return nil, Unreadablef("%s %s does not exist", ref.Kind, ref.Name)
	case apierrors.IsForbidden(err):
		c.Unwatched = true
		return nil, Unreadablef("%s %s cannot be read without permission to get, list and watch %s", ref.Kind, ref.Name, crdName)
	case meta.IsNoMatchError(err):
		c.Unwatched = true
		return nil, Unreadablef("%s %s cannot be read, as the CRD %s does not serve %s", ref.Kind, ref.Name, crdName, apiVersion)
	case err != nil:
		return nil, fmt.Errorf("reading %s %s/%s: %w", ref.Kind, c.Key.Namespace, ref.Name, err)
	}
	return obj, nil
}

func (r Reader) readControlPlane(ctx context.Context, c *Cluster) error {
	ref, cp := c.Object.Spec.ControlPlaneRef, &c.ControlPlane
	switch {
	case c.Missing:
		cp.Problem = fmt.Sprintf("Cluster %s does not exist", c.Key.Name)
		return nil
	case r.Declared && c.Object.Spec.Topology.IsDefined():
		*cp = preflight.ControlPlane{Ref: RefTo(c.Object), Initialized: true, Desired: c.Object.Spec.Topology.Version}
		return nil
	case !ref.IsDefined() && c.Object.Spec.Topology.IsDefined():
		cp.Problem = "the topology has not created the control plane yet"
		return nil
	case !ref.IsDefined():
		return nil
	}

	cp.Ref = preflight.Ref{Kind: ref.Kind, Namespace: c.Key.Namespace, Name: ref.Name}
	cp.Initialized = r.Declared || ptr.Deref(c.Object.Status.Initialization.ControlPlaneInitialized, false)
	obj, err := r.provider(ctx, c, ref)
	if err == nil {
		cp.Desired, err = versionField(obj, "spec", "version")
	}
	if err == nil && !r.Declared {
		cp.Running, err = runningVersions(obj)
	}
	if cause, ok := errors.AsType[unreadable](err); ok {
		cp.Problem = string(cause)
		return nil
	}
	return err
}

func runningVersions(cp *unstructured.Unstructured) ([]string, error) {
	field, _, _ := unstructured.NestedFieldNoCopy(cp.Object, "status", "versions")
	entries, isList := field.([]any)
	if field != nil && !isList {
		return nil, Unreadablef("status.versions of %s is not a list", RefTo(cp))
	}
	var running []string
	for i, entry := range entries {
		fields, _ := entry.(map[string]any)
		text, isText := fields["version"].(string)
		if !isText {
			return nil, Unreadablef("status.versions[%d].version of %s is not a string", i, RefTo(cp))
		}
		running = append(running, text)
	}
	if len(running) > 0 {
		return running, nil
	}
	text, err := versionField(cp, "status", "version")
	if text == "" {
		return nil, err
	}
	return []string{text}, nil
}

func versionField(cp *unstructured.Unstructured, path ...string) (string, error) {
	field, _, err := unstructured.NestedFieldNoCopy(cp.Object, path...)
	text, isText := field.(string)
	if err != nil || field != nil && !isText {
		return "", Unreadablef("%s of %s is not a string", strings.Join(path, "."), RefTo(cp))
	}
	return text, nil
}

// readSkips reads the skip annotation of each bootstrap template. One that cannot be had skips
// nothing, and is Cluster API's to report.
func (r Reader) readSkips(ctx context.Context, c *Cluster) error {
	c.templateSkips = map[clusterv1.ContractVersionedObjectReference]preflight.Skip{}
	var refs []clusterv1.ContractVersionedObjectReference
	for _, pool := range c.Pools {
		refs = append(refs, pool.Template().Bootstrap.ConfigRef)
		for _, set := range pool.Sets {
			refs = append(refs, set.Object.Spec.Template.Spec.Bootstrap.ConfigRef)
		}
	}
	for _, ref := range refs {
		if _, done := c.templateSkips[ref]; done || !ref.IsDefined() {
			continue
		}
		var skip preflight.Skip
		template, err := r.provider(ctx, c, ref)
		if err == nil {
			skip = preflight.ParseSkip(RefTo(template), template.GetAnnotations()[clusterv1.MachineSetSkipPreflightChecksAnnotation])
		} else if _, ok := errors.AsType[unreadable](err); !ok {
			return err
		}
		c.templateSkips[ref] = skip
	}
	return nil
}
