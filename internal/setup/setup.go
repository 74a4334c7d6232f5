// Package setup builds the manager's parts, and hands each reconciler and webhook the ones that it uses.
package setup

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"

	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/internal/admit"
	"github.com/capi-preflight/cluster-api-preflight/internal/cache"
	"github.com/capi-preflight/cluster-api-preflight/internal/controller/gate"
	"github.com/capi-preflight/cluster-api-preflight/internal/controller/hook"
	"github.com/capi-preflight/cluster-api-preflight/internal/controller/override"
	"github.com/capi-preflight/cluster-api-preflight/internal/controller/policy"
	"github.com/capi-preflight/cluster-api-preflight/internal/controller/rollout"
	"github.com/capi-preflight/cluster-api-preflight/internal/controller/upgrade"
	"github.com/capi-preflight/cluster-api-preflight/internal/events"
	"github.com/capi-preflight/cluster-api-preflight/internal/identity"
	"github.com/capi-preflight/cluster-api-preflight/internal/loop"
	"github.com/capi-preflight/cluster-api-preflight/internal/metrics"
	"github.com/capi-preflight/cluster-api-preflight/internal/provider"
	"github.com/capi-preflight/cluster-api-preflight/internal/selection"
	"github.com/capi-preflight/cluster-api-preflight/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/internal/write"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Options are the manager's settings.
type Options struct {
	observe.Options
	// Namespace, if set, is the only one looked after.
	Namespace string
	// WatchFilter, if set, is the value of the watch-filter label that a Cluster must have.
	WatchFilter string
	// Core is Cluster API's own identity.
	Core identity.ServiceAccount
	// WebhookKeyFile is the webhook server's private key. It may be left out with controller-runtime's own server.
	WebhookKeyFile string
}

// Parts are what the reconcilers and webhooks of one manager share.
type Parts struct {
	Options   Options
	Manager   ctrl.Manager
	Readiness *cache.Readiness
	Providers *provider.Watches
	View      *view.Reader
	Writer    write.Writer
	Events    events.Recorder
	Loops     loop.Factory
	Clock     clock.PassiveClock
	Scheduler *rollout.Scheduler
	// Self is the manager's own user name.
	Self string
}

// All adds every reconciler and webhook to a manager that was given cache.Options. A reconciler whose gate
// is off still runs, to undo what it left.
func All(ctx context.Context, mgr ctrl.Manager, options Options) error {
	p, err := newParts(ctx, mgr, options)
	if err != nil {
		return err
	}
	for name, on := range options.Gates.ByName() {
		enabled := metrics.FeatureEnabled.WithLabelValues(string(name))
		if on {
			enabled.Set(1)
		}
	}
	s := admit.Server{Webhooks: mgr.GetWebhookServer(), Ready: p.Readiness.Check}
	return errors.Join(
		p.Gate(s), p.Upgrade(s), p.Hooks(ctx, s), p.Policies(s), p.Rollouts(s), p.Overrides(s),
		mgr.AddReadyzCheck("cache", func(*http.Request) error { return p.Readiness.Check() }),
		mgr.AddReadyzCheck("webhook", s.Webhooks.StartedChecker()),
	)
}

func newParts(ctx context.Context, mgr ctrl.Manager, options Options) (p *Parts, err error) {
	p = &Parts{
		Options: options, Manager: mgr, Readiness: &cache.Readiness{}, Clock: clock.RealClock{},
		Writer: write.Writer{Client: client.WithFieldOwner(mgr.GetClient(), write.Manager), Live: mgr.GetAPIReader()},
		Events: events.Recorder{Sink: mgr.GetEventRecorder(write.Manager)},
	}
	if err := cache.Index(ctx, mgr.GetCache()); err != nil {
		return nil, fmt.Errorf("indexing the cache (is Cluster API installed, and are our CRDs?): %w", err)
	}
	if p.Self, err = identity.Self(ctx, mgr.GetClient()); err != nil {
		return nil, err
	}
	if p.Providers, err = provider.Watch(ctx, mgr.GetCache(), mgr.GetAPIReader()); err != nil {
		return nil, err
	}
	p.View = &view.Reader{
		Cache: mgr.GetClient(), Indexed: true, Live: mgr.GetAPIReader(), Provider: p.Providers.Get, Clock: p.Clock,
		Options: options.Options, Scope: view.Scope{Namespace: options.Namespace, WatchFilter: options.WatchFilter},
	}
	p.Loops = loop.Factory{Manager: mgr, View: p.View, Providers: p.Providers}
	p.Scheduler = &rollout.Scheduler{Gates: options.Gates, View: p.View, Writer: p.Writer, Events: p.Events, Clock: p.Clock}
	return p, mgr.Add(p.Readiness)
}

