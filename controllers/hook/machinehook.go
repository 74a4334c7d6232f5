package hook

import (
	"context"
	"errors"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

func (r *Reconciler) setupStatus() error {
	return fleet.Selectors[*v1alpha1.MachineHook]{Kind: &v1alpha1.MachineHook{}, On: r.Gates.Hooks, Obstacle: r.obstacle, Gone: metrics.ForgetHook}.Run(r.Fleet, "machinehook")
}

// obstacle returns why a MachineHook cannot be enforced on a pool that it selects.
func (r *Reconciler) obstacle(ctx context.Context, h *v1alpha1.MachineHook, pool client.Object) (fleet.Obstacle, error) {
	needs := func(gate string) fleet.Obstacle {
		return fleet.Obstacle{
			Reason:  v1alpha1.NotEnforceableReason,
			Message: fmt.Sprintf("The hook is not enforceable, and is not armed: a %s hook needs %s feature gate", h.Spec.Point, gate),
		}
	}
	if gate := observe.MissingGate(h.Spec.Point, r.Gates); gate != "" {
		return needs("the add-on's " + gate), nil
	}
	if err := h.Spec.Job.Validate(); err != nil {
		return fleet.Obstacle{Reason: v1alpha1.InvalidJobReason, Message: "Its Jobs cannot start: " + preflight.Quote(err.Error())}, nil
	}
	if atPreSchedule(h) && pool != nil {
		if can, err := r.coreTakesTaints(ctx, pool); !can {
			return needs("Cluster API's " + coreTaintGate), err
		}
	}
	return fleet.Obstacle{}, nil
}

// validate refuses a hook that could not run, or whose Job its writer could not create.
func (r *Reconciler) validate(ctx context.Context, review admit.Review[v1alpha1.MachineHook]) (admit.Decision, error) {
	if review.New.Spec.Job != nil || review.Old != nil && review.Old.Spec.Job != nil {
		if may, err := r.mayCreateJobs(ctx, review); err != nil {
			return admit.Decision{}, err
		} else if !may {
			return admit.Refuse("%s may not create Jobs in %s, and so may not create or edit a hook that has one", review.UserInfo.Username, review.Namespace), nil
		}
	}

	h := review.New
	if err := errors.Join(h.Spec.Job.Validate(), h.Spec.Validate().ToAggregate()); err != nil {
		return admit.Refuse("%v", err), nil
	}
	if h.Spec.Job == nil {
		return admit.Decision{}, nil
	}

	run := preflight.Run{Point: h.Spec.Point, Hook: h.Name}
	job := newJob(h, &clusterv1.Machine{}, inputs{cluster: "cluster", run: run}, time.Minute)
	job.OwnerReferences = nil
	switch err := r.Client.Create(ctx, job, client.DryRunAll); {
	case apierrors.IsInvalid(err):
		return admit.Refuse("spec.job does not make a valid Job: %v", err), nil
	case apierrors.IsForbidden(err) || apierrors.IsBadRequest(err):
		return admit.Warn("the hook's Job would be refused at present: %v", err), nil
	default:
		return admit.Decision{}, err
	}
}

func (r *Reconciler) mayCreateJobs(ctx context.Context, review admit.Review[v1alpha1.MachineHook]) (bool, error) {
	user := review.UserInfo
	access := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: review.Namespace, Verb: "create", Group: batchv1.GroupName, Resource: "jobs"},
	}}
	for key, values := range user.Extra {
		access.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	if err := r.Client.Create(ctx, access); err != nil {
		return false, fmt.Errorf("asking whether %s may create Jobs: %w", user.Username, err)
	}
	return access.Status.Allowed, nil
}
