// Package coreversion finds out whether the installed Cluster API is one that the add-on can hold.
//
// Only clusterctl records a provider's version. The CRDs are there however it was installed, so it is told by those.
package coreversion

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Support is what is known of one release of Cluster API.
type Support struct {
	Release string
	// Problem is empty for a release that the add-on is tested with.
	Problem string
}

// Check returns an error if the add-on cannot work with the installed Cluster API at all. If it only may not, Check
// says so in the log and in a metric, since some protection is better than none.
func Check(ctx context.Context, live client.Reader) error {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(observe.NewCRD().GroupVersionKind())
	if err := live.Get(ctx, client.ObjectKey{Name: "machinesets." + clusterv1.GroupVersion.Group}, stored); err != nil {
		return fmt.Errorf("reading the CRD of MachineSets (is Cluster API installed?): %w", err)
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, crd); err != nil {
		return err
	}
	support, err := Identify(crd)
	if err != nil {
		return err
	}
	supported := metrics.CoreSupported.WithLabelValues(support.Release)
	if support.Problem != "" {
		ctrl.LoggerFrom(ctx).Error(errors.New(support.Problem), "This Cluster API is not supported, and pools may not be protected", "release", support.Release)
		return nil
	}
	supported.Set(1)
	ctrl.LoggerFrom(ctx).Info("Found Cluster API", "release", support.Release)
	return nil
}

// Identify is given the CRD of MachineSets.
func Identify(crd *apiextensionsv1.CustomResourceDefinition) (Support, error) {
	i := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
		return v.Served && v.Name == clusterv1.GroupVersion.Version
	})
	if i < 0 {
		return Support{}, fmt.Errorf("this Cluster API does not serve %s, as v1.10 and older do not, so no pool can be held; see the table of versions in docs/install.md", clusterv1.GroupVersion)
	}
	version := crd.Spec.Versions[i]
	has := func(path ...string) bool {
		schema := *version.Schema.OpenAPIV3Schema
		for _, name := range path {
			schema = schema.Properties[name]
		}
		return schema.Type != ""
	}
	switch {
	case !version.Storage:
		return Support{"newer", "it has moved on to a newer API than " + version.Name + ", and may no longer obey what the add-on sets"}, nil
	case has("status", "versions"):
		return Support{Release: "v1.14 or later"}, nil
	case has("spec", "template", "spec", "taints"):
		return Support{"v1.12 or v1.13", "the add-on is tested only with v1.14, and may be unable to make control planes and topologies wait on an older release"}, nil
	}
	return Support{"v1.11", "it plans rollouts in another way than the releases that are tested, and has no taints for PreSchedule hooks"}, nil
}
