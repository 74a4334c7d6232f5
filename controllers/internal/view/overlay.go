package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe/candidates"
)

const parallelReads = 16

// overlay is a client.Reader for one cluster: the cache, under the objects that are known to be newer.
type overlay struct {
	reader   *Reader
	cluster  client.ObjectKey
	deadline time.Time

	// objects has nil for one that does not exist.
	objects map[id]client.Object
	// asked has every object that was read, with or without success.
	asked map[id]bool

	freshControlPlane  bool
	storedControlPlane *unstructured.Unstructured
	// controlPlane and controlPlaneErr are the API server's answer, once it has been asked.
	controlPlane    *unstructured.Unstructured
	controlPlaneErr error

	// unconfirmed is the first failure to read something fresh. The cache stands in for that.
	unconfirmed error
}

type id struct {
	kind reflect.Type
	key  client.ObjectKey
}

func idOf(obj client.Object) id {
	return id{reflect.TypeOf(obj).Elem(), client.ObjectKeyFromObject(obj)}
}

func newOverlay(ctx context.Context, r *Reader, cluster client.ObjectKey) *overlay {
	return &overlay{reader: r, cluster: cluster, deadline: LiveDeadline(ctx), objects: map[id]client.Object{}, asked: map[id]bool{}}
}

// fetch reads those of the objects that have not been read yet, and reports whether it learnt anything.
func (o *overlay) fetch(ctx context.Context, wanted []client.Object) (learnt bool) {
	wanted = slices.DeleteFunc(wanted, func(obj client.Object) bool {
		_, known := o.objects[idOf(obj)]
		// A name from a damaged annotation cannot even be asked for.
		skip := known || o.asked[idOf(obj)] || len(validation.IsDNS1123Subdomain(obj.GetName())) > 0
		o.asked[idOf(obj)] = true
		return skip
	})
	if len(wanted) == 0 {
		return false
	}
	ctx, cancel := context.WithDeadline(ctx, o.deadline)
	defer cancel()
	stored, errs := make([]client.Object, len(wanted)), make([]error, len(wanted))
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), parallelReads, len(wanted), func(i int) {
		stored[i], errs[i] = Stored(ctx, o.reader.Live, wanted[i])
	})
	for i, obj := range wanted {
		switch err := errs[i]; {
		case err == nil:
			o.objects[idOf(obj)], learnt = stored[i], true
		case apierrors.IsNotFound(err):
			o.objects[idOf(obj)], learnt = nil, true
		default:
			o.unconfirmed = cmp.Or(o.unconfirmed, err)
		}
	}
	return learnt
}

// Get implements client.Reader.
func (o *overlay) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		return o.getProviders(ctx, key, u)
	}
	newer, known := o.objects[id{reflect.TypeOf(obj).Elem(), key}]
	switch {
	case !known:
		return o.reader.Cache.Get(ctx, key, obj, options...)
	case newer == nil:
		return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
	}
	reflect.ValueOf(obj).Elem().Set(reflect.ValueOf(newer).Elem())
	return nil
}

func (o *overlay) getProviders(ctx context.Context, key client.ObjectKey, obj *unstructured.Unstructured) error {
	if stored := o.storedControlPlane; stored != nil && stored.GroupVersionKind() == obj.GroupVersionKind() && client.ObjectKeyFromObject(stored) == key {
		obj.Object = stored.Object
		return nil
	}
	if !o.freshControlPlane || strings.HasSuffix(obj.GetKind(), clusterv1.TemplateSuffix) {
		return o.reader.Provider(ctx, key, obj)
	}
	if o.controlPlane == nil {
		liveCtx, cancel := context.WithDeadline(ctx, o.deadline)
		defer cancel()
		o.controlPlane = obj.DeepCopy()
		o.controlPlaneErr = o.reader.Live.Get(liveCtx, key, o.controlPlane)
	}
	// These answers are facts about the control plane, where any other error is a failed read.
	if err := o.controlPlaneErr; err == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || meta.IsNoMatchError(err) {
		obj.Object = o.controlPlane.Object
		return err
	}
	o.unconfirmed = cmp.Or(o.unconfirmed, fmt.Errorf("reading %s %s: %w", obj.GetKind(), key, o.controlPlaneErr))
	return o.reader.Provider(ctx, key, obj)
}

// List implements client.Reader.
func (o *overlay) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if err := o.listCached(ctx, list, options); err != nil || len(o.objects) == 0 {
		return err
	}
	var (
		kind    = reflect.ValueOf(list).Elem().FieldByName("Items").Type().Elem()
		asked   = (&client.ListOptions{}).ApplyOptions(options)
		members = asked.FieldSelector != nil
		items   []runtime.Object
		differs bool
	)
	for id, obj := range o.objects {
		if id.kind != kind || id.key.Namespace != asked.Namespace {
			continue
		}
		differs = true
		// An owner may turn out to be in another cluster.
		if obj != nil && (!members || observe.ClusterName(obj) == o.cluster.Name) {
			items = append(items, obj)
		}
	}
	if !differs {
		return nil
	}
	err := meta.EachListItem(list, func(item runtime.Object) error {
		if _, replaced := o.objects[idOf(item.(client.Object))]; !replaced {
			items = append(items, item)
		}
		return nil
	})
	return errors.Join(err, meta.SetList(list, items))
}

func (o *overlay) listCached(ctx context.Context, list client.ObjectList, options []client.ListOption) error {
	if keys := candidates.In(options); keys != nil && o.reader.Indexed {
		return keys.List(ctx, o.reader.Cache, list, options...)
	}
	return o.reader.Cache.List(ctx, list, options...)
}
