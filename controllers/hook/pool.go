package hook

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// tendPool runs the hooks of a pool and of its Machines, and reports them all on the pool.
func (p pass) tendPool(ctx context.Context, pool *observe.Pool) error {
	if pool.Frozen() {
		return nil
	}
	if !p.Gates.Hooks || pool.Deleting() || p.cluster.Missing {
		return p.erasePool(ctx, pool)
	}

	var (
		hooks = pool.Hooks()
		waits []wait
		errs  []error
	)
	for _, set := range pool.Sets {
		if !set.Frozen() {
			found, err := p.tendSet(ctx, set, hooks)
			waits, errs = append(waits, found...), append(errs, err)
		}
	}
	written := false
	if pool.Deployment != nil {
		own, changed, err := p.settle(ctx, poolSubject(pool, hooks))
		waits, written, errs = append(own, waits...), changed, append(errs, err)
	}
	p.measure(pool, waits)
	// With a Machine unaccounted for, the condition could say that nothing waits when something does.
	if err := errors.Join(errs...); written || err != nil {
		return err
	}
	_, err := p.report(ctx, pool.Object.(fleet.Conditioned), waits, len(hooks) > 0)
	return err
}

// report sets the condition if something waits or wanted says so, and else removes it. It returns
// the object as it was, if it changed.
func (p pass) report(ctx context.Context, obj fleet.Conditioned, waits []wait, wanted bool) (fleet.Conditioned, error) {
	var due []metav1.Condition
	if wanted || len(waits) > 0 {
		due = append(due, condition(observe.RefTo(obj), waits))
	}
	return fleet.PatchStatus(ctx, p.Fleet, obj, func(obj fleet.Conditioned) {
		fleet.SetConditions(obj, due, v1alpha1.LifecycleHooksSucceededCondition)
	})
}

func (p pass) erasePool(ctx context.Context, pool *observe.Pool) error {
	var errs []error
	if pool.Deployment != nil {
		errs = append(errs, p.erase(ctx, pool.Deployment))
	}
	for _, set := range pool.Sets {
		if set.Frozen() {
			continue
		}
		for _, m := range set.Machines {
			errs = append(errs, p.erase(ctx, m))
		}
		// Until a MachineDeployment is clean, it copies its annotations back onto its MachineSets.
		if pool.Deployment == nil || len(observe.Runs(pool.Deployment)) == 0 {
			errs = append(errs, p.erase(ctx, set.Object))
		}
	}
	return errors.Join(errs...)
}

// poolSubject arms and disarms the hooks of a MachineDeployment, in memory.
func poolSubject(pool *observe.Pool, hooks []*v1alpha1.MachineHook) *subject {
	s := &subject{ledger: open(pool.Object), obj: pool.Deployment, pool: pool, hooks: hooks}
	from, to := pool.UpgradingFrom(), pool.Target().Version()
	s.reached = func(point v1alpha1.Point) bool {
		if point == v1alpha1.PostUpgrade {
			return pool.RolledOut()
		}
		// A hook that prepares for the rollout is of use just before it, not a control plane upgrade earlier.
		return !pool.RolloutsPaused() && !slices.ContainsFunc(pool.Target().Verdict().Results, func(r preflight.Result) bool {
			return r.Holds() && r.Check != v1alpha1.PreUpgradeHook
		})
	}

	s.drop(func(run *preflight.Run) bool {
		return s.hook(run) == nil || run.Point == v1alpha1.PreUpgrade && (from == "" || run.To != to)
	})
	for _, h := range hooks {
		run := preflight.Run{Point: h.Spec.Point, Hook: h.Name, From: from, To: to}
		if run.Point == v1alpha1.PreUpgrade && pool.BeforeUpgrade() {
			s.arm(run)
		} else if run.Point == v1alpha1.PostUpgrade {
			s.armPostUpgrade(run)
		}
	}

	_, marked := s.annotations[v1alpha1.WasPausedAnnotation]
	unfinished := !pool.RolledOut() || pool.Behind() || s.waitsAt(v1alpha1.PostUpgrade)
	if (pool.Paused() || marked && unfinished) && slices.ContainsFunc(pool.SelectingHooks(), forPausedPools) {
		s.set(v1alpha1.WasPausedAnnotation, "true")
	} else {
		s.set(v1alpha1.WasPausedAnnotation, "")
	}
	return s
}

func forPausedPools(h *v1alpha1.MachineHook) bool { return h.Spec.Pools == v1alpha1.PausedPools }

// armPostUpgrade arms a hook when the pool's version is not the one that its last run recorded. Going
// by the record, it also notices an upgrade that came and went while we were down.
func (s *subject) armPostUpgrade(run preflight.Run) {
	if last := s.runs.Find(run.Point, run.Hook); last != nil {
		if last.To == run.To {
			return
		}
		if run.From = last.To; s.waits(last) && last.Started.IsZero() {
			run.From = last.From
		}
		s.drop(func(r *preflight.Run) bool { return r == last })
	}
	if run.From == "" || run.From == run.To || s.pool.Replicas() == 0 {
		s.runs = append(s.runs, &preflight.Run{Point: run.Point, Hook: run.Hook, To: run.To, Outcome: preflight.NotDue})
		return
	}
	s.arm(run)
}
