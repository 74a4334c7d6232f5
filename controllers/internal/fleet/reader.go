package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Kinds says what to read from the API server, for a decision that a lagging cache would get wrong.
type Kinds uint

// The kinds can be combined with |.
const (
	LiveControlPlane Kinds = 1 << iota
	LiveCluster
	// LiveClusterIfMissing covers a Cluster that was created an instant ago.
	LiveClusterIfMissing
	LiveDeployments
	LiveSets
	LiveMachinePools
	// LiveRemediating covers the Machines that Cluster API deletes in quick succession.
	LiveRemediating

	Cached Kinds = 0
)

// Latest reads an object from the API server, given an older copy or only its name.
func Latest[T client.Object](ctx context.Context, f *Fleet, obj T) (T, error) {
	stored := blank(obj)
	if err := f.Live.Get(ctx, client.ObjectKeyFromObject(obj), stored); err != nil {
		return stored, fmt.Errorf("reading %s %s: %w", observe.RefTo(obj).Kind, klog.KObj(obj), err)
	}
	return stored, nil
}

// reader sends each read to the cache or the API server.
type reader struct {
	fleet *Fleet
	live  Kinds
}

func (r reader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	switch o := obj.(type) {
	case *unstructured.Unstructured:
		if r.live&LiveControlPlane != 0 && !strings.HasSuffix(o.GetKind(), clusterv1.TemplateSuffix) {
			return r.fleet.Live.Get(ctx, key, obj)
		}
		return r.fleet.providers.get(ctx, key, o)
	case *clusterv1.Cluster:
		if r.live&LiveCluster == 0 {
			if err := r.fleet.Client.Get(ctx, key, obj, options...); !apierrors.IsNotFound(err) || r.live&LiveClusterIfMissing == 0 {
				return err
			}
		}
		return r.fleet.Live.Get(ctx, key, obj)
	}
	return r.fleet.Client.Get(ctx, key, obj, options...)
}

// List reads live by getting each object that the cache knows of. A live list would find one that
// is an instant old too, but the API server may answer it by decoding the whole namespace.
func (r reader) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if err := r.fleet.Client.List(ctx, list, options...); err != nil || r.live&kindOf(list) == 0 {
		return err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return err
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallelReads)
	for i, item := range items {
		if m, ok := item.(*clusterv1.Machine); ok && !observe.Remediating(m) {
			continue
		}
		reads.Go(func() error {
			stored, err := Latest(ctx, r.fleet, item.(client.Object))
			if items[i] = stored; err != nil {
				items[i] = nil
			}
			return client.IgnoreNotFound(err)
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	return meta.SetList(list, slices.DeleteFunc(items, func(item runtime.Object) bool { return item == nil }))
}

const parallelReads = 8

func kindOf(list client.ObjectList) Kinds {
	switch list.(type) {
	case *clusterv1.MachineDeploymentList:
		return LiveDeployments
	case *clusterv1.MachineSetList:
		return LiveSets
	case *clusterv1.MachinePoolList:
		return LiveMachinePools
	case *clusterv1.MachineList:
		return LiveRemediating
	}
	return Cached
}
