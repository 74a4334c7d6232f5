package rollout

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Record is the progress of a pool's rollout to one template. A pool that is up to date, or has never had its turn,
// has none. Only the leader writes it, so two replicas never both see room under a limit. It is an annotation, so that it
// survives a move. Records are stored on users' objects, so fields may be added, but none renamed or removed.
type Record struct {
	// Template is the one that all else here is about, and From the one that the pool ran before.
	Template observe.Template `json:"template"`
	From     observe.Template `json:"from,omitempty"`
	// Revert says that the pool is on its way back from a rollout that it had not finished.
	Revert bool `json:"revert,omitempty"`

	// Granted says that the pool may replace Machines. If Until is set, it may only before then.
	Granted bool      `json:"granted,omitempty"`
	Until   time.Time `json:"until,omitzero"`
	// Approving says that its PreUpgrade hooks may run, although it is not admitted.
	Approving bool `json:"approving,omitempty"`

	// Started is when it was first admitted, and Ended when its last Machine became available.
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	// Failures names the Machines that have failed since it was started or resumed.
	Failures []string  `json:"failures,omitempty"`
	Halted   bool      `json:"halted,omitempty"`
	Resumed  time.Time `json:"resumed,omitzero"`
}

// RecordOf reads a pool's record. One that is damaged reads as missing, so the pool waits for its turn again.
func RecordOf(pool metav1.Object) (r Record) {
	text := pool.GetAnnotations()[v1alpha1.RolloutAnnotation]
	// Go reads some times that it cannot write.
	if text == "" || json.Unmarshal([]byte(text), &r) != nil || r.String() == "" {
		return Record{}
	}
	return r
}

// String returns the annotation's value, which is empty for no record.
func (r Record) String() string {
	if r.Template == "" {
		return ""
	}
	text, _ := json.Marshal(r)
	return string(text)
}

// Allows reports whether a pool may replace Machines with those of a template.
func (r Record) Allows(template observe.Template, now time.Time) bool {
	return r.Template == template && r.Granted && (r.Until.IsZero() || now.Before(r.Until))
}
