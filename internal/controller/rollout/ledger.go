package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/internal/calendar"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules/rollout"
	"github.com/capi-preflight/cluster-api-preflight/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

const (
	// providerTimeout is for all the reads of one update that the cache cannot answer.
	providerTimeout = 3 * time.Second
	// rereadDelay is the wait before reading a cluster again whose provider could not be read.
	rereadDelay = 10 * time.Second
)

// ledger holds the facts of the fleet: those from the cache, and the records that are known to be newer.
type ledger struct {
	view  *view.Reader
	gates feature.Gates

	policies map[client.ObjectKey]*v1alpha1.RolloutPolicy
	clusters map[client.ObjectKey]*rollout.Cluster
	// recordVersions has the resource version at which each pool's record was read.
	recordVersions map[types.UID]string
	// passedOver has, for each pool that could not be written, the time until which it is not tried again.
	passedOver map[types.UID]time.Time
	// reread has the time at which a cluster must be read again, even if nothing changes.
	reread map[client.ObjectKey]time.Time
	// unreadClusters and unreadPolicies are what an update has yet to read. They outlast a failure.
	unreadClusters, unreadPolicies sets.Set[client.ObjectKey]
}

// version tells one spec of a policy from every other.
type version struct {
	uid        types.UID
	generation int64
}

func versionOf(p *v1alpha1.RolloutPolicy) version {
	if p == nil {
		return version{}
	}
	return version{p.UID, p.Generation}
}

func newLedger(reader *view.Reader, gates feature.Gates) *ledger {
	return &ledger{
		view: reader, gates: gates, policies: map[client.ObjectKey]*v1alpha1.RolloutPolicy{}, clusters: map[client.ObjectKey]*rollout.Cluster{},
		recordVersions: map[types.UID]string{}, passedOver: map[types.UID]time.Time{}, reread: map[client.ObjectKey]time.Time{},
		unreadClusters: sets.New[client.ObjectKey](), unreadPolicies: sets.New[client.ObjectKey](),
	}
}

func (l *ledger) facts() ([]*v1alpha1.RolloutPolicy, []*rollout.Cluster) {
	return slices.Collect(maps.Values(l.policies)), slices.Collect(maps.Values(l.clusters))
}

func (l *ledger) versions() map[client.ObjectKey]version {
	versions := map[client.ObjectKey]version{}
	for key, p := range l.policies {
		versions[key] = versionOf(p)
	}
	return versions
}

func (l *ledger) nextRead() (first time.Time) {
	for _, at := range l.reread {
		first = calendar.Earliest(first, at)
	}
	return first
}

// update reads clusters and policies again, and reports whether any fact has changed. Afterwards every cluster of a policy has
// been read with the same spec of it, or else a later stage could be seen before an earlier one.
func (l *ledger) update(ctx context.Context, clusters, policies sets.Set[client.ObjectKey], now time.Time) (changed bool, err error) {
	maps.Copy(l.unreadClusters, clusters)
	maps.Copy(l.unreadPolicies, policies)
	for key, at := range l.reread {
		if !now.Before(at) {
			l.unreadClusters.Insert(key)
		}
	}
	for len(l.unreadClusters)+len(l.unreadPolicies) > 0 {
		newPolicies, err := l.readPolicies(ctx)
		if err != nil {
			return false, err
		}
		newFacts, err := l.readClusters(ctx, now)
		if err != nil {
			return false, err
		}
		changed = changed || newPolicies || newFacts
	}
	return changed, nil
}

func (l *ledger) readPolicies(ctx context.Context) (changed bool, err error) {
	stale := sets.New[client.ObjectKey]()
	for key := range l.unreadPolicies {
		p := &v1alpha1.RolloutPolicy{}
		if err := l.view.Cache.Get(ctx, key, p); client.IgnoreNotFound(err) != nil {
			return false, fmt.Errorf("reading RolloutPolicy %s: %w", key, err)
		}
		if versionOf(p) == versionOf(l.policies[key]) {
			continue
		}
		if l.policies[key] != nil {
			stale.Insert(key)
		}
		changed = true
		delete(l.policies, key)
		if p.UID != "" {
			l.policies[key] = p
			l.unreadClusters.Insert(l.view.SelectedClusters(ctx, p)...)
		}
	}
	clear(l.unreadPolicies)
	if len(stale) == 0 {
		return changed, nil
	}
	for key, c := range l.clusters {
		if slices.ContainsFunc(c.Stages, func(p rollout.Place) bool { return stale.Has(client.ObjectKeyFromObject(p.Policy)) }) {
			l.unreadClusters.Insert(key)
		}
	}
	return true, nil
}

