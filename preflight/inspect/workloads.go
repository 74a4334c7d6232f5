package inspect

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

const daemonSet = "DaemonSet"

// Workload is a Deployment, a StatefulSet or a DaemonSet.
type Workload struct {
	preflight.Ref
	Wanted, Available int32
	// Deployed is when it was created or its Pod template was last written, and Scaled when its replicas were.
	Deployed, Scaled time.Time
	Deleting         bool
	Selector         *metav1.LabelSelector
}

// WorkloadOf reads one.
func WorkloadOf(obj metav1.Object) Workload {
	w := Workload{Ref: preflight.Ref{Namespace: obj.GetNamespace(), Name: obj.GetName()}, Deployed: obj.GetCreationTimestamp().Time, Deleting: obj.GetDeletionTimestamp() != nil}
	switch o := obj.(type) {
	case *appsv1.Deployment:
		w.Kind, w.Wanted, w.Available, w.Selector = "Deployment", ptr.Deref(o.Spec.Replicas, 1), o.Status.AvailableReplicas, o.Spec.Selector
	case *appsv1.StatefulSet:
		w.Kind, w.Wanted, w.Available, w.Selector = "StatefulSet", ptr.Deref(o.Spec.Replicas, 1), o.Status.AvailableReplicas, o.Spec.Selector
	case *appsv1.DaemonSet:
		w.Kind, w.Wanted, w.Available, w.Selector = daemonSet, o.Status.DesiredNumberScheduled, o.Status.NumberAvailable, o.Spec.Selector
	}
	// Kubernetes keeps only when each writer last changed any of its fields, so an edit of replicas may count as a deployment.
	for _, entry := range obj.GetManagedFields() {
		switch {
		case entry.Subresource == "status" || entry.FieldsV1 == nil:
		case bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:template"`)) && entry.Time != nil && entry.Time.After(w.Deployed):
			w.Deployed = entry.Time.Time
		case !bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:replicas"`)):
		// It keeps no time at all for the scale subresource.
		case entry.Time == nil:
			w.Scaled = anyTime
		case entry.Time.After(w.Scaled):
			w.Scaled = entry.Time.Time
		}
	}
	return w
}

// anyTime is after every rollout's start.
var anyTime = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// InDoubt reports whether a workload lacks Pods, or has none by which to tell that it works.
func (w Workload) InDoubt() bool {
	return !w.Deleting && (w.Available < w.Wanted || w.Wanted == 0 && w.Kind != daemonSet)
}

// Baseline has a short digest of each workload that was in doubt before a rollout. All others of that time were available. It must fit
// in a termination message, so with too many it has their namespaces, or at last only says so.
type Baseline string

const (
	digestLength     = 4
	maxBaselineBytes = 2400
	// baselinePrefix tells a baseline with no entry from none.
	baselinePrefix = "1:"
)

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.EncodeToString(sum[:])[:digestLength]
}

func (w Workload) keys() []string {
	return []string{w.Namespace + "/" + w.String(), w.Namespace, "*"}
}

// BaselineOf is given the workloads that are in doubt.
func BaselineOf(doubtful []Workload) Baseline {
	for detail := 0; ; detail++ {
		digests := sets.New[string]()
		for _, w := range doubtful {
			digests.Insert(digest(w.keys()[detail]))
		}
		if len(digests)*digestLength <= maxBaselineBytes {
			return Baseline(baselinePrefix + strings.Join(sets.List(digests), ""))
		}
	}
}

func (b Baseline) has(w Workload) bool {
	for entry := range slices.Chunk([]byte(strings.TrimPrefix(string(b), baselinePrefix)), digestLength) {
		if slices.ContainsFunc(w.keys(), func(key string) bool { return digest(key) == string(entry) }) {
			return true
		}
	}
	return false
}

// JudgeWorkload says what it means that a workload is in doubt now, if anything. A failure counts only if it lasts for the grace period.
// Where the numbers alone say nothing about the pool, it asks whether a Pod on the pool's Nodes is not ready.
func (r *Request) JudgeWorkload(w Workload, unreadyOnPool func() bool) (f Finding, found bool) {
	f = Finding{Check: v1alpha1.WorkloadsInspection, Result: Warn, Object: w.Kind + " " + w.Namespace + "/" + w.Name, Fix: "That does not count against the rollout"}
	f.Reason = fmt.Sprintf("has %d of %d Pods available", w.Available, w.Wanted)
	switch {
	case r.Baseline == "":
		f.Fix = "That will not count against a rollout that begins now"
	case r.Baseline.has(w):
		f.Reason += ", and was not available before the rollout either"
	case !w.Deployed.Before(r.Since):
		f.Reason += ", and was deployed during the rollout"
	case !w.Scaled.Before(r.Since) && w.Available > 0 && !unreadyOnPool():
		f.Reason += ", and may have been scaled during the rollout"
	case w.Kind == daemonSet && !unreadyOnPool():
		return f, false
	default:
		f.Result, f.Reason = Fail, fmt.Sprintf("was available before the rollout, and %s", f.Reason)
		f.Fix = fmt.Sprintf("Look at its Pods in that cluster: kubectl -n %s describe %s %s", w.Namespace, strings.ToLower(w.Kind), w.Name)
	}
	return f, w.Wanted > 0
}
