// Package taints asks Cluster API whether it takes taints on Machines, which PreSchedule hooks need. It is asked for each
// Machine, since a stale yes would stop every Machine from being created.
package taints

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/write"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Ask makes a dry run of our taints on a pool's template.
func Ask(ctx context.Context, c client.Client, pool client.Object) (bool, error) {
	taints, err := json.Marshal(hook.Taints)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithDeadline(ctx, view.LiveDeadline(ctx))
	defer cancel()
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"template":{"spec":{"taints":%s}}}}`, taints))
	switch err := c.Patch(ctx, pool.DeepCopyObject().(client.Object), patch, client.DryRunAll); {
	case apierrors.IsInvalid(err) && strings.Contains(err.Error(), hook.TaintGate):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("asking whether Cluster API takes taints: %w", err)
	}
	return true, nil
}

// ForNewMachine reports whether a new Machine's PreSchedule hooks can be added. Only when Cluster API cannot
// be asked does its last yes count. If the question is denied and there was none, the hook's status says so.
func ForNewMachine(ctx context.Context, c client.Client, set *observe.Set) (bool, error) {
	hooks, _ := hook.NewMachineHooks(set)
	if !slices.ContainsFunc(hooks, func(h *v1alpha1.MachineHook) bool { return h.Spec.Point == v1alpha1.PreSchedule }) {
		return false, nil
	}
	switch takes, err := Ask(ctx, c, set.Object); {
	case err == nil:
		return takes, nil
	case slices.ContainsFunc(hooks, WereTaken):
		return true, nil
	case write.Denied(err):
		return false, nil
	default:
		return false, err
	}
}

// WereTaken reports whether a hook's status shows a yes from Cluster API. With no pool, it was not asked.
func WereTaken(h *v1alpha1.MachineHook) bool {
	return h.Spec.Point == v1alpha1.PreSchedule && conditions.IsTrue(h, v1alpha1.ActiveCondition) && ptr.Deref(h.Status.SelectedPools, 0) > 0
}
