// Package cloud simulates what a management cluster talks to: infrastructure, bootstrap and control
// plane providers, and kubelets. It only writes API objects, and runs nothing on the host.
package cloud

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2/textlogger"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Stalled on a control plane keeps it where it is: provisioning, or in mid-upgrade. On an
// infrastructure machine, it keeps the host from being made.
const Stalled = "sandbox.test/stalled"

// WantsKubeconfig on a Cluster has its kubeconfig made for it, as a control plane provider would.
const WantsKubeconfig = "sandbox.test/kubeconfig"

// Options say what is real, and so is not simulated.
type Options struct {
	// RealKubeadm says that the kubeadm providers' own managers run, or that their CRDs are not there.
	RealKubeadm bool
	// RealPods says that a kubelet runs the Pods.
	RealPods bool
	// Manager is the program that stands in for our image, in a Pod that inspects.
	Manager string
	// Kubeconfig is given to each Cluster that has the annotation WantsKubeconfig.
	Kubeconfig []byte
}

// Cloud is the running simulation.
type Cloud struct {
	client  client.Client
	live    client.Reader
	manager string
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
}

// Start runs the simulation until Stop.
func Start(ctx context.Context, cfg *rest.Config, log io.Writer, options Options) (*Cloud, error) {
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		Scheme:     observe.NewScheme(),
		Logger:     textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log))),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Client:     client.Options{Cache: &client.CacheOptions{Unstructured: true}},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	if err != nil {
		return nil, err
	}
	c := &Cloud{client: mgr.GetClient(), live: mgr.GetAPIReader(), manager: options.Manager, done: make(chan struct{})}
	errs := []error{
		simulate(mgr, ManagedControlPlane.New("", ""), c.runManagedControlPlane),
		simulate(mgr, &clusterv1.Cluster{}, func(ctx context.Context, cluster *clusterv1.Cluster) error {
			return c.giveKubeconfig(ctx, cluster, options.Kubeconfig)
		}),
		simulate(mgr, Cluster.New("", ""), c.provision),
		simulate(mgr, Machine.New("", ""), c.boot),
		simulate(mgr, Config.New("", ""), c.bootstrap),
	}
	if !options.RealKubeadm {
		errs = append(errs, simulate(mgr, KubeadmControlPlane.New("", ""), c.runKubeadmControlPlane), simulate(mgr, KubeadmConfig.New("", ""), c.bootstrap))
	}
	if !options.RealPods {
		errs = append(errs, simulate(mgr, &corev1.Pod{}, c.runPod))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		c.err = mgr.Start(ctx)
		close(c.done)
	}()
	return c, nil
}

// Stop ends the simulation.
func (c *Cloud) Stop() error {
	c.cancel()
	<-c.done
	return c.err
}

func simulate[T client.Object](mgr ctrl.Manager, kind T, step func(context.Context, T) error) error {
	return ctrl.NewControllerManagedBy(mgr).For(kind).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](10*time.Millisecond, time.Second),
		}).
		Complete(reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
			obj := kind.DeepCopyObject().(T)
			if err := mgr.GetClient().Get(ctx, request.NamespacedName, obj); err != nil || observe.Paused(obj) {
				return ctrl.Result{}, client.IgnoreNotFound(err)
			}
			return ctrl.Result{}, step(ctx, obj)
		}))
}

// Fields is part of a provider's object.
type Fields = map[string]any

// MergePatch returns a patch that sets the fields.
func MergePatch(fields Fields) client.Patch {
	data, err := json.Marshal(fields)
	if err != nil {
		panic(err)
	}
	return client.RawPatch(types.MergePatchType, data)
}

// setStatus writes a status that the simulation alone owns.
func (c *Cloud) setStatus(ctx context.Context, obj *unstructured.Unstructured, status Fields) error {
	has, errHas := json.Marshal(obj.Object["status"])
	want, errWant := json.Marshal(status)
	if err := errors.Join(errHas, errWant); err != nil || string(has) == string(want) {
		return err
	}
	obj.Object["status"] = status
	return c.client.Status().Update(ctx, obj)
}

func (c *Cloud) giveKubeconfig(ctx context.Context, cluster *clusterv1.Cluster, kubeconfig []byte) error {
	if !metav1.HasAnnotation(cluster.ObjectMeta, WantsKubeconfig) {
		return nil
	}
	return client.IgnoreAlreadyExists(c.client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: cluster.Name + "-kubeconfig", Labels: map[string]string{clusterv1.ClusterNameLabel: cluster.Name}},
		Data:       map[string][]byte{"value": kubeconfig},
	}))
}

func (c *Cloud) provision(ctx context.Context, obj *unstructured.Unstructured) error {
	return c.setStatus(ctx, obj, Fields{"initialization": Fields{"provisioned": true}})
}

func (c *Cloud) bootstrap(ctx context.Context, config *unstructured.Unstructured) error {
	return c.setStatus(ctx, config, Fields{"initialization": Fields{"dataSecretCreated": true}, "dataSecretName": "simulated"})
}
