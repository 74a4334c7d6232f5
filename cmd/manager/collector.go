package main

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// paceCollector keeps the garbage collector's percentage in step with the heap.
func paceCollector() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for range time.Tick(time.Second) {
		metrics.Read(live)
		debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	}
}

// gcPercent leaves room for 20 MiB of garbage, or for a quarter of the heap if that is more. A large fleet's heap is nearly all cache, which
// Go's default would double. A quarter of a small one is full at once in a rollout, and collecting it would take over a third of our CPU time.
func gcPercent(liveBytes uint64) int {
	const room, mebibyte = 20, 1 << 20
	return max(25, 100*room/max(int(liveBytes/mebibyte), room/2))
}
