package rollout

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/internal/paging"
	"github.com/capi-preflight/cluster-api-preflight/internal/permit"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules/rollout"
)

func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// edit changes the facts of one pool. The last plan still refers to the old ones.
func (l *ledger) edit(cluster client.ObjectKey, uid types.UID, change func(*rollout.Pool)) {
	for i, p := range l.clusters[cluster].Pools {
		if p.UID == uid {
			l.clusters[cluster].Pools[i] = new(*p)
			change(l.clusters[cluster].Pools[i])
		}
	}
}

// learn takes the record of a pool as the API server has it.
func (l *ledger) learn(cluster client.ObjectKey, pool metav1.Object) {
	if !newer(pool.GetResourceVersion(), l.recordVersions[pool.GetUID()]) {
		return
	}
	l.recordVersions[pool.GetUID()] = pool.GetResourceVersion()
	l.edit(cluster, pool.GetUID(), func(p *rollout.Pool) {
		p.Record = permit.Of(pool)
		_, p.ResumeAsked = pool.GetAnnotations()[v1alpha1.ResumeRolloutAnnotation]
	})
}

func (l *ledger) passOver(cluster client.ObjectKey, pool *rollout.Pool, until time.Time) {
	l.passedOver[pool.UID] = until
	l.rereadAt(cluster, until)
	l.edit(cluster, pool.UID, func(p *rollout.Pool) { p.Frozen = true })
}

// readRecords learns the record of every pool.
func (l *ledger) readRecords(ctx context.Context) error {
	clusters := map[types.UID]client.ObjectKey{}
	for key, c := range l.clusters {
		for _, p := range c.Pools {
			clusters[p.UID] = key
		}
	}
	pools := &metav1.PartialObjectMetadataList{}
	pools.SetGroupVersionKind(clusterv1.GroupVersion.WithKind("MachineDeploymentList"))
	if _, err := paging.Each(ctx, l.view.Live, pools, &client.ListOptions{Namespace: l.view.Scope.Namespace}, func(pool client.Object) error {
		if cluster, known := clusters[pool.GetUID()]; known {
			l.learn(cluster, pool)
		}
		return nil
	}); err != nil {
		return fmt.Errorf("reading the permits of MachineDeployments: %w", err)
	}
	return nil
}
