package hook

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
)

// reservationTimeout ends a reservation whose Job never came. A Job that is refused renews its reservation with each try.
const reservationTimeout = 30 * time.Second

// limiter keeps each hook within its maxConcurrent. Clusters are reconciled side by side, and the cache shows a
// Job only some time after it was created, so room for it is reserved in memory until then. Only the leader creates
// Jobs, and a new one counts them all in its cache.
type limiter struct {
	mu sync.Mutex
	// reserved holds the end of each reservation, by hook and then by the Job's name.
	reserved map[types.UID]map[string]time.Time
	// waiting holds the clusters that found no room, by hook.
	waiting map[types.UID]map[client.ObjectKey]bool
}

// take reserves room for a task's Job, or notes that its cluster waits. unfinished lists the hook's Jobs.
func (s *limiter) take(task hook.Task, cluster client.ObjectKey, now time.Time, unfinished func() ([]hook.Job, error)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	hook := task.Hook.UID
	jobs, err := unfinished()
	used := map[string]bool{}
	for _, job := range jobs {
		if job.Busy(now) {
			used[job.Name] = true
		}
	}
	for name, end := range s.reserved[hook] {
		if now.Before(end) {
			used[name] = true
		} else {
			s.free(hook, name)
		}
	}
	if err != nil || !used[task.Name] && len(used) >= int(*task.Hook.Spec.MaxConcurrent) {
		put(&s.waiting, hook, cluster, true)
		return false
	}
	put(&s.reserved, hook, task.Name, now.Add(reservationTimeout))
	return true
}

// giveBack ends the reservations of tasks whose start could not be recorded.
func (s *limiter) giveBack(tasks []hook.Task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, task := range tasks {
		s.free(task.Hook.UID, task.Name)
	}
}

// saw is told of each change to a cached Job, which then needs no reservation. It returns the clusters to wake.
func (s *limiter) saw(job hook.Job) []client.ObjectKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free(job.HookUID, job.Name)
	// A Job that is deleted at once looks unchanged in its last event, so any event may have made room.
	defer delete(s.waiting, job.HookUID)
	return slices.Collect(maps.Keys(s.waiting[job.HookUID]))
}

func (s *limiter) free(hook types.UID, job string) {
	delete(s.reserved[hook], job)
	if len(s.reserved[hook]) == 0 {
		delete(s.reserved, hook)
	}
}

func put[K comparable, V any](byHook *map[types.UID]map[K]V, hook types.UID, key K, value V) {
	if *byHook == nil {
		*byHook = map[types.UID]map[K]V{}
	}
	if (*byHook)[hook] == nil {
		(*byHook)[hook] = map[K]V{}
	}
	(*byHook)[hook][key] = value
}
