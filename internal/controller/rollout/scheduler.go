// Package rollout applies the rules of RolloutPolicy. Its scheduler, on the leader, keeps the facts of the whole fleet and is
// the one writer of permits. Its reconcilers report what that has decided, and keep the MachineSets of waiting pools awake.
package rollout

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/internal/calendar"
	"github.com/capi-preflight/cluster-api-preflight/internal/events"
	"github.com/capi-preflight/cluster-api-preflight/internal/loop"
	"github.com/capi-preflight/cluster-api-preflight/internal/rules/rollout"
	"github.com/capi-preflight/cluster-api-preflight/internal/view"
	"github.com/capi-preflight/cluster-api-preflight/internal/write"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// retryDelay is the wait after a failure. A pool that could not be written is passed over for passOverTime, so that it keeps no
// other from its turn.
const (
	retryDelay   = time.Second
	passOverTime = 10 * time.Second
	parallelism  = 16
)

// Scheduler decides who may roll. It is a manager.Runnable, and so runs on the leader alone.
type Scheduler struct {
	Gates  feature.Gates
	View   *view.Reader
	Writer write.Writer
	Events events.Recorder
	Clock  clock.PassiveClock
	// Clusters and Policies are told of each one whose part of the plan has changed, and Guarded of each cluster whose
	// earlier stages have.
	Clusters, Policies, Guarded loop.Waker

	// inbox guards what others hand in.
	inbox           sync.Mutex
	changedClusters sets.Set[client.ObjectKey]
	changedPolicies sets.Set[client.ObjectKey]
	signal          chan struct{}

	published atomic.Pointer[published]
	// The rest belongs to Start.
	fleet *ledger
	// confirmed says that the ledger has the last leader's writes, which the cache may not have had.
	confirmed bool
	// wakeAt is when the plan must be made again, even if no fact changes.
	wakeAt time.Time
}

// published is the last plan. It is never changed.
type published struct {
	rollout.Plan
	// policyVersions are those that it was made from.
	policyVersions map[client.ObjectKey]version
	earlier        map[client.ObjectKey][]preflight.EarlierStage
}

// SetupWithManager starts the scheduler, and the watches that feed it.
func (s *Scheduler) SetupWithManager(mgr ctrl.Manager, loops loop.Factory) error {
	s.changedClusters, s.changedPolicies, s.signal = sets.New[client.ObjectKey](), sets.New[client.ObjectKey](), make(chan struct{}, 1)
	s.fleet = newLedger(s.View, s.Gates)
	return errors.Join(mgr.Add(s), loops.OnChange("rollout-facts", func(cluster client.ObjectKey) { s.note(&s.changedClusters, cluster) }))
}

func (s *Scheduler) note(changed *sets.Set[client.ObjectKey], key client.ObjectKey) {
	s.inbox.Lock()
	changed.Insert(key)
	s.inbox.Unlock()
	select {
	case s.signal <- struct{}{}:
	default:
	}
}

func (s *Scheduler) take() (clusters, policies sets.Set[client.ObjectKey]) {
	s.inbox.Lock()
	defer s.inbox.Unlock()
	clusters, policies = s.changedClusters, s.changedPolicies
	s.changedClusters, s.changedPolicies = sets.New[client.ObjectKey](), sets.New[client.ObjectKey]()
	return clusters, policies
}

// Start implements manager.Runnable.
func (s *Scheduler) Start(ctx context.Context) error {
	for {
		if err := s.pass(ctx); err != nil && ctx.Err() == nil {
			ctrl.LoggerFrom(ctx).Error(err, "Could not schedule rollouts")
			s.wakeAt = s.Clock.Now()
			// The signal would come at once during an outage of Cluster API's webhooks.
			select {
			case <-ctx.Done():
			case <-time.After(retryDelay):
			}
		}
		var alarm <-chan time.Time
		if at := calendar.Earliest(s.wakeAt, s.fleet.nextRead()); !at.IsZero() {
			alarm = time.After(at.Sub(s.Clock.Now()))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.signal:
		case <-alarm:
		}
	}
}

