package settings

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/internal/paging"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/owned"
)

// ofFirstRelease recovers the settings of v0.1.0, which stored none. It returns none for a first install.
//
// By now clusterctl has deleted the Deployment and the webhook configurations that had them. But the API server
// serves its past for at least five minutes, by default. If that is too late, the gates are inferred from the annotations and conditions
// that they leave. The failure policy leaves none.
func (s Store) ofFirstRelease(ctx context.Context) (found Settings, err error) {
	// Only a manager that has run leaves a lease, and an uninstall removes it.
	if err := s.Client.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: LeaseName}, &coordinationv1.Lease{}); err != nil {
		return found, client.IgnoreNotFound(err)
	}
	log := klog.FromContext(ctx)

	var configs admissionv1.ValidatingWebhookConfigurationList
	if err := s.lookBack(ctx, &configs, client.ObjectKey{Name: validatingName}, func() bool {
		// Every later release has more webhooks on Clusters than this one.
		if len(configs.Items) == 0 || slices.ContainsFunc(configs.Items[0].Webhooks, func(w admissionv1.ValidatingWebhook) bool { return strings.HasPrefix(w.Name, "cluster-defer.") }) {
			return false
		}
		found.FailurePolicy = *configs.Items[0].Webhooks[0].FailurePolicy
		return true
	}); err != nil {
		log.Error(err, "The failure policy of v0.1.0 cannot be recovered. If it was Fail, upgrade again with PREFLIGHT_FAILURE_POLICY=Fail")
	}

	var deployments appsv1.DeploymentList
	if err := s.lookBack(ctx, &deployments, client.ObjectKey{Namespace: s.Namespace, Name: deploymentName}, func() (old bool) {
		if len(deployments.Items) > 0 {
			found.Gates, old = gatesIn(deployments.Items[0].Spec.Template.Spec.Containers[0].Args)
		}
		return old
	}); err != nil {
		log.Error(err, "The gates of v0.1.0 cannot be recovered, so they are inferred from their annotations and conditions")
		found.Gates, err = s.gatesInUse(ctx)
		return found, err
	}
	return found, nil
}

// lookBack lists one object at ever earlier versions, in growing steps, until found says that the list has it.
func (s Store) lookBack(ctx context.Context, list client.ObjectList, key client.ObjectKey, found func() bool) error {
	options := []client.ListOption{client.InNamespace(key.Namespace), client.MatchingFields{"metadata.name": key.Name}}
	if err := s.Client.List(ctx, list, options...); err != nil {
		return err
	}
	now, err := strconv.ParseInt(list.GetResourceVersion(), 10, 64)
	for back := int64(1); err == nil && !found(); back += 1 + back/8 {
		if back >= now {
			return errors.New("the API server's past does not have it")
		}
		at := &metav1.ListOptions{ResourceVersion: strconv.FormatInt(now-back, 10), ResourceVersionMatch: metav1.ResourceVersionMatchExact}
		err = errors.Join(meta.SetList(list, nil), s.Client.List(ctx, list, append(options, &client.ListOptions{Raw: at})...))
	}
	return err
}

// gatesIn returns the gates in a manager's arguments, and whether those are v0.1.0's.
func gatesIn(args []string) (gates Gates, old bool) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.Var(&gates, "feature-gates", "")
	keeps := flags.String("keep-settings-in", "", "")
	err := flags.Parse(args)
	return gates, err == nil && *keeps == ""
}

// gatesInUse returns the gates that have left something on an object. One that is off erases its own, except where a pause forbids.
func (s Store) gatesInUse(ctx context.Context) (Gates, error) {
	gates, paused := Gates{}, map[client.ObjectKey]bool{}
	for _, kind := range []client.ObjectList{
		&clusterv1.ClusterList{}, &v1alpha1.MachineHookList{}, &clusterv1.MachineDeploymentList{}, &clusterv1.MachineSetList{}, &clusterv1.MachineList{},
	} {
		if _, err := paging.Each(ctx, s.Client, kind, &client.ListOptions{}, func(obj client.Object) error {
			if c, isCluster := obj.(*clusterv1.Cluster); isCluster {
				paused[observe.ClusterKey(c)] = ptr.Deref(c.Spec.Paused, false)
			}
			if h, isHook := obj.(*v1alpha1.MachineHook); isHook && conditions.Has(h, v1alpha1.ActiveCondition) {
				gates[feature.MachineLifecycleHooks] = true
			}
			for gate := range (feature.Gates{}).ByName() {
				if !paused[observe.ClusterKey(obj)] && !observe.Paused(obj) && len(owned.Found(obj.(owned.Object), gate)) > 0 {
					gates[gate] = true
				}
			}
			return nil
		}); err != nil {
			return nil, fmt.Errorf("looking for the add-on's annotations: %w", err)
		}
	}
	return gates, nil
}