// Gate adds what holds pools.
func (p *Parts) Gate(s admit.Server) error {
	on, w := p.Options.Gates.Checks, p.gateWebhooks()
	admit.Mutate(s, "machineset", admit.If(on || p.Options.Gates.Rollouts, w.MachineSet))
	admit.Validate(s, "machine-create", p.machineCreation())
	admit.Validate(s, "machine-delete", admit.All(admit.If(on, w.MachineDeletion), admit.If(p.Options.Gates.Rollouts, p.rolloutWebhooks().MachineDeletion)))
	admit.Validate(s, "scale", admit.If(on, w.Scale))
	admit.Validate(s, "machinedeployment-scale", admit.If(on, w.KarpenterScale))
	admit.Validate(s, "machinedeployment-edit", admit.If(on, w.MachineDeploymentEdit))
	admit.Validate(s, "machineset-edit", admit.If(on, w.MachineSetEdit))
	admit.Validate(s, "machinepool-edit", admit.If(on, w.MachinePoolEdit))
	r := &gate.Reconciler{On: on, Writer: p.Writer, Events: p.Events, JustReleased: utilcache.NewExpiring()}
	return p.Loops.Run("gate", r.Reconcile)
}

func (p *Parts) gateWebhooks() gate.Webhooks {
	return gate.Webhooks{Gates: p.Options.Gates, View: p.View, Core: p.Options.Core, Self: p.Self}
}

// machineCreation serves two gates in one call, since each would cost every new Machine a round trip.
func (p *Parts) machineCreation() admit.Handler[clusterv1.Machine] {
	gates := p.Options.Gates
	return admit.All(admit.If(gates.Hooks, p.hookWebhooks().ConfirmArmed), admit.If(gates.Checks, p.gateWebhooks().MachineCreation))
}

// Upgrade adds the upgrade guard.
func (p *Parts) Upgrade(s admit.Server) error {
	on, w := p.Options.Gates.UpgradeGuard, upgrade.Webhooks{View: p.View, Providers: p.Providers, EarlierStages: p.rolloutWebhooks().EarlierStages}
	admit.Validate(s, "controlplane", admit.If(on, w.ControlPlane))
	admit.Validate(s, "cluster", admit.If(on, w.Topology))
	admit.Validate(s, "cluster-defer", admit.If(on || p.Options.Gates.Rollouts, w.Deferral))
	admit.Mutate(s, "machinedeployment", admit.If(on, w.KeepRevision))
	admit.Validate(s, "machinedeployment-pause", admit.If(on, w.Pause))
	r := &upgrade.Reconciler{Gates: p.Options.Gates, Writer: p.Writer, Events: p.Events, Clock: p.Clock, EarlierStages: p.Scheduler.EarlierStages}
	return p.Loops.GivingWay().Run("upgrade", r.Reconcile, p.Scheduler.Guarded.Source(0))
}