// pass makes a plan if anything has changed, and stores it.
func (s *Scheduler) pass(ctx context.Context) error {
	clusters, policies := s.take()
	changed, err := s.fleet.update(ctx, clusters, policies, s.Clock.Now())
	if due := !s.wakeAt.IsZero() && !s.Clock.Now().Before(s.wakeAt); err != nil || !changed && !due {
		return err
	}
	// Storing a plan may free a slot, so it is made again until nothing is left to store.
	for {
		policies, clusters := s.fleet.facts()
		plan := rollout.Schedule(policies, clusters, s.Clock.Now())
		pending := unstored(plan)
		if len(pending) == 0 {
			s.wakeAt = plan.WakeAt
			s.publish(plan, clusters)
			return nil
		}
		if !s.confirmed {
			if err := s.fleet.readRecords(ctx); err != nil {
				return err
			}
			s.confirmed = true
			continue
		}
		if err := s.store(ctx, pending); err != nil {
			return err
		}
	}
}

// change is a record that has yet to be stored.
type change struct {
	cluster client.ObjectKey
	rollout.Decision
}

func unstored(plan rollout.Plan) (changes []change) {
	for cluster, decisions := range plan.Pools {
		for _, d := range decisions {
			if !d.Pool.Frozen && (d.Pool.ResumeAsked || d.Record.String() != d.Pool.Record.String()) {
				changes = append(changes, change{cluster, d})
			}
		}
	}
	return changes
}

// store writes with no lock on the object, whose status changes all through a rollout. No one else writes the record, and it
// names the template that it is about.
func (s *Scheduler) store(ctx context.Context, changes []change) error {
	pools, errs := make([]*clusterv1.MachineDeployment, len(changes)), make([]error, len(changes))
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), parallelism, len(changes), func(i int) {
		c := changes[i]
		values := map[string]string{v1alpha1.RolloutAnnotation: c.Record.String()}
		if c.Pool.ResumeAsked {
			values[v1alpha1.ResumeRolloutAnnotation] = ""
		}
		md := &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: c.cluster.Namespace, Name: c.Pool.Name, UID: c.Pool.UID}}
		if errs[i] = write.Annotate(ctx, s.Writer, md, values); errs[i] == nil {
			s.Events.Record(ctx, md, rollout.Events(observe.RefTo(md), c.Pool.Record, c.Record)...)
			pools[i] = md
		} else if stored, err := view.Stored(ctx, s.Writer.Live, md); err == nil || apierrors.IsNotFound(err) {
			// A write that failed may still have been made.
			pools[i] = stored
		}
	})
	for i, c := range changes {
		if pools[i] == nil {
			s.confirmed = false
		} else {
			s.fleet.learn(c.cluster, pools[i])
		}
		if errs[i] != nil {
			s.fleet.passOver(c.cluster, c.Pool, s.Clock.Now().Add(passOverTime))
		}
	}
	return errors.Join(errs...)
}

// publish makes a plan known, and wakes whoever has something new to report.
func (s *Scheduler) publish(plan rollout.Plan, clusters []*rollout.Cluster) {
	next := &published{Plan: plan, policyVersions: s.fleet.versions(), earlier: map[client.ObjectKey][]preflight.EarlierStage{}}
	minors := rollout.MinorsOf(clusters)
	for _, c := range clusters {
		next.earlier[c.Key] = minors.Before(c)
	}
	last := cmp.Or(s.published.Swap(next), &published{})
	for _, c := range clusters {
		if !slices.EqualFunc(last.Pools[c.Key], plan.Pools[c.Key], func(a, b rollout.Decision) bool {
			return a.Pool.UID == b.Pool.UID && a.Pool.Generation == b.Pool.Generation && a.Condition == b.Condition
		}) {
			s.Clusters.Wake(c.Key)
		}
		if before, known := last.earlier[c.Key]; !known || !slices.Equal(before, next.earlier[c.Key]) {
			s.Guarded.Wake(c.Key)
		}
	}
	for key, status := range plan.Policies {
		if last.policyVersions[key] != next.policyVersions[key] || !reflect.DeepEqual(last.Policies[key], status) {
			s.Policies.Wake(key)
		}
	}
}

func (s *Scheduler) plan() *published { return cmp.Or(s.published.Load(), &published{}) }

// EarlierStages returns the stages whose minor a cluster's control plane may not pass, if the scheduler has seen the cluster.
func (s *Scheduler) EarlierStages(cluster client.ObjectKey) (stages []preflight.EarlierStage, known bool) {
	stages, known = s.plan().earlier[cluster]
	return stages, known
}
