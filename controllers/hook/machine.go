package hook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

func onDeletion(point v1alpha1.Point) bool {
	return point == v1alpha1.PreDrain || point == v1alpha1.PreTerminate
}

func onCreation(point v1alpha1.Point) bool {
	return point == v1alpha1.PreSchedule || point == v1alpha1.PostSchedule
}

var pausedPoolRun = preflight.Run{Point: v1alpha1.PreDrain, Hook: v1alpha1.PausedPoolHook}

func (p pass) tendSet(ctx context.Context, set *observe.Set, hooks []*v1alpha1.MachineHook) ([]wait, error) {
	deletions, err := p.explainDeletions(ctx, set, hooks)
	if err != nil {
		return nil, err
	}
	var (
		waits []wait
		errs  []error
	)
	for _, m := range set.Machines {
		switch {
		case observe.Frozen(m):
		case missedButNew(m, hooks):
			errs = append(errs, p.armLate(ctx, m, set))
		case len(hooks) > 0 || set.Pool.Paused() || traced(m):
			found, err := p.tendMachine(ctx, m, machineSubject(m, set.Pool, hooks, deletions[m.Name]))
			waits, errs = append(waits, found...), append(errs, err)
		}
	}
	return waits, errors.Join(errs...)
}

func (p pass) tendMachine(ctx context.Context, m *clusterv1.Machine, s *subject) ([]wait, error) {
	waits, written, err := p.settle(ctx, s)
	var pause wait
	if observe.Deleting(m) && s.waits(&pausedPoolRun) {
		ref := observe.RefTo(m)
		pause = wait{on: ref, run: pausedPoolRun, reason: v1alpha1.HookWaitingReason, message: fmt.Sprintf(
			"The drain waits until %s is resumed; to release this one Machine: %s",
			s.pool.Ref(), preflight.Mark{On: ref, Key: pausedPoolRun.Annotation()}.Removal())}
		waits = append([]wait{pause}, waits...)
	}
	if written || err != nil {
		return waits, err
	}
	before, err := p.report(ctx, m, waits, slices.ContainsFunc(s.runs, func(run *preflight.Run) bool { return !run.Started.IsZero() }))
	if before != nil && !strings.Contains(conditions.GetMessage(before, v1alpha1.LifecycleHooksSucceededCondition), pause.message) {
		p.Inform(ctx, m, v1alpha1.DrainWaitingEvent, pause.message)
	}
	return waits, err
}

// machineSubject arms and disarms the hooks of a Machine, in memory.
func machineSubject(m *clusterv1.Machine, pool *observe.Pool, hooks []*v1alpha1.MachineHook, d deletion) *subject {
	s := &subject{ledger: open(m), obj: m, pool: pool, hooks: hooks}
	s.reached = func(point v1alpha1.Point) bool { return s.machineReached(m, point) }

	deleting := observe.Deleting(m)
	s.drop(func(run *preflight.Run) bool {
		if run.Hook == v1alpha1.PausedPoolHook {
			return !pool.Paused() || deleting && (d.passesPause || !observe.NodeReady(m))
		}
		h := s.hook(run)
		return h == nil || deleting && onDeletion(run.Point) && !h.Spec.RunsFor(d.cause)
	})
	if !deleting {
		s.armDeletionHooks(pool, hooks)
		return s
	}
	s.set(v1alpha1.DeleteCauseAnnotation, string(d.cause))
	s.hooks = slices.DeleteFunc(slices.Clone(hooks), atCreation)
	for _, run := range s.runs {
		switch {
		case onDeletion(run.Point) && run.Started.IsZero():
			run.From, run.To = m.Spec.Version, pool.Target().Version()
		case onCreation(run.Point) && run.Outcome == "":
			// Its Job stops, but its annotation and taint stay. The Node has not passed, and may
			// stand uncordoned for as long as its PreDrain hooks take.
			run.Outcome = preflight.Removed
		}
	}
	return s
}

// armDeletionHooks arms whatever the cause, which is not known until the deletion.
func (l *ledger) armDeletionHooks(pool *observe.Pool, hooks []*v1alpha1.MachineHook) {
	if pool.Paused() {
		l.arm(pausedPoolRun)
	}
	for _, h := range hooks {
		if onDeletion(h.Spec.Point) {
			l.arm(preflight.Run{Point: h.Spec.Point, Hook: h.Name})
		}
	}
}

func (s *subject) machineReached(m *clusterv1.Machine, point v1alpha1.Point) bool {
	// The reason, unlike the timestamp, says that Cluster API has stopped at the step.
	stoppedAt := conditions.GetReason(m, clusterv1.MachineDeletingCondition)
	switch point {
	case v1alpha1.PreDrain:
		return stoppedAt == clusterv1.MachineDeletingWaitingForPreDrainHookReason && !s.waits(&pausedPoolRun)
	case v1alpha1.PreTerminate:
		return stoppedAt == clusterv1.MachineDeletingWaitingForPreTerminateHookReason
	case v1alpha1.PreSchedule:
		return m.Status.NodeRef.IsDefined()
	default:
		// The taint has left the Node once Cluster API has observed the spec that lacks it.
		return !slices.Contains(m.Spec.Taints, taint) && m.Status.ObservedGeneration >= m.Generation && observe.NodeReady(m)
	}
}