func (l *ledger) readClusters(ctx context.Context, now time.Time) (changed bool, err error) {
	keys := l.unreadClusters.UnsortedList()
	read, errs := make([]*observe.Cluster, len(keys)), make([]error, len(keys))
	deadline := time.Now().Add(providerTimeout)
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), parallelism, len(keys), func(i int) { read[i], errs[i] = l.view.Cached(ctx, keys[i], deadline) })
	if err := errors.Join(errs...); err != nil {
		return false, err
	}
	clear(l.unreadClusters)
	for i, key := range keys {
		changed = l.enter(key, read[i], now) || changed
	}
	return changed, nil
}

// enter takes in one cluster, which is nil if it is out of scope, and reports whether its facts have changed.
func (l *ledger) enter(key client.ObjectKey, c *observe.Cluster, now time.Time) bool {
	var facts *rollout.Cluster
	if c != nil {
		facts = rollout.Gather(c, l.gates)
	}
	before := l.clusters[key]
	delete(l.reread, key)
	delete(l.clusters, key)
	earlier := map[types.UID]*rollout.Pool{}
	for _, p := range cmp.Or(before, &rollout.Cluster{}).Pools {
		earlier[p.UID] = p
	}
	if facts != nil {
		l.clusters[key] = facts
		l.adoptPolicies(facts)
		if until := c.Until(); !until.IsZero() {
			l.rereadAt(key, until)
		}
		if c.Unwatched {
			l.rereadAt(key, now.Add(rereadDelay))
		}
		for _, p := range facts.Pools {
			pool := c.Pool(preflight.Ref{Kind: "MachineDeployment", Namespace: key.Namespace, Name: p.Name})
			l.merge(key, p, earlier[p.UID], pool.Object.GetResourceVersion(), now)
			delete(earlier, p.UID)
		}
	}
	for uid := range earlier {
		delete(l.recordVersions, uid)
		delete(l.passedOver, uid)
	}
	return !reflect.DeepEqual(before, facts)
}

// adoptPolicies has a cluster's facts refer to the ledger's own copy of each policy, and notes any that is newer than that.
func (l *ledger) adoptPolicies(c *rollout.Cluster) {
	adopt := func(places []rollout.Place) {
		for i, place := range places {
			key := client.ObjectKeyFromObject(place.Policy)
			if versionOf(l.policies[key]) == versionOf(place.Policy) {
				places[i].Policy = l.policies[key]
			} else {
				l.unreadPolicies.Insert(key)
				l.unreadClusters.Insert(c.Key)
			}
		}
	}
	adopt(c.Stages)
	for _, p := range c.Pools {
		adopt(p.Stages)
	}
}

// merge adds what the ledger knows of a pool to its facts from the cache. earlier is nil for a pool that is new to it.
func (l *ledger) merge(cluster client.ObjectKey, p, earlier *rollout.Pool, resourceVersion string, now time.Time) {
	if earlier != nil && newer(l.recordVersions[p.UID], resourceVersion) {
		p.Record, p.ResumeAsked = earlier.Record, earlier.ResumeAsked
	} else {
		l.recordVersions[p.UID] = resourceVersion
	}
	// A MachineSet that Cluster API uses again does not show when the edit was made.
	if earlier != nil && earlier.Template == p.Template {
		p.Changed = earlier.Changed
	} else if earlier != nil {
		p.Changed = now
	}
	if until := l.passedOver[p.UID]; now.Before(until) {
		p.Frozen = true
		l.rereadAt(cluster, until)
	}
}

func (l *ledger) rereadAt(cluster client.ObjectKey, at time.Time) {
	l.reread[cluster] = calendar.Earliest(l.reread[cluster], at)
}
