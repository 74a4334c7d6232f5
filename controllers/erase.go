package controllers

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/controllers/gate"
	"github.com/capi-preflight/cluster-api-preflight/controllers/hook"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/controllers/upgrade"
)

// Erase releases an object from every job, in memory, and removes what they put in its metadata and
// spec. It is what the jobs do themselves when their gates are off.
func Erase(obj client.Object) {
	gate.Erase(obj)
	upgrade.Erase(obj)
	hook.Erase(obj)
}

// EraseStatus does the same for an object's status.
func EraseStatus(obj client.Object) {
	switch o := obj.(type) {
	case fleet.Selector:
		fleet.ClearSelection(o)
	case fleet.Conditioned:
		gate.ClearStatus(o)
		upgrade.ClearStatus(o)
		hook.ClearStatus(o)
	}
}
