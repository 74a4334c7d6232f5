package owned

import (
	"bytes"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// A hold sets Cluster API's disable-machine-create annotation. That stops creation only, and only when
// it is exactly "true". The MachineSet's owner, a MachineDeployment or a person, sets it too. During a
// hold, the owner's value is kept in HeldAnnotation.
const (
	disableCreate = clusterv1.DisableMachineCreateAnnotation
	disabled      = "true"
)

// SetHeld holds or releases a MachineSet.
func SetHeld(ms *clusterv1.MachineSet, hold bool) {
	value := ownersValue(ms)
	delete(ms.Labels, v1alpha1.HeldLabel)
	switch {
	case hold:
		metav1.SetMetaDataLabel(&ms.ObjectMeta, v1alpha1.HeldLabel, "true")
		metav1.SetMetaDataAnnotation(&ms.ObjectMeta, v1alpha1.HeldAnnotation, value)
		ms.Annotations[disableCreate] = disabled
	case !Held(ms):
	case value == v1alpha1.HeldUnset:
		delete(ms.Annotations, v1alpha1.HeldAnnotation)
		delete(ms.Annotations, disableCreate)
	default:
		delete(ms.Annotations, v1alpha1.HeldAnnotation)
		ms.Annotations[disableCreate] = value
	}
}

// Held reports whether we hold a MachineSet.
func Held(ms *clusterv1.MachineSet) bool {
	return metav1.HasAnnotation(ms.ObjectMeta, v1alpha1.HeldAnnotation)
}

// DisabledByOwner reports whether the MachineSet would create no Machine even without us.
func DisabledByOwner(ms *clusterv1.MachineSet) bool { return ownersValue(ms) == disabled }

// ownersValue returns what that annotation would be without us. Any value but "true" is the owner's own.
func ownersValue(ms *clusterv1.MachineSet) string {
	value, set := ms.Annotations[disableCreate]
	switch {
	case Held(ms) && value == disabled:
		return ms.Annotations[v1alpha1.HeldAnnotation]
	case !set:
		return v1alpha1.HeldUnset
	}
	return value
}

// NoteDisabledByOwner records that the owner wants creation disabled, when a write says so during a
// hold. The value does not change then, so only an apply, which states its intent, can be recognised.
func NoteDisabledByOwner(old, ms *clusterv1.MachineSet, fieldManager string) {
	if old != nil && ms.Annotations[disableCreate] == disabled && Held(ms) && (appliedOnServer(ms, fieldManager) || appliedOnClient(old, ms)) {
		ms.Annotations[v1alpha1.HeldAnnotation] = disabled
	}
}

// appliedOnServer is how a MachineDeployment writes. A configuration that has our annotation too is an
// export of the held object, and says nothing of what its owner wants.
func appliedOnServer(ms *clusterv1.MachineSet, manager string) bool {
	return slices.ContainsFunc(ms.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		if entry.Manager != manager || entry.Operation != metav1.ManagedFieldsOperationApply || entry.FieldsV1 == nil {
			return false
		}
		owns := func(key string) bool { return bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+key+`"`)) }
		return owns(disableCreate) && !owns(v1alpha1.HeldAnnotation)
	})
}

func appliedOnClient(old, ms *clusterv1.MachineSet) bool {
	configuration := ms.Annotations[corev1.LastAppliedConfigAnnotation]
	var applied metav1.PartialObjectMetadata
	return configuration != old.Annotations[corev1.LastAppliedConfigAnnotation] && json.Unmarshal([]byte(configuration), &applied) == nil &&
		applied.Annotations[disableCreate] == disabled && !metav1.HasAnnotation(applied.ObjectMeta, v1alpha1.HeldAnnotation)
}
