package cli

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const progressInterval = 3 * time.Second

// showProgress tells standard error how a long read is going, until it is stopped. A short one prints nothing.
func (a *app) showProgress(format string, count *atomic.Int64) (stop func()) {
	var running sync.WaitGroup
	done, ticker := make(chan struct{}), time.NewTicker(progressInterval)
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				fmt.Fprintf(a.ErrOut, format+"\n", count.Load())
			}
		}
	})
	return func() {
		ticker.Stop()
		close(done)
		running.Wait()
	}
}
