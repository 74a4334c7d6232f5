package fleet

import (
	"context"
	"fmt"
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

func clone[T client.Object](obj T) T { return obj.DeepCopyObject().(T) }

// blank returns an empty object of the same type. Reading into a full one would leave stale fields.
func blank[T client.Object](obj T) T { return reflect.New(reflect.TypeOf(obj).Elem()).Interface().(T) }

// Patch applies change to a copy of a cached object and, if that made a difference, writes it. The
// write fails with a conflict if the object has moved on, since change was decided on the old one.
func Patch[T client.Object](ctx context.Context, f *Fleet, cached T, change func(T)) (written bool, err error) {
	before, after := clone(cached), clone(cached)
	change(after)
	if equality.Semantic.DeepEqual(before, after) {
		return false, nil
	}
	// Were the last cached annotation removed, the patch would say "annotations: null", and take
	// those that are not cached with it. A key on both sides prevents that, and is never sent.
	for _, obj := range []T{before, after} {
		annotations := map[string]string{"": ""}
		maps.Copy(annotations, obj.GetAnnotations())
		obj.SetAnnotations(annotations)
	}
	if err := f.Client.Patch(ctx, after, locked(before)); err != nil {
		return false, describe("patching", cached, err)
	}
	return true, nil
}

// PatchStatus applies change to an object's status and, if that made a difference, writes it. It
// then returns the object as it was before, and otherwise nil.
//
// The cache shows whether a write is due, but has only some of the conditions, so the write itself
// starts from the stored object. It is dropped if the spec has moved on: another pass is coming.
func PatchStatus[T client.Object](ctx context.Context, f *Fleet, cached T, change func(T)) (before T, err error) {
	trial := clone(cached)
	if change(trial); equality.Semantic.DeepEqual(cached, trial) {
		return before, nil
	}
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored, err := Latest(ctx, f, cached)
		if err != nil {
			return err
		}
		if stored.GetUID() != cached.GetUID() || stored.GetGeneration() != cached.GetGeneration() {
			return nil
		}
		after := clone(stored)
		if change(after); equality.Semantic.DeepEqual(stored, after) {
			return nil
		}
		if err := f.Client.Status().Patch(ctx, after, locked(stored)); err != nil {
			return describe("patching the status of", cached, err)
		}
		before = stored
		return nil
	})
	return before, client.IgnoreNotFound(err)
}

func locked(before client.Object) client.Patch {
	return client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
}

// describe wraps the error of a write. An object that has gone needs no write.
func describe(doing string, obj client.Object, err error) error {
	if client.IgnoreNotFound(err) == nil {
		return nil
	}
	return fmt.Errorf("%s %s %s: %w", doing, observe.RefTo(obj).Kind, klog.KObj(obj), err)
}

// maxEventBytes is the API server's limit on an event's note.
const maxEventBytes = 1024

// Inform records a Normal event on an object, and logs it.
func (f *Fleet) Inform(ctx context.Context, obj client.Object, reason, message string) {
	f.record(ctx, obj, corev1.EventTypeNormal, reason, message)
}

// Warn records a Warning event on an object, and logs it.
func (f *Fleet) Warn(ctx context.Context, obj client.Object, reason, message string) {
	f.record(ctx, obj, corev1.EventTypeWarning, reason, message)
}

func (f *Fleet) record(ctx context.Context, obj client.Object, kind, reason, message string) {
	ctrl.LoggerFrom(ctx).Info(reason, observe.RefTo(obj).Kind, klog.KObj(obj), "message", message)
	f.manager.GetEventRecorder(Name).Eventf(obj, nil, kind, reason, reason, "%s", preflight.Truncate(message, maxEventBytes))
}

// Conditioned is an object with conditions.
type Conditioned interface {
	client.Object
	conditions.Setter
}

// SetConditions sets the conditions that are due, and removes those of the owned types that are not.
func SetConditions(obj conditions.Setter, due []metav1.Condition, owned ...string) {
	for _, conditionType := range owned {
		if c := meta.FindStatusCondition(due, conditionType); c != nil {
			conditions.Set(obj, *c)
		} else {
			conditions.Delete(obj, conditionType)
		}
	}
}
