package v1alpha1

import (
	"errors"
	"fmt"

	kjson "sigs.k8s.io/json"
)

// UnmarshalJSON keeps what is wrong with the template for Validate, and does not fail on it. The
// template has no schema, so anything can be stored while our webhook is not installed, and one item
// that fails to decode fails the list of every namespace.
func (j *HookJob) UnmarshalJSON(data []byte) error {
	type fields HookJob
	*j = HookJob{}
	unknown, err := kjson.UnmarshalStrict(data, (*fields)(j))
	if err := errors.Join(append(unknown, err)...); err != nil {
		j.DecodeError = err.Error()
	}
	return nil
}

// Validate returns why the Job could not be decoded whole, if it could not. Such a Job must not run.
func (j *HookJob) Validate() error {
	if j == nil || j.DecodeError == "" {
		return nil
	}
	return fmt.Errorf("spec.job is wrong: %s", j.DecodeError)
}
