package fleet

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
	LiveMachines

	Cached Kinds = 0
)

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

func (r reader) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if r.live&kindOf(list) == 0 {
		return r.fleet.Client.List(ctx, list, options...)
	}
	// The API server has no such field selector, but Cluster API's webhooks copy the field to a label.
	o := (&client.ListOptions{}).ApplyOptions(options)
	cluster, _ := o.FieldSelector.RequiresExactMatch(observe.ClusterNameField)
	return r.fleet.Live.List(ctx, list, client.InNamespace(o.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster})
}

func kindOf(list client.ObjectList) Kinds {
	switch list.(type) {
	case *clusterv1.MachineDeploymentList:
		return LiveDeployments
	case *clusterv1.MachineSetList:
		return LiveSets
	case *clusterv1.MachinePoolList:
		return LiveMachinePools
	case *clusterv1.MachineList:
		return LiveMachines
	}
	return Cached
}
