package webhooks

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/authors"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/write"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
)

// validateMachineHook refuses a hook that could not run, or whose Job its writer could not create.
func (w Handlers) validateMachineHook(ctx context.Context, review admit.Review[v1alpha1.MachineHook]) (preflight.Decision, error) {
	h := review.New
	if errs := h.Spec.ValidateScope(review.Namespace, w.View.Options.FleetNamespace); len(errs) > 0 {
		return preflight.Refuse("%v", errs.ToAggregate()), nil
	}
	if h.Spec.RunsJob() || review.Old != nil && review.Old.Spec.RunsJob() {
		if may, err := w.Signer.MayCreateJobs(ctx, review); err != nil {
			return preflight.Decision{}, err
		} else if !may {
			return preflight.Refuse("%s may not create Jobs in %s, and so may not create or edit a hook that has one", review.UserInfo.Username, cmp.Or(authors.Reach(review), "every namespace")), nil
		}
	}
	d := hook.JudgeHook(review.Old, h)
	if d.Refusal != "" || !h.Spec.RunsJob() {
		return d, nil
	}

	run, on := preflight.Run{Point: h.Spec.Point, Hook: h.Name}, preflight.Ref{Namespace: review.Namespace}
	job := hook.Task{Name: hook.JobName(on, &run), Hook: h, Run: run}.NewJob(hook.Place{On: on, Cluster: "cluster", Inspector: hook.Inspector{Image: "inspector"}}, time.Time{})
	job.OwnerReferences = nil
	switch err := w.Client.Create(ctx, job, client.DryRunAll); {
	case apierrors.IsInvalid(err):
		return preflight.Refuse("spec.job does not make a valid Job: %v", err), nil
	case write.Denied(err):
		d.Warnings = append(d.Warnings, fmt.Sprintf("the hook's Job would be refused at present: %v", err))
	case err != nil:
		return preflight.Decision{}, err
	}
	return d, nil
}
