package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/declared"
	"github.com/capi-preflight/cluster-api-preflight/preflight/manifest"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/schedule"
)

// readLive also gives the input what it lacks and the management cluster has: policies, hooks, and all that its pools refer to.
func (a *app) readLive(ctx context.Context, input *manifest.Input, report *checkReport) (*base, error) {
	live, contents, namespaces := map[client.ObjectKey]*observe.Cluster{}, declared.Contents{}, sets.New[string]()
	for _, ref := range input.Declared() {
		namespaces.Insert(ref.Namespace)
	}
	namespaces.Delete("")
	for namespace := range namespaces {
		clusters, listed, err := a.observeIn(ctx, namespace, "")
		if err != nil {
			return nil, err
		}
		for _, obj := range listed.context {
			input.Snapshot.Add(obj)
		}
		listed.addContents(contents)
		listed.addContents(input.Contents)
		for _, c := range clusters {
			live[c.Key] = c
		}
	}
	classes := map[client.ObjectKey]*clusterv1.ClusterClass{}
	for _, c := range live {
		if key := c.Object.GetClassKey(); c.HasTopology() && classes[key] == nil {
			class := &clusterv1.ClusterClass{}
			if err := a.client.Get(ctx, key, class); err == nil {
				classes[key] = class
				input.Snapshot.Add(class)
			} else if !apierrors.IsNotFound(err) && input.Snapshot.Get(ctx, key, class) != nil {
				return nil, fmt.Errorf("reading the ClusterClass of %s: %w", c.Key, err)
			}
		}
	}
	// A file may have a control plane or a ClusterClass, and not its Cluster.
	var touched []client.ObjectKey
	for _, c := range live {
		class := c.Object.GetClassKey()
		if input.File(c.ControlPlane.Ref)+input.File(preflight.Ref{Kind: "ClusterClass", Namespace: class.Namespace, Name: class.Name}) != "" {
			touched = append(touched, c.Key)
			if input.File(observe.RefTo(c.Object)) == "" {
				input.AddPoolsOf(c.Object)
			}
		}
	}
	peers, err := a.readPeers(ctx, slices.Collect(maps.Values(live)), report)
	if err != nil {
		return nil, err
	}
	return &base{all: declared.Side{Live: true, Contents: contents}, objects: a.client, touched: touched, minors: schedule.MinorsOf(schedule.FleetOf(peers...).Clusters), read: func(_ context.Context, key client.ObjectKey) (declared.Side, error) {
		c := live[key]
		if c == nil {
			return declared.Side{}, nil
		}
		return declared.Side{Cluster: c, Class: classes[c.Object.GetClassKey()], Live: true, Contents: contents}, nil
	}}, nil
}

func (l *listing) addContents(to declared.Contents) {
	for _, obj := range l.context {
		if u, isProvider := obj.(*unstructured.Unstructured); isProvider {
			to.Add(u)
		}
	}
}

// readPeers is given the clusters of some namespaces. A fleet's policy has stages in others too.
func (a *app) readPeers(ctx context.Context, clusters []*observe.Cluster, report *checkReport) ([]*observe.Cluster, error) {
	if !slices.ContainsFunc(schedule.FleetOf(clusters...).Policies, func(p *v1alpha1.RolloutPolicy) bool { return observe.OfFleet(&p.Spec.Selection) }) {
		return clusters, nil
	}
	all, _, err := a.observeIn(ctx, metav1.NamespaceAll, "")
	if apierrors.IsForbidden(err) {
		report.Notes = append(report.Notes, "a RolloutPolicy's other namespaces may not be read, so the webhooks may refuse more than is said here")
		return clusters, nil
	}
	return all, err
}
