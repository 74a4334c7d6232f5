// Package policy keeps the status of each PreflightPolicy. What a policy does to a pool is read, with every other fact, by
// package observe.
package policy

import (
	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/loop"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/selection"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/write"
	"github.com/capi-preflight/cluster-api-preflight/feature"
)

// SetupWithManager starts the controller.
func SetupWithManager(loops loop.Factory, writer write.Writer) error {
	r := &selection.Reconciler[*v1alpha1.PreflightPolicy]{Kind: &v1alpha1.PreflightPolicy{}, On: loops.View.Options.Gates != feature.Gates{}, View: loops.View, Writer: writer}
	return r.SetupWithManager(loops.Manager, "policy", loops.Providers)
}
