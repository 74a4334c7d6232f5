package rollout

import (
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/internal/marks"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules/hold"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// waitsForTurn reports whether a pool has a rollout that must wait. Under spec.paused, Cluster API itself replaces nothing.
func waitsForTurn(pool *observe.Pool) bool {
	return pool.TakesTurns() && !pool.Audited && !pool.RolloutsPaused() && pool.Target().Verdict().Delayed()
}

// healthy counts the Machines of an outdated MachineSet that are not sick and will stay. Its status may know of some that
// the cache does not.
func healthy(set *observe.Set) int32 {
	unseen := max(0, ptr.Deref(set.Object.Status.Replicas, 0)-int32(len(set.Machines)))
	return set.Size().Alive + unseen - int32(len(Sick(set)))
}

// allowed returns the replicas that a MachineSet of a waiting pool gets, when Cluster API asks to change them.
//
// The new MachineSet may rise to what the pool really lacks. An outdated one may fall to what the others leave for it, or to
// its healthy Machines. So a replacement that is under way is finished, a sick Machine is replaced, and no other is.
func allowed(set *observe.Set, before, asked int32, gates feature.Gates) int32 {
	target, lacking := set.Pool.Target(), set.Pool.Replicas()
	for _, other := range set.Pool.Sets {
		replicas := other.Size().Replicas
		switch {
		case other == set || observe.Deleting(other.Object):
		case other == target:
			lacking -= available(other)
		// One that can still create Machines makes up for a deleted one by itself.
		case set == target && creates(other, gates):
			lacking -= min(replicas, max(replicas, other.Size().Alive)-int32(len(Sick(other))))
		default:
			lacking -= min(replicas, healthy(other))
		}
	}
	if set != target {
		return max(asked, min(before, lacking, healthy(set)))
	}
	// Machines that a hold has kept from being created are not under way.
	if gates.Checks && set.Verdict().Blocks(preflight.Create) {
		before = min(before, set.Size().Alive)
	}
	return min(asked, max(before, lacking))
}

func creates(set *observe.Set, gates feature.Gates) bool {
	return !marks.DisabledByOwner(set.Object) && len(set.CoreBlocks()) == 0 && (!gates.Checks || !set.Verdict().Blocks(preflight.Create))
}

// JudgeWrite changes a write to a MachineSet, so that a pool which waits for its turn replaces no healthy Machine. It is given
// the MachineSet as part of its cluster and as the object to change, and its replicas before.
func JudgeWrite(set *observe.Set, ms *clusterv1.MachineSet, before int32, gates feature.Gates) rules.Decision {
	delete(ms.Annotations, v1alpha1.ReplicasAskedAnnotation)
	delete(ms.Annotations, v1alpha1.RolloutFloorAnnotation)
	if !waitsForTurn(set.Pool) {
		return rules.Decision{}
	}
	asked := ptr.Deref(ms.Spec.Replicas, 0)
	replicas := allowed(set, before, asked, gates)
	if replicas != asked {
		ms.Spec.Replicas = &replicas
		metav1.SetMetaDataAnnotation(&ms.ObjectMeta, v1alpha1.ReplicasAskedAnnotation, fmt.Sprint(asked))
	}
	// A scale-down must delete Machines, and not update them in place. A move that has been ordered already goes on.
	if replicas < before || set.Size().Alive <= replicas {
		delete(ms.Annotations, clusterv1.MachineSetMoveMachinesToMachineSetAnnotation)
	}
	setFloor(set, ms)
	return rules.Decision{Holds: true}
}

func setFloor(set *observe.Set, ms *clusterv1.MachineSet) {
	if replicas := ptr.Deref(ms.Spec.Replicas, 0); set != set.Pool.Target() && replicas > 0 {
		metav1.SetMetaDataAnnotation(&ms.ObjectMeta, v1alpha1.RolloutFloorAnnotation, fmt.Sprint(replicas))
	}
}

// Update brings a MachineSet's marks up to date between writes. Cluster API does not repeat a write that it has made, until
// the MachineSet changes. So the note of what it asked for is removed once it would get another answer.
func Update(set *observe.Set, ms *clusterv1.MachineSet, gates feature.Gates) {
	waits, replicas := waitsForTurn(set.Pool), set.Size().Replicas
	asked, err := strconv.ParseInt(ms.Annotations[v1alpha1.ReplicasAskedAnnotation], 10, 32)
	if err != nil || !waits || allowed(set, replicas, int32(asked), gates) != replicas {
		delete(ms.Annotations, v1alpha1.ReplicasAskedAnnotation)
	}
	delete(ms.Annotations, v1alpha1.RolloutFloorAnnotation)
	if waits {
		setFloor(set, ms)
	}
}

// MustBeFresh names what a change of a MachineSet's replicas is judged on, beyond the cache: the permit, and while the pool waits,
// what would let a Machine go.
func MustBeFresh(set *observe.Set, before int32, gates feature.Gates) []client.Object {
	if set == nil || !set.Pool.TakesTurns() || len(set.Pool.Sets) == 1 {
		return nil
	}
	objects := []client.Object{set.Pool.Object}
	if !waitsForTurn(set.Pool) {
		return objects
	}
	falls := set != set.Pool.Target() && allowed(set, before, set.Size().Replicas, gates) < before
	for _, sibling := range hold.Siblings(set) {
		objects = append(objects, sibling.Object)
		if falls {
			objects = append(objects, hold.Alive(sibling)...)
		}
	}
	for _, m := range Sick(set) {
		objects = append(objects, m)
	}
	return objects
}
