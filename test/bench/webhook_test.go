package bench

import (
	"math"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

const (
	requests  = 300
	histogram = "capi_preflight_webhook_duration_seconds"
)

type fields = cloud.Fields

// stopwatch sends dry runs of each kind of write, one at a time, and reads the time in our handler
// from the manager's histogram. A p99 is therefore the upper edge of its bucket.
type stopwatch struct {
	*fleet
	manager *sandbox.Manager
	figures map[string]float64
	timed   sets.Set[string]
}

func (f *fleet) measureWebhooks(b *testing.B, m *sandbox.Manager) {
	s := &stopwatch{fleet: f, manager: m, figures: map[string]float64{}, timed: sets.New[string]()}
	name := clusterName(100)
	p := f.Deployment(&clusterv1.MachineDeployment{ObjectMeta: f.Meta(name + "-0")})
	controlPlane := cloud.ManagedControlPlane.New(f.Namespace, name+"-cp")

	s.timeLiveRead(controlPlane)
	s.timePool(p)
	s.timeMachines(p)
	s.time("controlplane-minor", "validate-controlplane", s.patch(controlPlane, fields{"spec": fields{"version": v132}}))
	s.time("topology-minor", "validate-cluster", func() error { return f.topology.TrySetTopologyVersion(v132, client.DryRunAll) })
	s.time("policy", "validate-preflightpolicy", s.create(&v1alpha1.PreflightPolicy{ObjectMeta: f.Meta("new")}))
	s.time("hook", "validate-machinehook", s.create(f.NewHook("new", v1alpha1.PreDrain, drive.WithJob(corev1.PodSucceeded))))

	f.Expect(s.timed.UnsortedList()).To(ConsistOf(s.installed()), "every webhook should be timed")
	report(b, s.figures)
}

// timeLiveRead gives the baseline for the webhooks that need one.
func (s *stopwatch) timeLiveRead(obj client.Object) {
	took := make([]time.Duration, requests)
	for i := range took {
		began := time.Now()
		drive.Read(s.Env, obj)
		took[i] = time.Since(began)
	}
	slices.Sort(took)
	s.figures["ms-p99-live-read"] = ms(took[requests*99/100-1])
}

func (s *stopwatch) timePool(p *drive.Pool) {
	set := p.Set(v131)
	revision := func(value string) fields {
		return fields{"metadata": fields{"annotations": fields{clusterv1.RevisionAnnotation: value}}}
	}
	s.time("machineset", "mutate-machineset", s.patch(set, fields{"spec": fields{"replicas": 9}}))
	s.time("machineset-overtaking", "mutate-machineset", s.patch(set, revision("9")))
	s.time("machineset-lowered", "mutate-machineset", s.patch(set, fields{"spec": fields{"replicas": 1}}))
	s.time("standalone", "validate-machineset-edit", s.create(&clusterv1.MachineSet{ObjectMeta: s.Meta("new"), Spec: set.Spec}))
	s.time("scale", "validate-scale", func() error {
		return s.Client.SubResource("scale").Patch(s.Ctx, p.MD.DeepCopy(), cloud.MergePatch(fields{"spec": fields{"replicas": 9}}),
			client.WithSubResourceBody(&autoscalingv1.Scale{}), client.DryRunAll)
	})
	s.time("edit", "validate-machinedeployment-edit", s.patch(p.MD, fields{"spec": fields{"template": fields{"spec": fields{"version": v1311}}}}))
	s.time("revision", "mutate-machinedeployment", s.patch(p.MD, revision("")))
	s.time("pause", "validate-machinedeployment-pause", s.patch(p.MD, fields{"spec": fields{"paused": true}}))
	p.SetPaused(true)
	defer p.SetPaused(false)
	s.time("resume", "mutate-machinedeployment-resume", s.patch(p.MD, fields{"spec": fields{"paused": false}}))
}

func (s *stopwatch) timeMachines(p *drive.Pool) {
	set, core := p.Set(v131), s.As(sandbox.CoreUser, "system:masters")
	idle(s.Env, s.manager.Process)
	sick := drive.Read(s.Env, p.Machine(p.Names()[0]))
	conditions.Set(sick, metav1.Condition{Type: clusterv1.MachineOwnerRemediatedCondition, Status: metav1.ConditionFalse, Reason: clusterv1.MachineSetMachineRemediationMachineDeletingReason})
	s.Must(s.Client.Status().Update(s.Ctx, sick))
	s.time("machine-delete", "validate-machine-delete", func() error { return core.Delete(s.Ctx, sick, client.DryRunAll) })

	create := func() error {
		machine := &clusterv1.Machine{ObjectMeta: s.Meta("new"), Spec: set.Spec.Template.Spec}
		machine.OwnerReferences = sick.OwnerReferences
		return core.Create(s.Ctx, machine, client.DryRunAll)
	}
	s.time("machine-create", "validate-machine-create", create)
	s.time("machine-arm", "mutate-machine", create)
	for _, point := range []v1alpha1.Point{v1alpha1.PostSchedule, v1alpha1.PreSchedule} {
		h := s.Hook(strings.ToLower(string(point)), point, drive.For(p))
		s.Expect(s.Condition(h, v1alpha1.ActiveCondition)()).To(HavePrefix("True"))
		s.time("machine-arm-"+h.Name, "mutate-machine", create)
		s.Delete(h)
	}
}

func (s *stopwatch) patch(obj client.Object, change fields) func() error {
	return func() error { return s.Patch(obj, change, client.DryRunAll) }
}

func (s *stopwatch) create(obj client.Object) func() error {
	return func() error { return s.Client.Create(s.Ctx, obj.DeepCopyObject().(client.Object), client.DryRunAll) }
}

func (s *stopwatch) time(name, webhook string, send func() error) {
	idle(s.Env, s.manager.Process)
	before := scrape(s.Env, s.manager.Process)
	for range requests {
		s.Must(send())
	}
	s.figures["ms-p99-"+name] = 1000 * s.p99(before, scrape(s.Env, s.manager.Process), webhook)
	s.timed.Insert(webhook)
}

func (s *stopwatch) p99(before, after sandbox.Metrics, webhook string) float64 {
	calls := after.Sum(histogram, "webhook", webhook) - before.Sum(histogram, "webhook", webhook)
	s.Expect(calls).To(BeNumerically(">=", requests), "%s should have been called", webhook)
	for i, bucket := range after.Series(histogram, "webhook", webhook)[0].GetHistogram().GetBucket() {
		within := bucket.GetCumulativeCount()
		for _, earlier := range before.Series(histogram, "webhook", webhook) {
			within -= earlier.GetHistogram().GetBucket()[i].GetCumulativeCount()
		}
		if float64(within) >= 0.99*calls {
			return bucket.GetUpperBound()
		}
	}
	return math.Inf(1)
}

// installed returns the paths of our webhooks, which are their labels in the histogram.
func (s *stopwatch) installed() (paths []string) {
	add := func(name string, config admissionv1.WebhookClientConfig) {
		if strings.HasSuffix(name, v1alpha1.Group) {
			paths = append(paths, path.Base(*config.URL))
		}
	}
	var mutating admissionv1.MutatingWebhookConfigurationList
	s.Must(s.Client.List(s.Ctx, &mutating))
	for _, config := range mutating.Items {
		for _, w := range config.Webhooks {
			add(w.Name, w.ClientConfig)
		}
	}
	var validating admissionv1.ValidatingWebhookConfigurationList
	s.Must(s.Client.List(s.Ctx, &validating))
	for _, config := range validating.Items {
		for _, w := range config.Webhooks {
			add(w.Name, w.ClientConfig)
		}
	}
	return paths
}
