// Package probe lets the CLI ask the manager for its settings. The question is a dry run of a PreflightOverride, so it takes the very path
// of the writes that the manager judges, stores nothing, and needs no right that whoever is on call lacks.
package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-base/featuregate"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// annotation marks the question, and carries the answer.
const annotation = v1alpha1.Group + "/probe"

// State is what came of asking.
type State string

// The states.
const (
	Up State = "Up"
	// Down means that the webhooks are installed, and no replica answers.
	Down State = "Down"
	// Absent means that they are not, or are those of v0.1.0, or that the manager leaves the namespace alone.
	Absent State = "Absent"
	// Unknown means that the question could not be asked.
	Unknown State = "Unknown"
)

// Manager is the answer. Only State is set unless that is Up.
type Manager struct {
	State          State                        `json:"state"`
	Gates          map[featuregate.Feature]bool `json:"gates,omitempty"`
	DisabledChecks []v1alpha1.Check             `json:"disabledChecks,omitempty"`
	DefaultMode    v1alpha1.Mode                `json:"defaultMode,omitempty"`
	FleetNamespace string                       `json:"fleetNamespace,omitempty"`
	// Confined says that it looks after only some namespaces.
	Confined bool `json:"confined,omitempty"`
}

// Answer reports whether an override is the question, and if so writes the answer into it.
func Answer(o *v1alpha1.PreflightOverride, options observe.Options, looksAfterNamespace, confined bool) bool {
	if !metav1.HasAnnotation(o.ObjectMeta, annotation) {
		return false
	}
	m := Manager{State: Absent}
	if looksAfterNamespace {
		m = Manager{Up, options.Gates.ByName(), options.Disabled, cmp.Or(options.DefaultMode, v1alpha1.EnforceMode), options.FleetNamespace, confined}
	}
	answer, _ := json.Marshal(m) // These types always marshal.
	o.Annotations[annotation] = string(answer)
	return true
}

// Ask asks the manager that looks after a namespace.
func Ask(ctx context.Context, c client.Client, namespace string) (m Manager) {
	question := &v1alpha1.PreflightOverride{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "probe-", Annotations: map[string]string{annotation: ""}},
		Spec:       v1alpha1.PreflightOverrideSpec{ClusterName: "none", Checks: []v1alpha1.Check{v1alpha1.ExternalHold}, Expires: metav1.Now()},
	}
	switch err := c.Create(ctx, question, client.DryRunAll); {
	case err == nil && json.Unmarshal([]byte(question.Annotations[annotation]), &m) == nil:
		return m
	case err == nil || meta.IsNoMatchError(err):
		return Manager{State: Absent}
	case apierrors.IsInternalError(err) && strings.Contains(err.Error(), v1alpha1.Group):
		return Manager{State: Down}
	}
	return Manager{State: Unknown}
}

// AskAll asks for each of some namespaces, until an answer holds for all the rest.
func AskAll(ctx context.Context, c client.Client, namespaces []string) map[string]Manager {
	answers, last := map[string]Manager{}, Manager{State: Absent}
	for _, namespace := range namespaces {
		if last.State == Absent || last.Confined {
			last = Ask(ctx, c, namespace)
		}
		answers[namespace] = last
	}
	return answers
}

// Warnings says where the manager does less than a reader of its verdicts would expect.
func (m Manager) Warnings() (warnings []string) {
	const asIf = " Pools are judged as if every gate were on."
	switch m.State {
	case Down:
		return []string{"The manager is down: holds and hooks in place do not end, and no override can be made." + asIf}
	case Absent:
		return []string{"No manager is installed here, or it is older than this command." + asIf}
	case Unknown:
		return []string{"The manager could not be asked whether it is up, which needs the right to create preflightoverrides." + asIf}
	}
	var off []string
	for gate, on := range m.Gates {
		if !on {
			off = append(off, string(gate))
		}
	}
	slices.Sort(off)
	if len(off) > 0 {
		warnings = append(warnings, "These feature gates are off: "+strings.Join(off, ", ")+".")
	}
	return warnings
}
