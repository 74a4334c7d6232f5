package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/internal/probe"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/member"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/schedule"
)

// reader judges as the manager does, or with every gate on if that could not be asked. The checks and the guard are always run,
// to show what they would do.
func (a *app) reader(snapshot *observe.Snapshot, m probe.Manager) (r observe.Reader, err error) {
	r = observe.Reader{Client: snapshot}
	r.Gates = feature.Gates{Holds: true, UpgradeGuard: true, Hooks: true, Rollouts: true}
	r.FleetNamespace = cmp.Or(m.FleetNamespace, a.fleetNamespace)
	if m.State == probe.Up {
		r.Gates.Hooks, r.Gates.Rollouts = m.Gates[feature.MachineLifecycleHooks], m.Gates[feature.RolloutControl]
		r.Disabled, r.DefaultMode = m.DisabledChecks, m.DefaultMode
	}
	if a.checks != nil && !slices.Equal(a.checks, []string{preflight.AllChecks}) {
		r.Disabled, err = preflight.DisabledChecks(a.checks)
	}
	return r, err
}

// observe reads every cluster in scope, or the one that is named.
func (a *app) observe(ctx context.Context, name string) ([]*observe.Cluster, *listing, error) {
	if name != "" && a.namespace == "" {
		return nil, nil, errors.New("a Cluster is named within a namespace, so -A cannot go with its name")
	}
	return a.observeIn(ctx, a.namespace, name)
}

func (a *app) observeIn(ctx context.Context, namespace, name string) ([]*observe.Cluster, *listing, error) {
	l, err := a.list(ctx, namespace, name)
	if err != nil {
		return nil, nil, err
	}
	keys := l.snapshot.Clusters()
	if name != "" && len(keys) == 0 {
		return nil, nil, fmt.Errorf("there is no Cluster %s in namespace %s", name, namespace)
	}
	if len(keys) == 0 {
		return nil, l, nil
	}
	a.askManagers(ctx, keys)
	if err := l.addFleet(ctx, cmp.Or(a.manager.FleetNamespace, a.fleetNamespace)); err != nil {
		return nil, nil, err
	}
	var clusters []*observe.Cluster
	for _, key := range keys {
		reader, err := a.reader(l.snapshot, a.managers[key.Namespace])
		if err != nil {
			return nil, nil, err
		}
		c, err := reader.Cluster(ctx, key)
		if err != nil {
			return nil, nil, err
		}
		clusters = append(clusters, c)
	}
	return clusters, l, nil
}

// askManagers lets the first one that is installed speak for all.
func (a *app) askManagers(ctx context.Context, clusters []client.ObjectKey) {
	namespaces := sets.New[string]()
	for _, key := range clusters {
		namespaces.Insert(key.Namespace)
	}
	a.managers, a.manager = probe.AskAll(ctx, a.client, sets.List(namespaces)), probe.Manager{State: probe.Absent}
	for _, key := range clusters {
		if a.manager.State == probe.Absent {
			a.manager = a.managers[key.Namespace]
		}
	}
}

// managerWarnings adds the namespaces that a confined manager leaves alone.
func (a *app) managerWarnings() []string {
	absent := slices.DeleteFunc(slices.Sorted(maps.Keys(a.managers)), func(namespace string) bool { return a.managers[namespace].State != probe.Absent })
	if len(absent) == 0 || a.manager.State == probe.Absent {
		return a.manager.Warnings()
	}
	return append(a.manager.Warnings(), "No manager looks after these namespaces, whose pools are judged as if every gate were on: "+preflight.List(absent, ", ")+".")
}

// addEarlierStages fills in what a RolloutPolicy that guards control planes has each cluster wait for. The clusters are all those
// in scope, unless one was named.
func (a *app) addEarlierStages(ctx context.Context, clusters []*observe.Cluster, named bool) error {
	guarded := slices.DeleteFunc(slices.Clone(clusters), func(c *observe.Cluster) bool { return !schedule.Guards(c) })
	namespace := a.namespace
	for _, c := range guarded {
		if observe.OfFleet(&c.RolloutPolicies[0].Spec.Selection) {
			namespace = metav1.NamespaceAll
		}
	}
	if len(guarded) > 0 && (named || namespace != a.namespace) {
		var err error
		if clusters, _, err = a.observeIn(ctx, namespace, ""); apierrors.IsForbidden(err) {
			a.warn("The earlier stages of the RolloutPolicy may not be read, so see the Cluster's own Upgradeable condition.")
		} else if err != nil {
			return err
		}
	}
	if len(guarded) == 0 {
		return nil
	}
	var fleet []*member.Cluster
	for _, c := range clusters {
		fleet = append(fleet, member.Gather(c))
	}
	minors := schedule.MinorsOf(fleet)
	for _, c := range guarded {
		c.EarlierStages = minors.Before(member.Gather(c))
	}
	return nil
}