// Hooks adds lifecycle hooks. A MachineHook is checked whatever the gate, since the gate may be turned on later.
func (p *Parts) Hooks(ctx context.Context, s admit.Server) error {
	on, w := p.Options.Gates.Hooks, p.hookWebhooks()
	admit.Mutate(s, "machine", admit.ValidateEarly(admit.If(on, w.ArmMachine), p.machineCreation()))
	admit.Mutate(s, "machinedeployment-resume", admit.If(on, w.Resume))
	admit.Mutate(s, "approval", admit.If(on, w.Approval))
	admit.Mutate(s, "machinehook", w.Authors.Sign)
	admit.Validate(s, "machinehook", w.MachineHook)

	jobs := &hook.Jobs{Client: p.Writer.Client, Authors: w.Authors, Clock: p.Clock}
	sources, err := jobs.Watch(ctx, p.Manager.GetCache())
	if err != nil {
		return err
	}
	runs := &hook.Reconciler{On: on, Writer: p.Writer, Events: p.Events, Jobs: jobs, Taints: w.Taints, Clock: p.Clock}
	status := hook.Status{Gates: p.Options.Gates, View: p.View, Taints: w.Taints, Authors: w.Authors}
	reports := &selection.Reconciler[*v1alpha1.MachineHook]{
		Kind: &v1alpha1.MachineHook{}, On: on, View: p.View, Writer: p.Writer,
		Describe: status.Describe, Always: w.Authors.Conditions, Flag: status.OpenPools, Related: status.Namesakes, Gone: status.Forget,
	}
	return errors.Join(p.Loops.Run("hook", runs.Reconcile, sources...), reports.SetupWithManager(p.Manager, "machinehook", p.Providers))
}

func (p *Parts) hookWebhooks() hook.Webhooks {
	c, keyFile := p.Writer.Client, p.Options.WebhookKeyFile
	// The server has filled in its defaults by now, with the first webhook that was registered.
	if server, ok := p.Manager.GetWebhookServer().(*webhook.DefaultServer); ok && keyFile == "" {
		keyFile = filepath.Join(server.Options.CertDir, server.Options.KeyName)
	}
	return hook.Webhooks{View: p.View, Client: c, Core: p.Options.Core, Taints: hook.TaintProbe{Client: c}, Authors: hook.Authors{Client: c, KeyFile: keyFile}}
}

// Policies adds the validation and the status of PreflightPolicies.
func (p *Parts) Policies(s admit.Server) error {
	admit.Validate(s, "preflightpolicy", policy.Webhook{FleetNamespace: p.Options.FleetNamespace}.Validate)
	reports := &selection.Reconciler[*v1alpha1.PreflightPolicy]{
		Kind: &v1alpha1.PreflightPolicy{}, On: p.Options.Gates != feature.Gates{}, View: p.View, Writer: p.Writer,
	}
	return reports.SetupWithManager(p.Manager, "policy", p.Providers)
}

// Rollouts adds RolloutPolicies.
func (p *Parts) Rollouts(s admit.Server) error {
	gates := p.Options.Gates
	admit.Validate(s, "rolloutpolicy", p.rolloutWebhooks().RolloutPolicy)
	if gates.Rollouts {
		if err := p.Scheduler.SetupWithManager(p.Manager, p.Loops); err != nil {
			return err
		}
	}
	pools := &rollout.Reconciler{Gates: gates, Writer: p.Writer, Scheduler: p.Scheduler}
	policies := &rollout.StatusReconciler{Gates: gates, Cache: p.View.Cache, Writer: p.Writer, Scheduler: p.Scheduler}
	return errors.Join(p.Loops.Run("rollout", pools.Reconcile, p.Scheduler.Clusters.Source(0)), policies.SetupWithManager(p.Manager))
}

func (p *Parts) rolloutWebhooks() rollout.Webhooks {
	return rollout.Webhooks{Gates: p.Options.Gates, View: p.View, Core: p.Options.Core}
}

// Overrides adds PreflightOverrides.
func (p *Parts) Overrides(s admit.Server) error {
	admit.Mutate(s, "preflightoverride", override.Webhook{View: p.View, Clock: p.Clock}.Admit)
	return (&override.Reconciler{Cache: p.View.Cache, Writer: p.Writer, Events: p.Events, Clock: p.Clock}).SetupWithManager(p.Manager)
}
