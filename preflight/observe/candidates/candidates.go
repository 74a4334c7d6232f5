// Package candidates finds the resources that may select a cluster, without looking at all those of its namespace. A fleet may have a
// policy and a hook for each of thousands of clusters.
package candidates

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// Field is the name of the index.
const Field = "mayselect"

// unnarrowed is the key of a resource that asks for no particular label.
const unnarrowed = "*"

type selector interface{ GetSelection() *v1alpha1.Selection }

// Keys returns what a resource is indexed under. A Cluster that it selects has exactly one of these among its own.
func Keys(obj client.Object) []string {
	resource, selects := obj.(selector)
	if !selects {
		return nil
	}
	s := resource.GetSelection()
	if wanted := s.ClusterSelector.MatchLabels; len(wanted) > 0 {
		key := slices.Max(slices.Collect(maps.Keys(wanted)))
		return []string{key + "=" + wanted[key]}
	}
	for _, e := range s.ClusterSelector.MatchExpressions {
		if e.Operator != metav1.LabelSelectorOpIn {
			continue
		}
		var keys []string
		for _, value := range e.Values {
			keys = append(keys, e.Key+"="+value)
		}
		slices.Sort(keys)
		return slices.Compact(keys)
	}
	return []string{cmp.Or(NamedCluster(obj), unnarrowed)}
}

// For is a list option. A reader that has the index lists only what is under these keys, and any other ignores it.
type For []string

// Of returns the keys of a Cluster.
func Of(cluster *clusterv1.Cluster) For {
	keys := For{unnarrowed, cluster.Name}
	for key, value := range cluster.Labels {
		keys = append(keys, key+"="+value)
	}
	return keys
}

// Meets reports whether a resource with these keys may select the Cluster.
func (keys For) Meets(resourceKeys []string) bool {
	return slices.ContainsFunc(resourceKeys, func(key string) bool { return slices.Contains(keys, key) })
}

// NamedCluster returns the only Cluster whose pools a resource can select, if its poolSelector says so.
func NamedCluster(obj client.Object) string {
	// A RolloutPolicy has a say in a cluster of which it selects no pool.
	if _, ofRollouts := obj.(*v1alpha1.RolloutPolicy); ofRollouts {
		return ""
	}
	return obj.(selector).GetSelection().PoolSelector.MatchLabels[clusterv1.ClusterNameLabel]
}

// Narrowed reports whether a resource asks for a particular label or Cluster.
func Narrowed(obj client.Object) bool { return !slices.Contains(Keys(obj), unnarrowed) }

// ApplyToList implements client.ListOption.
func (For) ApplyToList(*client.ListOptions) {}

// In returns the option, if it is among some.
func In(options []client.ListOption) For {
	for _, option := range options {
		if keys, found := option.(For); found {
			return keys
		}
	}
	return nil
}

// List lists through a cache that has the index.
func (keys For) List(ctx context.Context, cache client.Reader, list client.ObjectList, options ...client.ListOption) error {
	var all []runtime.Object
	for _, key := range keys {
		if err := cache.List(ctx, list, append(options, client.MatchingFields{Field: key})...); err != nil {
			return err
		}
		found, err := meta.ExtractList(list)
		if err != nil {
			return err
		}
		all = append(all, found...)
	}
	return meta.SetList(list, all)
}
