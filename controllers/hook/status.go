package hook

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/authors"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/selection"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/taints"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/write"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
)

// recheckDelay is the wait before looking again at a cause whose end no watch will announce.
const recheckDelay = time.Minute

// Status says what the status of a MachineHook is to be, beyond the pools that it selects.
type Status struct {
	View   *view.Reader
	Client client.Client
	Signer authors.Signer
}

// Describe implements selection.Reconciler's field of that name.
func (s Status) Describe(ctx context.Context, h *v1alpha1.MachineHook, selected selection.Selected) (report selection.Report, err error) {
	checked := s.Signer.Checked(h)
	if !checked {
		// Another replica may have signed it with a renewed key that has yet to reach this one.
		report.RecheckAfter = recheckDelay
	}
	report.Reason, report.Message = hook.Inactive(h, s.View.Options.Gates, checked)
	if taken, err := s.nameTaken(ctx, h); err != nil {
		return report, err
	} else if taken && report.Reason == "" {
		report.Reason, report.Message = v1alpha1.NameTakenReason, "A fleet hook has this name, and takes this hook's place wherever both select a pool. Give this one another"
	}
	if h.Spec.Point != v1alpha1.PreSchedule {
		return report, nil
	}
	report.Conditions = append(report.Conditions, hook.RegistrationCondition(selected.Flagged))
	if report.Reason != "" || selected.Example == nil {
		return report, nil
	}
	switch takes, err := taints.Ask(ctx, s.Client, selected.Example); {
	case write.Denied(err) && taints.WereTaken(h):
	case write.Denied(err):
		report.Reason, report.RecheckAfter = v1alpha1.NotEnforceableReason, recheckDelay
		report.Message = "The hook is not in force until the add-on may make a dry run of its taint on a pool: " + preflight.Quote(errors.Unwrap(err).Error())
	case err != nil:
		return report, err
	case !takes:
		report.Reason, report.Message = v1alpha1.NotEnforceableReason, hook.NeedsGate(h, "Cluster API's "+hook.TaintGate)
	}
	return report, nil
}

func (s Status) nameTaken(ctx context.Context, h *v1alpha1.MachineHook) (bool, error) {
	fleet := s.View.Options.FleetNamespace
	if fleet == "" || fleet == h.Namespace {
		return false, nil
	}
	other := &v1alpha1.MachineHook{}
	if err := s.View.Cache.Get(ctx, client.ObjectKey{Namespace: fleet, Name: h.Name}, other); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return s.View.Reaches(ctx, other, h.Namespace)
}

// Namesakes returns the tenants' hooks that have the name of one in the fleet namespace.
func (s Status) Namesakes(ctx context.Context, h client.Object) (requests []ctrl.Request) {
	var hooks v1alpha1.MachineHookList
	if h.GetNamespace() != s.View.Options.FleetNamespace || s.View.Cache.List(ctx, &hooks, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	for i := range hooks.Items {
		if hooks.Items[i].Name == h.GetName() {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&hooks.Items[i])})
		}
	}
	return requests
}

// Forget removes the metrics of a hook that has gone. Those of a fleet hook are in many namespaces.
func (s Status) Forget(hook client.ObjectKey) {
	if hook.Namespace == s.View.Options.FleetNamespace {
		hook.Namespace = metav1.NamespaceAll
	}
	metrics.ForgetHook(hook.Namespace, hook.Name)
}

// OpenPools names the pools of a cluster, among those that a PreSchedule hook selects, whose Nodes take
// Pods as they register.
func (s Status) OpenPools(ctx context.Context, h *v1alpha1.MachineHook, cluster client.ObjectKey) (names []string, err error) {
	if h.Spec.Point != v1alpha1.PreSchedule {
		return nil, nil
	}
	c, err := s.View.Read(ctx, cluster)
	if c == nil {
		return nil, err
	}
	for _, pool := range c.Pools {
		if h.Spec.Selects(c.Object.Labels, pool.Object.GetLabels()) && pool.RegistersOpen() {
			names = append(names, pool.Ref().String())
		}
	}
	return names, nil
}
