package bench

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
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

// trial is a dry run that calls a webhook.
type trial struct {
	name, webhook string
	send          func() error
}

// measureWebhooks sends each trial many times, one at a time, and reads the time in our handler from the manager's histogram. A p99 is
// therefore the upper edge of its bucket. The baseline is a live read of a MachineSet, timed between those calls.
func (f *fleet) measureWebhooks(b *testing.B) {
	const calls = 300
	withManager(f.Env, func(m *sandbox.Manager) {
		trials, sample := slices.Concat(f.poolTrials(), f.machineTrials(), f.clusterTrials(), f.ownTrials()), f.pool(0, 0).Set(v131)
		idle(f.Env, m.Process)
		figures, untimed := map[string]float64{}, f.webhooks()
		var reads []time.Duration
		for _, trial := range trials {
			before := scrape(f.Env, m.Process)
			for i := range calls {
				f.Expect(trial.send()).To(Succeed(), trial.name)
				if i%10 == 0 {
					began := time.Now()
					drive.Read(f.Env, sample)
					reads = append(reads, time.Since(began))
				}
			}
			figures["ms-p99-"+trial.name] = 1000 * f.p99(before, scrape(f.Env, m.Process), trial.webhook, calls)
			untimed.Delete(trial.webhook)
		}
		f.Expect(untimed).To(BeEmpty())
		figures["ms-p99-live-read"] = ms(p99(reads))
		report(b, figures)
	})
}

// webhooks names all that we ship.
func (f *fleet) webhooks() sets.Set[string] {
	manifests, err := os.ReadFile(filepath.Join(f.Sandbox.Paths.Root, "config/webhook/manifests.yaml"))
	f.Must(err)
	names := sets.New[string]()
	for _, match := range regexp.MustCompile(`path: /([\w-]+)`).FindAllSubmatch(manifests, -1) {
		names.Insert(string(match[1]))
	}
	return names
}

type fields = cloud.Fields

func (f *fleet) tryPatch(obj client.Object, change fields) func() error {
	return func() error { return f.Patch(obj, change, client.DryRunAll) }
}

func (f *fleet) tryCreate(obj client.Object) func() error {
	return func() error { return f.Client.Create(f.Ctx, obj.DeepCopyObject().(client.Object), client.DryRunAll) }
}

func (f *fleet) tryScale(p *drive.Pool) error {
	return f.Client.SubResource("scale").Patch(f.Ctx, p.MD.DeepCopy(), cloud.MergePatch(fields{"spec": fields{"replicas": 9}}),
		client.WithSubResourceBody(&autoscalingv1.Scale{}), client.DryRunAll)
}

func (f *fleet) poolTrials() []trial {
	p, paused := f.pool(100, 0), f.pool(101, 0)
	paused.SetPaused(true)
	set, karpenter := p.Set(v131), f.As("system:serviceaccount:karpenter:karpenter", "system:masters")
	f.Label(p.MD, "node.cluster.x-k8s.io/karpenter-member", "")
	annotated := func(key, value string) fields { return fields{"metadata": fields{"annotations": fields{key: value}}} }
	return []trial{
		{"machineset", "mutate-machineset", f.tryPatch(set, fields{"spec": fields{"replicas": 9}})},
		{"machineset-lowered", "mutate-machineset", f.tryPatch(set, fields{"spec": fields{"replicas": 1}})},
		{"scale", "validate-scale", func() error { return f.tryScale(p) }},
		{"karpenter", "validate-machinedeployment-scale", func() error {
			return karpenter.Patch(f.Ctx, p.MD.DeepCopy(), cloud.MergePatch(fields{"spec": fields{"replicas": 9}}), client.DryRunAll)
		}},
		{"edit", "validate-machinedeployment-edit", f.tryPatch(p.MD, fields{"spec": fields{"template": fields{"spec": fields{"version": v1311}}}})},
		{"revision", "mutate-machinedeployment", f.tryPatch(p.MD, annotated(clusterv1.RevisionAnnotation, ""))},
		{"approval", "mutate-approval", f.tryPatch(p.MD, annotated("approve."+v1alpha1.Group+"/hook", v132))},
		{"pause", "validate-machinedeployment-pause", f.tryPatch(p.MD, fields{"spec": fields{"paused": true}})},
		{"resume", "mutate-machinedeployment-resume", f.tryPatch(paused.MD, fields{"spec": fields{"paused": false}})},
		{"standalone", "validate-machineset-edit", f.tryCreate(&clusterv1.MachineSet{ObjectMeta: f.Meta("new"), Spec: set.Spec})},
		{"machinepool", "validate-machinepool-edit", f.tryCreate(&clusterv1.MachinePool{
			ObjectMeta: f.Meta("new"), Spec: clusterv1.MachinePoolSpec{ClusterName: set.Spec.ClusterName, Template: set.Spec.Template},
		})},
	}
}

