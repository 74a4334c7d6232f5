package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout"
)

// resumeRollouts ends the halts of the runs and the pools in scope, or lets the one member go on that is named.
func (a *app) resumeRollouts(ctx context.Context, name string) error {
	clusters, _, err := a.observe(ctx, "")
	if err != nil {
		return err
	}
	if name != "" && !strings.HasPrefix(strings.ToLower(name), "cluster/") {
		if name, err = a.poolName(ctx, "", name); err != nil {
			return err
		}
	}
	resumed := 0
	if name == "" {
		if resumed, err = a.resumeRuns(ctx); err != nil {
			return err
		}
	}
	for _, c := range clusters {
		for _, p := range rollout.Progress(c) {
			// A halt of the fleet's run is in another namespace, so it is ended through the member that has failed.
			if name == "" && !p.Halted || name != "" && !names(name, p.Ref) {
				continue
			}
			if !p.Resumable() {
				if resumed == 0 && p.Reason == rollout.UnreportedReason {
					return unreported(p.Ref)
				}
				continue
			}
			// Whoever may resume a run need not be allowed to annotate its members.
			if err := a.resumeMember(ctx, c, p); apierrors.IsForbidden(err) && name == "" && resumed > 0 {
				continue
			} else if err != nil {
				return err
			}
			resumed++
		}
	}
	if resumed == 0 && name != "" {
		return fmt.Errorf("no member %s is halted, or waits for something that `rollout resume` ends", name)
	} else if resumed == 0 {
		return errors.New("nothing is halted here; `rollout status` names the halt that a pool waits for")
	}
	return nil
}

// names reports whether NAME or KIND/NAME means a member. A control plane is named as cluster/NAME.
func names(name string, member preflight.Ref) bool {
	return withoutType(name) == member.Name && strings.HasPrefix(strings.ToLower(name), "cluster/") == (member.Kind == "Cluster")
}

func (a *app) resumeMember(ctx context.Context, c *observe.Cluster, p *rollout.PoolProgress) error {
	if err := a.annotate(ctx, p.Object.DeepCopyObject().(client.Object), v1alpha1.ResumeRolloutAnnotation, new("")); err != nil {
		return err
	}
	switch {
	case p.Halted || p.Reason == v1alpha1.PolicyMissingReason:
		a.printf("%s goes on with its rollout\n", p.Ref)
	case p.Reason == v1alpha1.PausedReason || p.Reason == v1alpha1.NoMachinesReason:
		a.printf("The later stages no longer wait for %s\n", p.Ref)
	default:
		// Its record has a halt, which its condition may not show yet.
		a.printf("%s is let out of the halt, which still stops the others\n", p.Ref)
	}
	pool := c.Pool(p.Ref)
	if pool == nil {
		return nil
	}
	for _, h := range hook.PendingOn(pool) {
		if !h.Point.OnDeletingMachine() && !h.Started.IsZero() && h.State != "Running" {
			a.printf("  Its hook %s still blocks. To run it again: clusterctl preflight hook retry -n %s %s/%s %[1]s\n", h.Hook, h.On.Namespace, strings.ToLower(h.On.Kind), h.On.Name)
		}
	}
	return nil
}

// resumeRuns leaves it to the pools if the user may not see the runs.
func (a *app) resumeRuns(ctx context.Context) (resumed int, err error) {
	var runs v1alpha1.RolloutRunList
	if err := a.client.List(ctx, &runs, client.InNamespace(a.namespace)); apierrors.IsForbidden(err) || notInstalled(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	for _, run := range runs.Items {
		if !rollout.IsHalted(&run.Spec) {
			continue
		}
		policy := &v1alpha1.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: run.Namespace, Name: run.Spec.PolicyName}}
		if _, err := a.decide(ctx, policy, v1alpha1.RunDecision{Action: v1alpha1.ResumeAction}); err != nil {
			return resumed, err
		}
		a.printf("RolloutRun %s/%s goes on\n", run.Namespace, run.Name)
		resumed++
	}
	return resumed, nil
}
