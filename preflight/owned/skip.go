package owned

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

const skipChecks = clusterv1.MachineSetSkipPreflightChecksAnnotation

func items(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

// OwnersSkip returns what a MachineSet's skip-preflight-checks annotation would be without us.
func OwnersSkip(ms *clusterv1.MachineSet) string {
	lifted := items(ms.Annotations[v1alpha1.LiftedChecksAnnotation])
	if len(lifted) == 0 {
		return ms.Annotations[skipChecks]
	}
	return strings.Join(slices.DeleteFunc(items(ms.Annotations[skipChecks]), func(name string) bool { return slices.Contains(lifted, name) }), ",")
}

// LiftChecks has Cluster API skip some of its built-in checks for a MachineSet, beside those that its owner names. With none, it undoes that.
func LiftChecks(ms *clusterv1.MachineSet, checks []v1alpha1.Check) {
	if len(checks) == 0 && !metav1.HasAnnotation(ms.ObjectMeta, v1alpha1.LiftedChecksAnnotation) {
		return
	}
	owners := items(OwnersSkip(ms))
	var lifted []string
	for _, check := range checks {
		if !slices.Contains(owners, string(check)) {
			lifted = append(lifted, string(check))
		}
	}
	setOrDelete(&ms.ObjectMeta, skipChecks, strings.Join(append(owners, lifted...), ","))
	setOrDelete(&ms.ObjectMeta, v1alpha1.LiftedChecksAnnotation, strings.Join(lifted, ","))
}

func setOrDelete(meta *metav1.ObjectMeta, key, value string) {
	if value == "" {
		delete(meta.Annotations, key)
	} else {
		metav1.SetMetaDataAnnotation(meta, key, value)
	}
}
