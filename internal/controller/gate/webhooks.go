package gate

import (
	"context"
	"fmt"
	"slices"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/internal/identity"
	"github.com/capi-preflight/cluster-api-preflight/internal/marks"
	"github.com/capi-preflight/cluster-api-preflight/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules/hold"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules/rollout"
	"github.com/capi-preflight/cluster-api-preflight/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Webhooks judge writes to MachineSets, Machines and pools.
//
// A write by Cluster API shows that its controller is at work, whatever pause we know of. So it is always judged.
type Webhooks struct {
	Gates feature.Gates
	View  *view.Reader
	// Core is Cluster API's identity, and Self our own user name.
	Core identity.ServiceAccount
	Self string
}

// MachineSet sets the lever on every write, and keeps a rollout within its turn. A MachineDeployment applies its own value whenever the
// MachineSet changes, so a lever set by the reconciler alone would not last a second.
func (w Webhooks) MachineSet(ctx context.Context, review admit.Review[clusterv1.MachineSet]) (rules.Decision, error) {
	ms := review.New
	// The leader's write stands. Were a replica with an older cache to undo it, nothing would change, and
	// no event would make anyone look again. A move strips an object of its annotations as it leaves.
	if review.UserInfo.Username == w.Self || observe.Deleting(ms) || metav1.HasAnnotation(ms.ObjectMeta, clusterctlv1.DeleteForMoveAnnotation) {
		return rules.Decision{}, nil
	}
	q := view.Query{Cluster: observe.ClusterKey(ms), Written: ms, Fresh: view.PoolOf(ms)}
	// Cluster API adds its finalizer during a pause too.
	q.EvenIfPaused = w.Core.Is(review.UserInfo.Username) && (review.Old == nil || slices.Equal(review.Old.Finalizers, ms.Finalizers))
	var before int32
	if review.Old != nil && ms.Spec.Replicas != nil {
		before = ptr.Deref(review.Old.Spec.Replicas, 0)
	}
	if asked := ptr.Deref(ms.Spec.Replicas, 0); asked != before && observe.OwnerName(ms) != "" {
		lowers := asked < before && w.Gates.Checks
		q.FreshControlPlane, q.Fresh = lowers, w.freshForResizing(ms, before, lowers)
	}
	return w.View.Decide(ctx, q, func(c *observe.Cluster) (d rules.Decision) {
		set := c.Set(ms.Name)
		if w.Gates.Checks {
			change := hold.JudgeWrite(set, before)
			marks.NoteDisabledByOwner(review.Old, ms, review.FieldManager())
			d = change.Apply(ms)
		}
		// A rollout that waits is judged on what a hold has left of the write.
		d.Holds = rollout.JudgeWrite(set, ms, before, w.Gates).Holds || d.Holds
		return d
	})
}

func (w Webhooks) freshForResizing(ms *clusterv1.MachineSet, before int32, lowers bool) view.Fresh {
	owners := view.PoolOf(ms)
	if lowers {
		owners = freshForLowering(ms, before)
	}
	return func(c *observe.Cluster) []client.Object {
		return append(owners(c), rollout.MustBeFresh(c.Set(ms.Name), before, w.Gates)...)
	}
}

// freshForLowering is for a write that deletes Machines. The cache may have seen neither the upgrade nor
// the scale-down that it follows from, and Cluster API lowers one MachineSet straight after another.
func freshForLowering(ms *clusterv1.MachineSet, before int32) view.Fresh {
	return func(c *observe.Cluster) []client.Object {
		objects := []client.Object{&clusterv1.MachineDeployment{ObjectMeta: view.Named(c, observe.OwnerName(ms))}}
		set := c.Set(ms.Name)
		if !hold.KeepsMachines(set) {
			return objects
		}
		// Cluster API repeats a write that we undo, so Machines are read only for one that counts on them.
		falls := ptr.Deref(hold.JudgeWrite(set, before).KeptReplicas, set.Size().Replicas) < before
		for _, sibling := range hold.Siblings(set) {
			objects = append(objects, sibling.Object)
			if falls {
				objects = append(objects, hold.Alive(sibling)...)
			}
		}
		return objects
	}
}

// MachineCreation closes the race in which Cluster API acts on a scale-up before the lever is set. It is
// no lever itself: each refusal costs an infrastructure machine and a bootstrap config.
func (w Webhooks) MachineCreation(ctx context.Context, review admit.Review[clusterv1.Machine]) (rules.Decision, error) {
	if review.Old != nil {
		return rules.Decision{}, nil
	}
	if user := review.UserInfo.Username; !w.Core.Is(user) {
		// A field manager proves nothing, and so decides nothing. But it shows a mistake that would otherwise be silent.
		if review.FieldManager() == "capi-machineset" {
			metrics.UnknownCore.Inc()
			ctrl.LoggerFrom(ctx).Error(nil, "Cluster API seems to run under another identity than --capi-service-account, so pools are not fully protected", "user", user)
		}
		return rules.Decision{}, nil
	}
	return w.View.DecideOnOwner(ctx, review.New, view.Query{FreshControlPlane: true, Fresh: freshForFirst(review.New)}, hold.JudgeCreation)
}

// freshForFirst is for a MachineSet's first Machine. That begins a rollout, and must wait for its hooks, if another
// MachineSet has a Machine that the cache has yet to see.
func freshForFirst(m *clusterv1.Machine) view.Fresh {
	return func(c *observe.Cluster) (objects []client.Object) {
		set := c.Set(observe.OwnerName(m))
		if set == nil || len(set.Machines) > 0 {
			return nil
		}
		for _, other := range set.Pool.Sets {
			if other.Version() != set.Version() && len(other.Machines) == 0 && other.Size().Replicas > 0 {
				objects = append(objects, other.Object)
			}
		}
		return objects
	}
}

// MachineDeletion makes remediation wait while the replacement would be held. Cluster API has no lever
// for that, and retries. Every other delete is admitted.
func (w Webhooks) MachineDeletion(ctx context.Context, review admit.Review[clusterv1.Machine]) (rules.Decision, error) {
	m := review.Old
	if !w.Core.Is(review.UserInfo.Username) || !observe.Remediating(m) || observe.Deleting(m) {
		return rules.Decision{}, nil
	}
	return w.View.DecideOnOwner(ctx, m, view.Query{FreshControlPlane: true, Fresh: freshForSurplus(m)},
		func(set *observe.Set) rules.Decision { return hold.JudgeRemediation(set, m.Name) })
}

// freshForSurplus confirms a surplus that would let a delete through a hold, since another delete may have
// ended it. A surplus that the cache has yet to see costs only one retry.
func freshForSurplus(m *clusterv1.Machine) view.Fresh {
	return func(c *observe.Cluster) []client.Object {
		set := c.Set(observe.OwnerName(m))
		if set == nil || !hold.HasSurplus(set) || !set.Verdict().Blocks(preflight.Remediate) {
			return nil
		}
		return append(hold.Alive(set), set.Object)
	}
}

// Scale answers an increase through the scale subresource.
func (w Webhooks) Scale(ctx context.Context, review admit.Review[autoscalingv1.Scale]) (rules.Decision, error) {
	if review.New.Spec.Replicas <= review.Old.Spec.Replicas || !w.View.Scope.InNamespace(review.Namespace) {
		return rules.Decision{}, nil
	}
	var pool client.Object = &clusterv1.MachineDeployment{}
	if review.Resource.Resource == "machinesets" {
		pool = &clusterv1.MachineSet{}
	}
	if err := w.View.Cache.Get(ctx, client.ObjectKey{Namespace: review.Namespace, Name: review.Name}, pool); err != nil {
		return rules.Decision{}, client.IgnoreNotFound(fmt.Errorf("reading the pool: %w", err))
	}
	return w.View.DecideOnPool(ctx, pool, hold.JudgeScaleUp)
}

// KarpenterScale answers an increase of spec.replicas on a pool with Karpenter's label, which the webhook's
// selector picks. A person, or an edit of anything else along with it, is not Karpenter.
func (w Webhooks) KarpenterScale(ctx context.Context, review admit.Review[clusterv1.MachineDeployment]) (rules.Decision, error) {
	before, rest := ptr.Deref(review.Old.Spec.Replicas, 0), review.Old.Spec
	rest.Replicas = review.New.Spec.Replicas
	if user := review.UserInfo.Username; !identity.IsServiceAccount(user) || w.Core.Is(user) || !equality.Semantic.DeepEqual(rest, review.New.Spec) {
		return rules.Decision{}, nil
	}
	return w.View.DecideOnPool(ctx, review.New, func(pool *observe.Pool) rules.Decision { return hold.JudgeKarpenterScaleUp(pool, before) })
}

// MachineDeploymentEdit warns of a mistake.
func (w Webhooks) MachineDeploymentEdit(ctx context.Context, review admit.Review[clusterv1.MachineDeployment]) (rules.Decision, error) {
	return w.View.DecideOnPool(ctx, review.New, hold.JudgeEdit)
}

// MachineSetEdit does the same for a standalone MachineSet.
func (w Webhooks) MachineSetEdit(ctx context.Context, review admit.Review[clusterv1.MachineSet]) (rules.Decision, error) {
	return w.View.DecideOnPool(ctx, review.New, hold.JudgeEdit)
}

// MachinePoolEdit does the same for a MachinePool, or refuses. A topology's own edit follows its plan, and is never judged.
func (w Webhooks) MachinePoolEdit(ctx context.Context, review admit.Review[clusterv1.MachinePool]) (rules.Decision, error) {
	mp := review.New
	if w.Core.Is(review.UserInfo.Username) {
		return rules.Decision{}, nil
	}
	// A move or a restore creates it as it was, in a paused Cluster.
	q := view.Query{Cluster: observe.ClusterKey(mp), Written: mp, FreshControlPlane: true, EvenIfPaused: review.Old != nil}
	return w.View.Decide(ctx, q, func(c *observe.Cluster) rules.Decision { return hold.JudgeMachinePoolEdit(c.MachinePool(mp)) })
}
