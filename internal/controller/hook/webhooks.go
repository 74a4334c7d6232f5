package hook

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/internal/identity"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules/lifecycle"
	"github.com/capi-preflight/cluster-api-preflight/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Webhooks arm hooks in the writes that would otherwise outrun the reconciler, and check MachineHooks.
type Webhooks struct {
	View    *view.Reader
	Client  client.Client
	Core    identity.ServiceAccount
	Taints  TaintProbe
	Authors Authors
}

// ArmMachine arms a Machine as Cluster API creates it, and keeps the taints of one that it deletes.
func (w Webhooks) ArmMachine(ctx context.Context, review admit.Review[clusterv1.Machine]) (rules.Decision, error) {
	m := review.New
	if !w.Core.Is(review.UserInfo.Username) {
		return rules.Decision{}, nil
	}
	if review.Old != nil {
		lifecycle.KeepTaints(review.Old, m)
		return rules.Decision{}, nil
	}
	return w.View.DecideOnOwner(ctx, m, view.Query{Fresh: freshForCause(m)}, func(set *observe.Set) rules.Decision {
		if set.Deleting() || set.Pool.Audited {
			return rules.Decision{}
		}
		takesTaints, err := w.Taints.forNewMachine(ctx, set)
		if err != nil {
			return rules.Refuse("the Machine's PreSchedule hooks cannot be armed (%v); try again", err)
		}
		lifecycle.ArmNew(m, set, takesTaints)
		return rules.Decision{Holds: len(observe.Runs(m)) > 0}
	})
}

// freshForCause names the MachineSet if a hook asks why its Machine is created. Machines follow a scale-up
// faster than the cache may.
func freshForCause(m *clusterv1.Machine) view.Fresh {
	return func(c *observe.Cluster) []client.Object {
		set := c.Set(observe.OwnerName(m))
		if set == nil {
			return nil
		}
		if _, cause := lifecycle.NewMachineHooks(set); cause == "" {
			return nil
		}
		return []client.Object{set.Object}
	}
}

// ConfirmArmed is the second call on the same writes. It has Cluster API try again if ArmMachine failed open.
func (w Webhooks) ConfirmArmed(ctx context.Context, review admit.Review[clusterv1.Machine]) (rules.Decision, error) {
	m := review.New
	switch {
	case !w.Core.Is(review.UserInfo.Username):
	case review.Old == nil:
		return w.View.DecideOnOwner(ctx, m, view.Query{}, func(set *observe.Set) rules.Decision { return lifecycle.JudgeArmed(m, set) })
	case lifecycle.DropsTaint(review.Old, m):
		return rules.Refuse("Machine %s keeps its taint until its PreSchedule hooks have passed; it is safe to try again", m.Name), nil
	}
	return rules.Decision{}, nil
}

// Resume keeps a pool selected by the hooks for paused pools, in the very write that resumes it. A short
// pause is over before the reconciler can record it.
func (w Webhooks) Resume(ctx context.Context, review admit.Review[clusterv1.MachineDeployment]) (rules.Decision, error) {
	md := review.New
	return w.View.Decide(ctx, view.Query{Cluster: observe.ClusterKey(md), Written: md, EvenIfPaused: true}, func(c *observe.Cluster) rules.Decision {
		pool := c.Pool(observe.RefTo(md))
		marked := !pool.Deleting() && lifecycle.HasPausedHooks(pool)
		if marked {
			metav1.SetMetaDataAnnotation(&md.ObjectMeta, v1alpha1.WasPausedAnnotation, "true")
		}
		return rules.Decision{Holds: marked}
	})
}

// Approval records who approves a version in advance, on a Cluster or a MachineDeployment. A move brings the record along: it creates
// both while the Cluster is paused.
func (w Webhooks) Approval(ctx context.Context, review admit.Review[metav1.PartialObjectMetadata]) (rules.Decision, error) {
	var written client.Object = &clusterv1.MachineDeployment{}
	if review.Kind.Kind == "Cluster" {
		written = &clusterv1.Cluster{}
	}
	if err := utiljson.Unmarshal(review.Object.Raw, written); err != nil {
		return rules.Decision{}, err
	}
	q := view.Query{Cluster: observe.ClusterKey(written), Written: written, EvenIfPaused: review.Old != nil}
	return w.View.Decide(ctx, q, func(*observe.Cluster) rules.Decision {
		annotations := review.New.GetAnnotations()
		lifecycle.RecordApprovers(cmp.Or(review.Old, &metav1.PartialObjectMetadata{}).GetAnnotations(), annotations, review.UserInfo.Username)
		review.New.SetAnnotations(annotations)
		return rules.Decision{Holds: true}
	})
}

// MachineHook refuses a hook that could not run, or whose Job its writer could not create.
func (w Webhooks) MachineHook(ctx context.Context, review admit.Review[v1alpha1.MachineHook]) (rules.Decision, error) {
	h := review.New
	if errs := h.Spec.ValidateScope(review.Namespace, w.View.Options.FleetNamespace); len(errs) > 0 {
		return rules.Refuse("%v", errs.ToAggregate()), nil
	}
	if h.Spec.Job != nil || review.Old != nil && review.Old.Spec.Job != nil {
		if may, err := w.Authors.mayCreateJobs(ctx, review); err != nil {
			return rules.Decision{}, err
		} else if !may {
			return rules.Refuse("%s may not create Jobs in %s, and so may not create or edit a hook that has one", review.UserInfo.Username, cmp.Or(reach(review), "every namespace")), nil
		}
	}
	d := lifecycle.JudgeHook(review.Old, h)
	if d.Refusal != "" || h.Spec.Job == nil {
		return d, nil
	}

	run, on := preflight.Run{Point: h.Spec.Point, Hook: h.Name}, preflight.Ref{Namespace: review.Namespace}
	job := lifecycle.Task{Name: lifecycle.JobName(on, &run), Hook: h, Run: run}.NewJob(lifecycle.Place{On: on, Cluster: "cluster"}, time.Time{})
	job.OwnerReferences = nil
	switch err := w.Client.Create(ctx, job, client.DryRunAll); {
	case apierrors.IsInvalid(err):
		return rules.Refuse("spec.job does not make a valid Job: %v", err), nil
	case denied(err):
		d.Warnings = append(d.Warnings, fmt.Sprintf("the hook's Job would be refused at present: %v", err))
	case err != nil:
		return rules.Decision{}, err
	}
	return d, nil
}
