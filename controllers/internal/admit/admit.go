// Package admit serves admission webhooks whose handlers see typed objects.
//
// It differs from controller-runtime's typed webhooks in two ways that matter in another project's
// admission path. A handler's error becomes an HTTP failure, so that the webhook's failurePolicy
// decides, where controller-runtime would refuse the request. And a patch holds only what the
// handler changed, so that fields from a newer Cluster API survive.
package admit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
)

// Review is one request. Old is nil for a create, and New for a delete.
type Review[T any] struct {
	admissionv1.AdmissionRequest
	Old, New *T
}

// FieldManager returns the name under which the writer asked to own its fields, if it gave one.
func (r Review[T]) FieldManager() string {
	var options struct {
		FieldManager string `json:"fieldManager"`
	}
	_ = json.Unmarshal(r.Options.Raw, &options) // No options, no name.
	return options.FieldManager
}

// Decision is a handler's answer. The zero value admits.
type Decision struct {
	// Refusal, if set, is why the request is refused.
	Refusal  string
	Warnings []string
}

// Refuse returns a refusal.
func Refuse(format string, args ...any) Decision {
	return Decision{Refusal: fmt.Sprintf(format, args...)}
}

// Warn admits with a warning.
func Warn(format string, args ...any) Decision {
	return Decision{Warnings: []string{fmt.Sprintf(format, args...)}}
}

// Validator is the handler of a validating webhook.
type Validator[T any] func(context.Context, Review[T]) (Decision, error)

// WithFallback returns a validator that asks fallback if first fails. Only a refusal counts from
// that, and otherwise the failure stands.
func WithFallback[T any](first, fallback Validator[T]) Validator[T] {
	return func(ctx context.Context, r Review[T]) (Decision, error) {
		d, err := first(ctx, r)
		if err != nil {
			if second, errSecond := fallback(ctx, r); errSecond == nil && second.Refusal != "" {
				return second, nil
			}
		}
		return d, err
	}
}

// ErrTryAgain in a mutating handler's error refuses the request, whatever the failure policy.
var ErrTryAgain = errors.New("try again")

// Server is where webhooks are registered.
type Server struct {
	Webhooks webhook.Server
	// Ready returns an error while handlers cannot be trusted.
	Ready func() error
}

// Validate registers a validating webhook at /validate-<name>. Unless on is set, it admits everything.
func Validate[T any](s Server, name string, on bool, validate Validator[T]) {
	refusals := metrics.Refusals.WithLabelValues("validate-" + name)
	register(s, "validate-"+name, on, func(ctx context.Context, r Review[T]) (admission.Response, error) {
		d, err := validate(ctx, r)
		if d.Refusal != "" {
			if !ptr.Deref(r.DryRun, false) {
				refusals.Inc()
			}
			return admission.Denied(d.Refusal).WithWarnings(d.Warnings...), err
		}
		return admission.Allowed("").WithWarnings(d.Warnings...), err
	})
}

// Mutate registers a mutating webhook at /mutate-<name>, whose handler changes the review's New.
// Unless on is set, it changes nothing.
func Mutate[T any](s Server, name string, on bool, mutate func(context.Context, Review[T]) error) {
	register(s, "mutate-"+name, on, func(ctx context.Context, r Review[T]) (admission.Response, error) {
		before, err := json.Marshal(r.New)
		if err != nil {
			return admission.Response{}, err
		}
		if err := mutate(ctx, r); errors.Is(err, ErrTryAgain) {
			return admission.Denied(err.Error()), nil
		} else if err != nil {
			return admission.Response{}, err
		}
		after, err := json.Marshal(r.New)
		if err != nil || string(before) == string(after) {
			return admission.Allowed(""), err
		}
		return admission.PatchResponseFromRaw(before, after), nil
	})
}

func register[T any](s Server, path string, on bool, handle func(context.Context, Review[T]) (admission.Response, error)) {
	answer := func(ctx context.Context, request admission.Request) (admission.Response, error) {
		if !on {
			return admission.Allowed(""), nil
		}
		defer prometheus.NewTimer(metrics.WebhookDuration.WithLabelValues(path)).ObserveDuration()
		err := s.Ready()
		if err != nil {
			return admission.Response{}, err
		}
		review := Review[T]{AdmissionRequest: request.AdmissionRequest}
		if review.Old, err = decode[T](request.OldObject); err != nil {
			return admission.Response{}, err
		}
		if review.New, err = decode[T](request.Object); err != nil {
			return admission.Response{}, err
		}
		return handle(ctx, review)
	}

	hook := &admission.Webhook{
		// A recovered panic would be a refusal. Left to net/http, it is a failed call.
		RecoverPanic: new(false),
		Handler: admission.HandlerFunc(func(ctx context.Context, request admission.Request) admission.Response {
			response, err := answer(ctx, request)
			if err != nil {
				ctrl.LoggerFrom(ctx).Error(err, "Could not decide, so the webhook's failurePolicy will")
				ctx.Value(writerKey{}).(http.ResponseWriter).WriteHeader(http.StatusServiceUnavailable)
				return admission.Errored(http.StatusServiceUnavailable, err)
			}
			return response
		}),
	}
	s.Webhooks.Register("/"+path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hook.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), writerKey{}, w)))
	}))
}

type writerKey struct{}

func decode[T any](raw runtime.RawExtension) (*T, error) {
	if len(raw.Raw) == 0 {
		return nil, nil
	}
	obj := new(T)
	if err := utiljson.Unmarshal(raw.Raw, obj); err != nil {
		return nil, fmt.Errorf("decoding the request: %w", err)
	}
	return obj, nil
}
