package gate

import (
	"bytes"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
)

// The lever is Cluster API's disable-machine-create annotation. It stops creation only, and only
// when it is exactly "true". Its owner, a MachineDeployment or a person, has wishes for it too,
// and during a hold those are kept in HeldAnnotation.
const (
	lever  = clusterv1.DisableMachineCreateAnnotation
	pulled = "true"
)

// setLever holds or releases a MachineSet.
func setLever(ms *clusterv1.MachineSet, hold bool) {
	wish := ownersWish(ms)
	if hold {
		metav1.SetMetaDataAnnotation(&ms.ObjectMeta, v1alpha1.HeldAnnotation, wish)
		ms.Annotations[lever] = pulled
		return
	}
	if !metav1.HasAnnotation(ms.ObjectMeta, v1alpha1.HeldAnnotation) {
		return
	}
	delete(ms.Annotations, v1alpha1.HeldAnnotation)
	if ms.Annotations[lever] = wish; wish == v1alpha1.HeldUnset {
		delete(ms.Annotations, lever)
	}
}

// Erase lifts any hold of ours on an object, and restores what its owner wants.
func Erase(obj metav1.Object) {
	if ms, ok := obj.(*clusterv1.MachineSet); ok {
		setLever(ms, false)
		delete(ms.Annotations, v1alpha1.ReplicasKeptAnnotation)
	}
}

// ownersWish returns what the lever would be without us. Any value but "true" is the owner's own.
func ownersWish(ms *clusterv1.MachineSet) string {
	value, set := ms.Annotations[lever]
	if recorded, held := ms.Annotations[v1alpha1.HeldAnnotation]; held && value == pulled {
		return recorded
	}
	if !set {
		return v1alpha1.HeldUnset
	}
	return value
}

// noteOwnersPull records that the owner wants the lever pulled, when a write says so during a hold.
// The value does not change then, so only an apply, which states its intent, can be recognised.
func noteOwnersPull(r admit.Review[clusterv1.MachineSet]) {
	ms := r.New
	if r.Old == nil || ms.Annotations[lever] != pulled || !metav1.HasAnnotation(ms.ObjectMeta, v1alpha1.HeldAnnotation) {
		return
	}
	if appliedOnServer(ms, r.FieldManager()) || appliedOnClient(r.Old, ms) {
		ms.Annotations[v1alpha1.HeldAnnotation] = pulled
	}
}

// appliedOnServer is how a MachineDeployment writes. A configuration that has our mark too is an
// export of the held object, and no wish.
func appliedOnServer(ms *clusterv1.MachineSet, manager string) bool {
	return slices.ContainsFunc(ms.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		if entry.Manager != manager || entry.Operation != metav1.ManagedFieldsOperationApply || entry.FieldsV1 == nil {
			return false
		}
		owns := func(key string) bool { return bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+key+`"`)) }
		return owns(lever) && !owns(v1alpha1.HeldAnnotation)
	})
}

func appliedOnClient(old, ms *clusterv1.MachineSet) bool {
	configuration := ms.Annotations[corev1.LastAppliedConfigAnnotation]
	var applied metav1.PartialObjectMetadata
	return configuration != old.Annotations[corev1.LastAppliedConfigAnnotation] && json.Unmarshal([]byte(configuration), &applied) == nil &&
		applied.Annotations[lever] == pulled && !metav1.HasAnnotation(applied.ObjectMeta, v1alpha1.HeldAnnotation)
}
