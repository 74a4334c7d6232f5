package inspector

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/inspect"
)

// looks is how often a workload that seems to have failed is looked at again within the grace period.
const looks = 10

// workloads fails on one only if that has failed at every look. Few kinds say since when they have been unavailable.
func (in *inspection) workloads(ctx context.Context) error {
	var failing sets.Set[string]
	began := time.Now()
	for look := 0; ; look++ {
		found, err := in.lookAtWorkloads(ctx, began)
		if err != nil {
			return err
		}
		found = slices.DeleteFunc(found, func(f inspect.Finding) bool { return f.Result == inspect.Fail && look > 0 && !failing.Has(f.Object) })
		failing = sets.New[string]()
		for _, f := range found {
			if f.Result == inspect.Fail {
				failing.Insert(f.Object)
			}
		}
		if len(failing) == 0 || look == looks {
			in.Add(found...)
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(in.Grace / looks):
		}
	}
}

func (in *inspection) lookAtWorkloads(ctx context.Context, began time.Time) (found []inspect.Finding, err error) {
	var doubtful []inspect.Workload
	for _, kind := range []client.ObjectList{&appsv1.DeploymentList{}, &appsv1.StatefulSetList{}, &appsv1.DaemonSetList{}} {
		if err := each(ctx, in, kind, func(obj client.Object) {
			if w := inspect.WorkloadOf(obj); w.InDoubt() {
				doubtful = append(doubtful, w)
			}
		}); err != nil {
			return nil, err
		}
	}
	if in.Request.Baseline == "" {
		in.Report.Baseline = inspect.BaselineOf(doubtful)
	}
	for _, w := range doubtful {
		f, matters := in.JudgeWorkload(w, func() (unready bool) {
			unready, err = in.unreadyOnPool(ctx, w, began)
			return unready
		})
		if err != nil {
			return nil, err
		}
		if matters {
			found = append(found, f)
		}
	}
	return found, nil
}

// unreadyOnPool reports whether a workload has a Pod on one of the pool's Nodes that is not ready. Pods that came after the first look
// have not had the grace period, and an autoscaler may bring some for every look.
func (in *inspection) unreadyOnPool(ctx context.Context, w inspect.Workload, began time.Time) (unready bool, err error) {
	selector, err := metav1.LabelSelectorAsSelector(w.Selector)
	if err != nil {
		return false, err
	}
	err = each(ctx, in, &corev1.PodList{}, func(pod *corev1.Pod) {
		unready = unready || !inspect.Ready(pod) && pod.DeletionTimestamp == nil && !pod.CreationTimestamp.After(began) &&
			slices.ContainsFunc(in.Pools, func(p inspect.Pool) bool { return slices.Contains(p.Nodes, pod.Spec.NodeName) })
	}, client.InNamespace(w.Namespace), client.MatchingLabelsSelector{Selector: selector})
	return unready, err
}
