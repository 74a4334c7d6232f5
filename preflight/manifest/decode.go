package manifest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/core/webhooks/conversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// A decoder reads the JSON of one of Cluster API's kinds, in either API version.
type decoder func(data []byte, v1beta1 bool) (client.Object, error)

func converting[Old, New any, P interface {
	*New
	client.Object
}](convert func(context.Context, *Old, *New) error) decoder {
	return func(data []byte, v1beta1 bool) (client.Object, error) {
		old, obj := new(Old), P(new(New))
		if !v1beta1 {
			return obj, utiljson.Unmarshal(data, obj)
		}
		if err := utiljson.Unmarshal(data, old); err != nil {
			return nil, err
		}
		return obj, convert(context.Background(), old, obj)
	}
}

var decoders = map[string]decoder{
	"Cluster":           converting(conversion.ConvertClusterV1Beta1ToHub),
	"ClusterClass":      converting(conversion.ConvertClusterClassV1Beta1ToHub),
	"MachineDeployment": converting(conversion.ConvertMachineDeploymentV1Beta1ToHub),
	"MachinePool":       converting(conversion.ConvertMachinePoolV1Beta1ToHub),
	"MachineSet":        converting(conversion.ConvertMachineSetV1Beta1ToHub),
}

// decode returns nil, with no error, for an object that has no bearing on the checks.
func decode(fields object, namespace, fleetNamespace string) (client.Object, error) {
	u := &unstructured.Unstructured{Object: fields}
	if u.GetAPIVersion() == "v1" && u.GetKind() == "Namespace" {
		return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: u.GetName(), Labels: u.GetLabels()}}, nil
	}
	u.SetNamespace(cmp.Or(u.GetNamespace(), namespace))
	obj, err := decodeKind(u, fleetNamespace)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", u.GetKind(), preflight.Quote(u.GetName()), err)
	}
	if obj != nil {
		trim(obj)
	}
	return obj, nil
}

// trim drops what no rule reads. A topology's variables stay, since an edit of those may roll its pools.
func trim(obj client.Object) {
	if cluster, isCluster := obj.(*clusterv1.Cluster); isCluster {
		variables := cluster.Spec.Topology.Variables
		defer func() { cluster.Spec.Topology.Variables = variables }()
	}
	// A check reads more of a class than the manager does.
	if _, isClass := obj.(*clusterv1.ClusterClass); !isClass {
		observe.Trim(obj)
	}
}

func decodeKind(u *unstructured.Unstructured, fleetNamespace string) (client.Object, error) {
	gvk := u.GroupVersionKind()
	decodeCore := decoders[gvk.Kind]
	switch {
	case decodeCore != nil && gvk.Group == "":
		return nil, errors.New("its apiVersion names no group")
	case decodeCore != nil && gvk.Group == "exp."+clusterv1.GroupVersion.Group:
		return nil, fmt.Errorf("the group %s is no longer served; write %s", gvk.Group, clusterv1.GroupVersion.Group)
	case decodeCore != nil && gvk.Group == clusterv1.GroupVersion.Group:
		if gvk.Version != "v1beta1" && gvk.Version != "v1beta2" {
			return nil, fmt.Errorf("apiVersion %s is neither v1beta1 nor v1beta2", preflight.Quote(u.GetAPIVersion()))
		}
		data, err := checkedJSON(u)
		if err != nil {
			return nil, err
		}
		obj, err := decodeCore(data, gvk.Version == "v1beta1")
		if variable := unexpanded.Find(data); err != nil && variable != nil {
			err = fmt.Errorf("%w; it has the unexpanded variable %s", err, variable)
		}
		return obj, err
	case gvk.Group == clusterv1.GroupVersion.Group && misspeltKind(gvk.Kind):
		return nil, errors.New("its kind is missing or in the wrong case")
	case gvk.Group == v1alpha1.Group:
		if _, err := checkedJSON(u); err != nil {
			return nil, err
		}
		return decodeOurs(u, fleetNamespace)
	case strings.HasSuffix(gvk.Kind, "ControlPlane") || strings.HasSuffix(gvk.Group, "."+clusterv1.GroupVersion.Group) && isProviderKind(gvk.Group, gvk.Kind):
		_, err := checkedJSON(u)
		return u, err
	}
	return nil, nil
}

// misspeltKind keeps a pool from being passed over as an unrelated kind.
func misspeltKind(kind string) bool {
	for known := range decoders {
		if strings.EqualFold(strings.TrimSpace(kind), known) {
			return true
		}
	}
	return kind == ""
}

// isProviderKind picks what a Cluster or a pool may refer to: control planes and bootstrap templates.
func isProviderKind(group, kind string) bool {
	return strings.HasPrefix(group, "controlplane.") || strings.HasSuffix(kind, clusterv1.TemplateSuffix) && !strings.HasPrefix(group, "infrastructure.")
}

var unexpanded = regexp.MustCompile(`\$\{\w{1,100}[^}"]{0,100}\}`)

// checkedJSON returns the object's JSON, once it is known to have a name and usable versions.
func checkedJSON(u *unstructured.Unstructured) ([]byte, error) {
	if u.GetName() == "" && u.GetGenerateName() == "" {
		return nil, errors.New("it has no metadata.name")
	}
	for _, path := range [][]string{{"spec", "version"}, {"spec", "topology", "version"}, {"spec", "template", "spec", "version"}} {
		value, _, _ := unstructured.NestedFieldNoCopy(u.Object, path...)
		switch field := strings.Join(path, "."); v := value.(type) {
		case float64, int64:
			return nil, fmt.Errorf(`%s is the number %v; write it as "v1.30.0" or in quotes, since YAML reads a bare 1.30 as 1.3`, field, v)
		case string:
			if variable := unexpanded.FindString(v); variable != "" {
				return nil, fmt.Errorf("%s has the unexpanded variable %s; render the template first, as with clusterctl generate yaml", field, preflight.Quote(variable))
			}
		}
	}
	return json.Marshal(u.Object)
}
