package inspect

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// Drain judges Pods as the eviction API would, by the status that Kubernetes has given their budgets. It is shown every budget and
// namespace, and then one Pod at a time, and keeps none of those.
type Drain struct {
	pools      map[string]*Pool
	budgets    map[string][]budget
	namespaces map[string]labels.Set
	found      map[Finding]bool
}

type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
}

// NewDrain looks at the Nodes of some pools, and no others.
func NewDrain(pools []Pool) *Drain {
	d := &Drain{pools: map[string]*Pool{}, budgets: map[string][]budget{}, namespaces: map[string]labels.Set{}, found: map[Finding]bool{}}
	for i := range pools {
		for _, node := range pools[i].Nodes {
			d.pools[node] = &pools[i]
		}
		for _, node := range pools[i].Undrained {
			delete(d.pools, node)
		}
	}
	return d
}

// AddBudget passes over one whose selector is malformed, as the API server does.
func (d *Drain) AddBudget(b *policyv1.PodDisruptionBudget) {
	if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil {
		b.ManagedFields, b.Annotations = nil, nil
		d.budgets[b.Namespace] = append(d.budgets[b.Namespace], budget{b.DeepCopy(), selector})
	}
}

// AddNamespace notes its labels.
func (d *Drain) AddNamespace(namespace metav1.Object) {
	d.namespaces[namespace.GetName()] = namespace.GetLabels()
}

// Judge looks at one Pod.
func (d *Drain) Judge(pod *corev1.Pod) {
	pool := d.pools[pod.Spec.NodeName]
	ignoresBudgets := pod.DeletionTimestamp != nil || slices.Contains([]corev1.PodPhase{corev1.PodPending, corev1.PodSucceeded, corev1.PodFailed}, pod.Status.Phase)
	if pool == nil || ignoresBudgets || !pool.evicts(pod, d.namespaces[pod.Namespace]) {
		return
	}
	var (
		covering []budget
		names    []string
	)
	for _, b := range d.budgets[pod.Namespace] {
		if b.selector.Matches(labels.Set(pod.Labels)) {
			covering, names = append(covering, b), append(names, b.Name)
		}
	}
	f := Finding{Check: v1alpha1.DrainInspection, Object: "PodDisruptionBudget " + pod.Namespace + "/" + preflight.List(names, " and ")}
	switch {
	case len(covering) > 1:
		f.Result, f.Reason, f.Fix = Fail, "cover the same Pods, which Kubernetes then never evicts", "Have only one select them"
	case len(covering) == 1:
		f.Result, f.Reason, f.Fix = covering[0].judge(Ready(pod))
	}
	if f.Result == Fail && pool.GivesUp {
		f.Result, f.Fix = Warn, f.Fix+", or the drain runs into its timeout"
	}
	if f.Result != "" {
		f.Reason += " (pool " + pool.Name + ")"
		d.found[f] = true
	}
}

// judge returns no result if the budget lets a Pod go now.
func (b budget) judge(ready bool) (result Result, reason, fix string) {
	s := &b.Status
	alwaysAllows := ptr.Deref(b.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
	switch {
	case !ready && (alwaysAllows || s.DesiredHealthy > 0 && s.CurrentHealthy >= s.DesiredHealthy):
		return "", "", ""
	case s.ObservedGeneration < b.Generation && !b.syncFailed():
		return Unknown, "has yet to be seen by Kubernetes' disruption controller", "If that lasts, look at kube-controller-manager"
	case s.DisruptionsAllowed > 0:
		return "", "", ""
	case b.ofOperator():
		return Warn, "allows no disruption now, and belongs to an operator", "That usually opens it once the Node is cordoned"
	case s.ExpectedPods == 0 || b.syncFailed():
		return Fail, "cannot count its Pods, as they have no controller with replicas", "Give it a number for minAvailable that is below that of its Pods"
	case s.DesiredHealthy >= s.ExpectedPods:
		return Fail, fmt.Sprintf("allows no disruption even with all its Pods ready, as it needs %d of %d", s.DesiredHealthy, s.ExpectedPods), "Add a replica, or let it allow one Pod to be unavailable"
	case s.CurrentHealthy == 0:
		return Fail, "has no Pod that is ready, and keeps those that are not", "Repair the workload, or set unhealthyPodEvictionPolicy: AlwaysAllow"
	}
	return Warn, "allows no disruption until more of its Pods are ready", "The drain waits for that"
}

func (b budget) syncFailed() bool {
	return slices.ContainsFunc(b.Status.Conditions, func(c metav1.Condition) bool { return c.Reason == policyv1.SyncFailedReason })
}

// ofOperator goes by the selector too, since not every operator owns its budgets.
func (b budget) ofOperator() bool {
	return slices.ContainsFunc(b.OwnerReferences, func(owner metav1.OwnerReference) bool { return strings.Contains(owner.APIVersion, ".") }) ||
		slices.ContainsFunc([]string{"cnpg.io/", "longhorn.io/", "rook-ceph-", "strimzi.io/", "kubevirt.io/"}, func(mark string) bool {
			return strings.Contains(b.selector.String(), mark)
		})
}

// Findings returns one for each budget, pool and reason.
func (d *Drain) Findings() []Finding {
	return slices.SortedFunc(maps.Keys(d.found), func(a, b Finding) int { return strings.Compare(a.String(), b.String()) })
}

// Ready reports whether a Pod is.
func Ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}
