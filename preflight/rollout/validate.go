package rollout

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/calendar"
)

// Validate finds what the schema of a policy cannot.
func Validate(spec *v1alpha1.RolloutPolicySpec) field.ErrorList {
	_, errs := calendar.New(spec)
	return append(errs, validateSelectors(spec)...)
}

func validateSelectors(spec *v1alpha1.RolloutPolicySpec) field.ErrorList {
	errs := spec.Validate()
	check := func(name string, stages []v1alpha1.Stage) {
		for i := range stages {
			path := field.NewPath("spec", name).Index(i).Child("selector")
			errs = append(errs, validation.ValidateLabelSelector(&stages[i].Selector, validation.LabelSelectorValidationOptions{}, path)...)
		}
	}
	check("clusterStages", spec.ClusterStages)
	check("poolStages", spec.PoolStages)
	return errs
}
