package cli

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const progressInterval = 3 * time.Second

// showProgress tells standard error how a long read is going, until it is stopped. A short one prints nothing.
func (a *app) showProgress(objects *atomic.Int64) (stop func()) {
	var running sync.WaitGroup
	done, ticker := make(chan struct{}), time.NewTicker(progressInterval)
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				fmt.Fprintf(a.ErrOut, "Reading the fleet: %d objects so far\n", objects.Load())
			}
		}
	})
	return func() {
		ticker.Stop()
		close(done)
		running.Wait()
	}
}
