// Package controllers puts the add-on's jobs into a manager. Each job is a package below, with its
// reconciler and its webhooks.
package controllers

import (
	"context"
	"errors"
	"net/http"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/capi-preflight/cluster-api-preflight/controllers/gate"
	"github.com/capi-preflight/cluster-api-preflight/controllers/hook"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/fleet"
	"github.com/capi-preflight/cluster-api-preflight/controllers/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/controllers/policy"
	"github.com/capi-preflight/cluster-api-preflight/controllers/upgrade"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;machinepools,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machinedeployments;machinesets;machines,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters/status;machinedeployments/status;machinesets/status;machines/status,verbs=patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io;infrastructure.cluster.x-k8s.io;bootstrap.cluster.x-k8s.io,resources=*,verbs=get;list;watch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=list;watch
// +kubebuilder:rbac:groups=preflight.cluster.x-k8s.io,resources=preflightpolicies;machinehooks,verbs=get;list;watch
// +kubebuilder:rbac:groups=preflight.cluster.x-k8s.io,resources=preflightpolicies/status;machinehooks/status,verbs=patch
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=list;watch;create;delete
// +kubebuilder:rbac:groups="",resources=events,verbs=list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// Options are the manager's settings.
type Options = fleet.Options

// CacheOptions returns the options that Setup needs of the manager's cache.
func CacheOptions(config *rest.Config, options Options) (cache.Options, error) {
	return fleet.CacheOptions(config, options.Namespace)
}

// Setup adds every job to a manager. A job whose gate is off still runs, to undo what it left.
func Setup(ctx context.Context, mgr ctrl.Manager, options Options) error {
	f, err := fleet.New(ctx, mgr, options)
	if err != nil {
		return err
	}
	for gate, on := range options.Gates.ByName() {
		if enabled := metrics.FeatureEnabled.WithLabelValues(string(gate)); on {
			enabled.Set(1)
		}
	}
	server := admit.Server{Webhooks: mgr.GetWebhookServer(), Ready: f.Synced}
	return errors.Join(
		(&gate.Reconciler{Fleet: f}).Setup(server),
		(&upgrade.Reconciler{Fleet: f, Clock: clock.RealClock{}}).Setup(server),
		(&hook.Reconciler{Fleet: f, Clock: clock.RealClock{}}).Setup(ctx, server),
		(&policy.Reconciler{Fleet: f}).Setup(server),
		mgr.AddReadyzCheck("cache", func(*http.Request) error { return f.Synced() }),
		mgr.AddReadyzCheck("webhook", server.Webhooks.StartedChecker()),
	)
}
