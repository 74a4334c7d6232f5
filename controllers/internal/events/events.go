// Package events records Kubernetes events, and logs them.
package events

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolsevents "k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// maxNoteBytes is the API server's limit on an event's note.
const maxNoteBytes = 1024

// Recorder records what the rules have to announce.
type Recorder struct{ Sink toolsevents.EventRecorder }

// Record records events on an object.
func (r Recorder) Record(ctx context.Context, obj client.Object, events ...preflight.Event) {
	for _, e := range events {
		var related runtime.Object
		if e.Hook != "" {
			related = &v1alpha1.MachineHook{ObjectMeta: metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: e.Hook}}
		}
		r.RecordRelated(ctx, obj, related, e)
	}
}

// RecordRelated records one event. The recorder merges events that differ only in their notes, and a related object keeps them apart.
func (r Recorder) RecordRelated(ctx context.Context, obj client.Object, related runtime.Object, e preflight.Event) {
	kind := corev1.EventTypeNormal
	if e.Warning {
		kind = corev1.EventTypeWarning
	}
	ctrl.LoggerFrom(ctx).Info(e.Reason, observe.RefTo(obj).Kind, klog.KObj(obj), "message", e.Message)
	r.Sink.Eventf(obj, related, kind, e.Reason, e.Reason, "%s", preflight.Truncate(e.Message, maxNoteBytes))
}
