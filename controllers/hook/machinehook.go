package hook

import (
	"context"
	"errors"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	kjson "sigs.k8s.io/json"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

func (r *Reconciler) setupStatus() error {
	return r.SelectorController("machinehook", &v1alpha1.MachineHook{}, &v1alpha1.MachineHookList{}).Complete(reconcile.Func(r.reconcileStatus))
}

// reconcileStatus reports what a MachineHook selects, and whether it can be enforced.
func (r *Reconciler) reconcileStatus(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	h := &v1alpha1.MachineHook{}
	if err := r.Client.Get(ctx, request.NamespacedName, h); apierrors.IsNotFound(err) {
		metrics.ForgetHook(request.Namespace, request.Name)
		return ctrl.Result{}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	pools, err := r.SelectedPools(ctx, h)
	if err != nil {
		return ctrl.Result{}, err
	}
	var missing string
	if gate := observe.MissingGate(h.Spec.Point, r.Gates); gate != "" {
		missing = "the add-on's " + gate
	} else if atPreSchedule(h) && len(pools) > 0 {
		if can, err := r.coreTakesTaints(ctx, pools[0]); err != nil {
			return ctrl.Result{}, err
		} else if !can {
			missing = "Cluster API's " + coreTaintGate
		}
	}
	var obstacle metav1.Condition
	if missing != "" {
		obstacle.Reason = v1alpha1.NotEnforceableReason
		obstacle.Message = fmt.Sprintf("The hook is not enforceable, and is not armed: a %s hook needs %s feature gate", h.Spec.Point, missing)
	}
	return fleet.Result(fleet.Outcome{}, r.ReportSelection(ctx, h, r.Gates.Hooks, len(pools), obstacle))
}

// hasJob is all that is read of a MachineHook before its Pod template is known to decode.
type hasJob struct {
	Spec struct {
		Job *struct{} `json:"job"`
	} `json:"spec"`
}

// validate refuses a hook that could not run, or whose Job its writer could not create.
func (r *Reconciler) validate(ctx context.Context, review admit.Review[hasJob]) (admit.Decision, error) {
	if review.New.Spec.Job != nil || review.Old != nil && review.Old.Spec.Job != nil {
		if may, err := r.mayCreateJobs(ctx, review); err != nil {
			return admit.Decision{}, err
		} else if !may {
			return admit.Refuse("%s may not create Jobs in %s, and so may not create or edit a hook that has one", review.UserInfo.Username, review.Namespace), nil
		}
	}

	h := &v1alpha1.MachineHook{}
	unknown, err := kjson.UnmarshalStrict(review.Object.Raw, h)
	if err := errors.Join(append(unknown, err, h.Spec.Validate().ToAggregate())...); err != nil {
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

func (r *Reconciler) mayCreateJobs(ctx context.Context, review admit.Review[hasJob]) (bool, error) {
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
