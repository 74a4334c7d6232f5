package loop

import (
	"context"
	"sync/atomic"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// Waker lets one part of the manager ask for a pass of a controller. It does nothing until that has started, which then makes a
// pass over everything anyway.
type Waker struct {
	wake atomic.Pointer[func(ctrl.Request)]
}

// Source is what the controller must watch. Each pass comes after a delay, so that it answers many requests.
func (w *Waker) Source(delay time.Duration) source.Source {
	return source.Func(func(_ context.Context, q queue) error {
		w.wake.Store(new(func(request ctrl.Request) { q.AddAfter(request, delay) }))
		return nil
	})
}

// Wake asks for a pass.
func (w *Waker) Wake(key client.ObjectKey) {
	if wake := w.wake.Load(); wake != nil {
		(*wake)(ctrl.Request{NamespacedName: key})
	}
}
