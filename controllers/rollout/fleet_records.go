package rollout

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/internal/paging"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout"
)

func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// edit changes the facts of one pool. The last plan still refers to the old ones.
func (f *fleet) edit(cluster client.ObjectKey, uid types.UID, change func(*rollout.Member)) {
	for i, p := range f.clusters[cluster].Members {
		if p.UID == uid {
			f.clusters[cluster].Members[i] = new(*p)
			change(f.clusters[cluster].Members[i])
		}
	}
}

// learn takes the record of a pool as the API server has it.
func (f *fleet) learn(cluster client.ObjectKey, pool metav1.Object) {
	if !newer(pool.GetResourceVersion(), f.recordVersions[pool.GetUID()]) {
		return
	}
	f.recordVersions[pool.GetUID()] = pool.GetResourceVersion()
	f.edit(cluster, pool.GetUID(), func(p *rollout.Member) {
		p.Record = rollout.RecordOf(pool)
		p.ResumedBy, p.ResumeAsked = pool.GetAnnotations()[v1alpha1.ResumeRolloutAnnotation]
	})
}

func (f *fleet) passOver(cluster client.ObjectKey, pool *rollout.Member, until time.Time) {
	f.passedOver[pool.UID] = until
	f.rereadAt(cluster, until)
	f.edit(cluster, pool.UID, func(p *rollout.Member) { p.ReadOnly = true })
}

// readRecords learns the record of every member. A run is written only if it has not changed, and so needs no such care.
func (f *fleet) readRecords(ctx context.Context) error {
	clusters, kinds := map[types.UID]client.ObjectKey{}, sets.New[metav1.TypeMeta]()
	for key, c := range f.clusters {
		for _, member := range c.Members {
			clusters[member.UID] = key
			kinds.Insert(metav1.TypeMeta{APIVersion: member.APIVersion, Kind: member.Kind + "List"})
		}
	}
	for kind := range kinds {
		if _, err := paging.Each(ctx, f.view.Live, &metav1.PartialObjectMetadataList{TypeMeta: kind}, &client.ListOptions{Namespace: f.view.Scope.Namespace}, func(member client.Object) error {
			if cluster, known := clusters[member.GetUID()]; known {
				f.learn(cluster, member)
			}
			return nil
		}); err != nil {
			return fmt.Errorf("reading the rollout records in the %s: %w", kind.Kind, err)
		}
	}
	return nil
}
