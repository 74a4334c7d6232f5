package cloud

import (
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/cluster-api/util/contract"
)

// Kind is a provider's kind.
type Kind schema.GroupVersionKind

const (
	bootstrap      = "bootstrap.cluster.x-k8s.io"
	controlPlane   = "controlplane.cluster.x-k8s.io"
	infrastructure = "infrastructure.cluster.x-k8s.io"
)

// The providers' kinds.
var (
	// KubeadmControlPlane and KubeadmConfig have their real CRDs, with no real manager behind them.
	KubeadmControlPlane = Kind{controlPlane, "v1beta2", "KubeadmControlPlane"}
	KubeadmConfig       = Kind{bootstrap, "v1beta2", "KubeadmConfig"}

	// ManagedControlPlane is like AKS's: in the infrastructure group, on the v1beta1 contract, and
	// with no Machines. Like the kinds below it has no schema, so it takes malformed fields.
	ManagedControlPlane = Kind{infrastructure, "v1beta1", "SimManagedControlPlane"}
	Cluster             = Kind{infrastructure, "v1beta2", "SimCluster"}
	Machine             = Kind{infrastructure, "v1beta2", "SimMachine"}
	Config              = Kind{bootstrap, "v1beta2", "SimConfig"}
)

// Template returns the kind's template kind.
func (k Kind) Template() Kind { return Kind{k.Group, k.Version, k.Kind + "Template"} }

// New returns an object of the kind that has only its name.
func (k Kind) New(namespace, name string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(schema.GroupVersionKind(k))
	u.SetNamespace(namespace)
	u.SetName(name)
	return u
}

// Ref refers to an object of the kind.
func (k Kind) Ref(name string) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: k.Group, Kind: k.Kind, Name: name}
}

// CRD returns a schemaless CRD for the kind, whose contract is its version.
func (k Kind) CRD() *apiextensionsv1.CustomResourceDefinition {
	name := contract.CalculateCRDName(k.Group, k.Kind)
	plural, _, _ := strings.Cut(name, ".")
	return &apiextensionsv1.CustomResourceDefinition{
		TypeMeta: metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			"cluster.x-k8s.io/" + k.Version: k.Version, clusterctlv1.ClusterctlLabel: "",
		}},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: k.Group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: k.Kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: k.Version, Served: true, Storage: true,
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
				},
			}},
		},
	}
}

// CRDs returns the CRDs of the simulated providers.
func CRDs() []*apiextensionsv1.CustomResourceDefinition {
	var crds []*apiextensionsv1.CustomResourceDefinition
	for _, kind := range []Kind{ManagedControlPlane, Cluster, Machine, Config} {
		crds = append(crds, kind.CRD(), kind.Template().CRD())
	}
	return crds
}
