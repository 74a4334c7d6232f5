package observe

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// SafeToPause reports whether a pause stops a kind of control plane and harms nothing. These have Machines, which show when they need
// repair. docs/control-planes.md says why the others are not safe.
func SafeToPause(kind string) bool {
	return slices.Contains([]string{"KubeadmControlPlane", "RKE2ControlPlane", "KThreesControlPlane", "TalosControlPlane", "K0sControlPlane"}, kind)
}

// harmlessFields are those of such a spec whose edit replaces no Machine, in any API version, and those that are read apart.
var harmlessFields = strings.Fields(`
	version replicas controlPlaneEndpoint machineTemplate machineNaming machineNamingStrategy nodeDrainTimeout
	rollout rolloutAfter rolloutBefore rolloutStrategy upgradeAfter updateStrategy remediation remediationStrategy
	kubeadmConfigSpec.clusterConfiguration.dns kubeadmConfigSpec.clusterConfiguration.controlPlaneEndpoint
	kubeadmConfigSpec.joinConfiguration.discovery`)

// clockSkew lets a rollout.after count that was meant as now.
const clockSkew = time.Minute

// ControlPlaneSpec is all that a control plane replaces its Machines for. It is stored on those that we pause.
type ControlPlaneSpec struct {
	Version string `json:"version"`
	// Infrastructure is the name of the template.
	Infrastructure string `json:"infrastructure,omitempty"`
	// Digest covers that, and the rest. It differs between API versions.
	Digest string    `json:"digest"`
	After  time.Time `json:"after,omitzero"`
	// CertificateDays is how long before its certificates expire a Machine is replaced.
	CertificateDays int64 `json:"certificateDays,omitempty"`
}

// SpecOf reads a control plane. Of a kind that is not safe to pause, only the fields of Cluster API's contract are known.
func SpecOf(cp *unstructured.Unstructured) (s ControlPlaneSpec) {
	if json.Unmarshal([]byte(cp.GetAnnotations()[contentKey]), &s) == nil {
		return s
	}
	spec, _ := cp.Object["spec"].(map[string]any)
	text := func(paths ...string) (found string) {
		for _, path := range paths {
			value, _, _ := unstructured.NestedString(spec, strings.Split(path, ".")...)
			found = cmp.Or(found, value)
		}
		return found
	}
	content, _ := json.Marshal(MachineFields(cp)) // It was decoded from JSON.
	s.Version, s.Infrastructure = text("version"), InfrastructureOf(cp).Name
	s.Digest = fmt.Sprintf("%.8x", sha256.Sum256(append(content, s.Infrastructure...)))
	s.After, _ = time.Parse(time.RFC3339, text("rollout.after", "rolloutAfter", "upgradeAfter")) // The provider's schema has checked it.
	days, _, _ := unstructured.NestedInt64(spec, "rollout", "before", "certificatesExpiryDays")
	olderDays, _, _ := unstructured.NestedInt64(spec, "rolloutBefore", "certificatesExpiryDays")
	s.CertificateDays = cmp.Or(days, olderDays)
	return s
}

// InfrastructureOf returns the template of a control plane's Machines, which has no name if there is none.
func InfrastructureOf(cp *unstructured.Unstructured) preflight.Ref {
	ref := preflight.Ref{Namespace: cp.GetNamespace()}
	for _, path := range []string{"spec.machineTemplate.spec.infrastructureRef.", "spec.machineTemplate.infrastructureRef.", "spec.infrastructureTemplate."} {
		if ref.Name == "" {
			ref.Kind, _, _ = unstructured.NestedString(cp.Object, strings.Split(path+"kind", ".")...)
			ref.Name, _, _ = unstructured.NestedString(cp.Object, strings.Split(path+"name", ".")...)
		}
	}
	return ref
}

// MachineFields returns the fields of a control plane's spec that its Machines are made from, but for its version and its template.
func MachineFields(cp *unstructured.Unstructured) map[string]any {
	if !SafeToPause(cp.GetKind()) {
		return nil
	}
	spec, _ := cp.Object["spec"].(map[string]any)
	fields := runtime.DeepCopyJSON(spec)
	for _, path := range harmlessFields {
		unstructured.RemoveNestedField(fields, strings.Split(path, ".")...)
	}
	dropEmpty(fields)
	return fields
}

func dropEmpty(fields map[string]any) {
	maps.DeleteFunc(fields, func(_ string, value any) bool {
		inner, isMap := value.(map[string]any)
		if isMap {
			dropEmpty(inner)
		}
		return isMap && len(inner) == 0
	})
}

// PausedAt returns what a control plane that we have paused runs. If the note is damaged, that differs from every spec.
func PausedAt(cp *unstructured.Unstructured) (runs ControlPlaneSpec, paused bool) {
	note, paused := cp.GetAnnotations()[v1alpha1.PausedAtAnnotation]
	if json.Unmarshal([]byte(note), &runs) != nil {
		runs = ControlPlaneSpec{}
	}
	return runs, paused
}

func (s ControlPlaneSpec) String() string {
	text, _ := json.Marshal(s) // Its time was read from the same format.
	return string(text)
}

// Replaces reports whether a control plane that runs some spec replaces its Machines for this one.
func (s ControlPlaneSpec) Replaces(runs ControlPlaneSpec, now time.Time) bool {
	return !preflight.SameVersion(s.Version, runs.Version) || s.Digest != runs.Digest || s.restarted(now) && !s.After.Equal(runs.After)
}

func (s ControlPlaneSpec) restarted(now time.Time) bool {
	return !s.After.IsZero() && s.After.Before(now.Add(clockSkew))
}

// Template stands for the spec in a rollout's record.
func (s ControlPlaneSpec) Template(now time.Time) Template {
	template := Template(fmt.Sprintf("%.8x", sha256.Sum256([]byte(s.Version+" "+s.Digest))))
	if s.restarted(now) {
		template += Template(fmt.Sprint("@", s.After.Unix()))
	}
	return template
}