func (f *fleet) machineTrials() []trial {
	core := f.As(sandbox.CoreUser, "system:masters")
	machineOf := func(p *drive.Pool) *clusterv1.Machine { return drive.Read(f.Env, p.Machine(p.Names()[0])) }
	create := func(like *clusterv1.Machine) error {
		machine := &clusterv1.Machine{ObjectMeta: f.Meta("new"), Spec: like.Spec}
		machine.OwnerReferences = like.OwnerReferences
		return core.Create(f.Ctx, machine, client.DryRunAll)
	}
	sick := machineOf(f.pool(102, 0))
	conditions.Set(sick, metav1.Condition{Type: clusterv1.MachineOwnerRemediatedCondition, Status: metav1.ConditionFalse, Reason: clusterv1.MachineSetMachineRemediationMachineDeletingReason})
	f.Must(f.Client.Status().Update(f.Ctx, sick))
	// A paused MachineSet gets no hold, which would refuse the Machine sooner.
	held := f.pool(103, 0)
	f.Annotate(held.Set(v131), clusterv1.PausedAnnotation, "")
	f.Annotate(held.MD, v1alpha1.HoldAnnotationPrefix+"bench", "")
	f.Eventually(held.Passed).Should(HavePrefix("False"))
	refused := machineOf(held)
	return []trial{
		{"machine-hooks", "mutate-machine", func() error { return create(sick) }},
		{"machine", "validate-machine-create", func() error { return create(sick) }},
		{"machine-refused", "validate-machine-create", func() error {
			f.Expect(create(refused)).To(MatchError(ContainSubstring("machine-create.validate")))
			return nil
		}},
		{"remediation", "validate-machine-delete", func() error { return core.Delete(f.Ctx, sick, client.DryRunAll) }},
	}
}

func (f *fleet) clusterTrials() []trial {
	topology := f.live.TopologyCluster(fmt.Sprint("topology-", f.size), drive.Worker("w", drive.PlainClass, 0))
	topology.TopologyPool("w").Set(v131)
	upgrade := func() error { return topology.TrySetTopologyVersion(v132, client.DryRunAll) }
	f.Eventually(upgrade).Should(Succeed())
	deferred := drive.Worker("w", drive.PlainClass, 0)
	deferred.Metadata.Annotations = map[string]string{clusterv1.ClusterTopologyDeferUpgradeAnnotation: ""}
	return []trial{
		{"controlplane-minor", "validate-controlplane", f.tryPatch(cloud.ManagedControlPlane.New(f.Namespace, clusterName(104)+"-cp"), fields{"spec": fields{"version": v132}})},
		{"topology-minor", "validate-cluster", upgrade},
		{"defer", "validate-cluster-defer", f.tryPatch(topology.Object.DeepCopy(), fields{"spec": fields{"topology": fields{"workers": fields{
			"machineDeployments": []clusterv1.MachineDeploymentTopology{deferred},
		}}}})},
	}
}

func (f *fleet) ownTrials() []trial {
	hook := f.tryCreate(f.NewHook("new", v1alpha1.PreDrain, drive.WithJob(corev1.PodSucceeded)))
	return []trial{
		{"policy", "validate-preflightpolicy", f.tryCreate(&v1alpha1.PreflightPolicy{ObjectMeta: f.Meta("new")})},
		{"rolloutpolicy", "validate-rolloutpolicy", f.tryCreate(&v1alpha1.RolloutPolicy{ObjectMeta: f.Meta("new")})},
		{"hook-signed", "mutate-machinehook", hook},
		{"hook", "validate-machinehook", hook},
		{"override", "mutate-preflightoverride", f.tryCreate(&v1alpha1.PreflightOverride{ObjectMeta: f.Meta("new"), Spec: v1alpha1.PreflightOverrideSpec{
			ClusterName: clusterName(105), Checks: []v1alpha1.Check{v1alpha1.ControlPlaneIsStable}, Reason: "a trial", Expires: metav1.NewTime(time.Now().Add(time.Hour)),
		}})},
	}
}

func (f *fleet) p99(before, after sandbox.Metrics, webhook string, requests int) float64 {
	const name = "capi_preflight_webhook_duration_seconds"
	calls := after.Sum(name, "webhook", webhook) - before.Sum(name, "webhook", webhook)
	f.Expect(calls).To(BeNumerically(">=", requests), "%s should have been called", webhook)
	for i, bucket := range after.Series(name, "webhook", webhook)[0].GetHistogram().GetBucket() {
		within := bucket.GetCumulativeCount()
		for _, earlier := range before.Series(name, "webhook", webhook) {
			within -= earlier.GetHistogram().GetBucket()[i].GetCumulativeCount()
		}
		if float64(within) >= 0.99*calls {
			return bucket.GetUpperBound()
		}
	}
	return math.Inf(1)
}
