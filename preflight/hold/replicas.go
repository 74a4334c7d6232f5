package hold

import (
	"slices"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout"
)

// limit is what the verdict of a pool does to the replicas of one of its MachineSets.
type limit struct {
	set *observe.Set
	// held says that the pool can create no Machine, and waits that its rollout has not been admitted.
	held, waits bool
}

func limitOf(set *observe.Set) limit {
	pool := set.Pool
	if pool.Deployment == nil || pool.Audited || set.Deleting() {
		return limit{set: set}
	}
	verdict := rollout.Verdict(pool.Target())
	// Under spec.paused, Cluster API itself replaces nothing.
	return limit{set: set, held: pool.Cluster.Gates().Holds && verdict.Held(), waits: verdict.Delayed() && !pool.RolloutsPaused()}
}

// replicas decides what a MachineSet gets when Cluster API asks to change its replicas.
//
// A pool that is held or waits may come down to its own replicas, and no further. One that waits may also replace an unhealthy
// Machine, and its new MachineSet may rise to what the pool really lacks. So a replacement that is under way is finished, and no
// other begins.
func (l limit) replicas(stored, asked int32) int32 {
	set, isTarget := l.set, l.set == l.set.Pool.Target()
	if l.held {
		floor := stored
		// Under OnDelete, replicas may follow a person's delete. But Cluster API also lowers them to a
		// status that lags, and to make room for Machines that the hold keeps from existing.
		if set.Pool.OnDelete() || set.Abandoned() {
			floor = min(floor, set.Size().Alive)
		}
		asked = max(asked, min(floor, l.lacking(func(other *observe.Set) int32 { return other.Size().Alive })))
		// Machines that a hold has kept from being created are not under way.
		if isTarget {
			stored = min(stored, set.Size().Alive)
		}
	}
	if !l.waits {
		return asked
	}
	lacking := l.lacking(func(other *observe.Set) int32 {
		switch {
		case other == set.Pool.Target():
			return rollout.Available(other)
		// One that can still create Machines makes up for a deleted one by itself.
		case isTarget && !owned.DisabledByOwner(other.Object) && len(other.CoreBlocks()) == 0 && !isHeld(other):
			return max(other.Size().Replicas, other.Size().Alive) - int32(len(rollout.ToRemediate(other)))
		}
		return healthy(other)
	})
	if isTarget {
		return min(asked, max(stored, lacking))
	}
	return max(asked, min(stored, lacking, healthy(set)))
}

// lacking returns the Machines that the pool's other MachineSets leave to this one, given a count of each one's own.
func (l limit) lacking(count func(*observe.Set) int32) int32 {
	lacking := l.set.Pool.Replicas()
	for _, other := range l.others() {
		lacking -= min(other.Size().Replicas, count(other))
	}
	return lacking
}

func (l limit) others() []*observe.Set {
	return slices.DeleteFunc(slices.Clone(l.set.Pool.Sets), func(s *observe.Set) bool { return s == l.set || observe.Deleting(s.Object) })
}

// healthy counts the Machines of an outdated MachineSet that need no remediation and will stay. Its status may know of some that
// the cache does not.
func healthy(set *observe.Set) int32 {
	unseen := max(0, ptr.Deref(set.Object.Status.Replicas, 0)-int32(len(set.Machines)))
	return set.Size().Alive + unseen - int32(len(rollout.ToRemediate(set)))
}

// MustBeFresh names what a change of a MachineSet's replicas is judged on, beyond the cache. That may have seen neither the
// scale-down nor the record that the change follows from, and Cluster API lowers one MachineSet straight after another.
func MustBeFresh(set *observe.Set, stored int32) []client.Object {
	asked, pool := set.Size().Replicas, set.Pool
	lowers := asked < stored && pool.Cluster.Gates().Holds
	if pool.Deployment == nil || asked == stored || !lowers && (!pool.Governed() || len(pool.Sets) == 1) {
		return nil
	}
	objects, limit := []client.Object{pool.Object}, limitOf(set)
	if !limit.waits && (!limit.held || !lowers) {
		return objects
	}
	// Cluster API repeats a write that we undo, so Machines are read only for one that counts on them.
	falls := limit.replicas(stored, asked) < stored
	for _, other := range limit.others() {
		if other.Size().Alive > 0 {
			objects = append(objects, other.Object)
		}
		if falls {
			objects = append(objects, Alive(other)...)
		}
	}
	for _, m := range rollout.ToRemediate(set) {
		if limit.waits {
			objects = append(objects, m)
		}
	}
	return objects
}

// Alive returns the Machines that a MachineSet counts on, to be read again. Any may have been deleted since the cache saw it.
func Alive(set *observe.Set) (machines []client.Object) {
	for _, m := range set.Machines {
		if !observe.Deleting(m) {
			machines = append(machines, m)
		}
	}
	return machines
}
