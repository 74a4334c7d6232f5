package owned

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

const (
	concurrency = clusterv1.ClusterTopologyUpgradeConcurrencyAnnotation
	// everyPool is more pools than a topology can have.
	everyPool = "10000"
)

// OwnersConcurrency returns what a Cluster's upgrade-concurrency annotation would be without us, or "".
func OwnersConcurrency(c *clusterv1.Cluster) string {
	if owners, raised := c.Annotations[v1alpha1.UpgradeConcurrencyAnnotation]; raised && c.Annotations[concurrency] == everyPool {
		return strings.TrimSuffix(owners, v1alpha1.HeldUnset)
	}
	return c.Annotations[concurrency]
}

// RaiseConcurrency has Cluster API give a new version to all pools of a topology at once, or undoes that.
func RaiseConcurrency(c *clusterv1.Cluster, raise bool) {
	if owners := OwnersConcurrency(c); raise {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, v1alpha1.UpgradeConcurrencyAnnotation, cmp.Or(owners, v1alpha1.HeldUnset))
		c.Annotations[concurrency] = everyPool
	} else if metav1.HasAnnotation(c.ObjectMeta, v1alpha1.UpgradeConcurrencyAnnotation) {
		delete(c.Annotations, v1alpha1.UpgradeConcurrencyAnnotation)
		setOrDelete(&c.ObjectMeta, concurrency, owners)
	}
}
