package webhooks

import (
	"strings"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// appliesAgain reports whether a client repeats an edit for as long as the object differs from Git, and writes nothing while a dry run
// shows no difference. Flux's kustomize-controller does.
func appliesAgain(fieldManager string) bool { return fieldManager == "kustomize-controller" }

// lowers reports whether an edit goes down a minor. That is a mistake, which waiting does not cure.
func lowers(before, after string) bool {
	to, err := preflight.ParseVersion(after)
	return err == nil && preflight.Ahead(before, to)
}

// putOff admits a write without the edit of a control plane that its turn or the upgrade guard would refuse. Flux applies nothing of a set
// after a refusal, so refusing production would keep staging from the very change that production waits for. The edit is stored
// nowhere but in Git, and so a revert has nothing to undo.
func (w Handlers) putOff(turn preflight.Decision, err error, guard func() (preflight.Decision, error), undo func()) (preflight.Decision, error) {
	refusal := turn.Refusal
	if err == nil && refusal == "" && w.View.Options.Gates.UpgradeGuard {
		var d preflight.Decision
		if d, err = guard(); !d.Audited {
			refusal = d.Refusal
		}
	}
	if err != nil || refusal == "" {
		return turn, err
	}
	undo()
	return preflight.Warn("this edit is left out until a later sync, since %s", strings.ReplaceAll(refusal, "\n", " ")), nil
}
