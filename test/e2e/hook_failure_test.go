package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// leaving returns a pool of one, and its Machine, which is deleted once it has a PreDrain hook "h".
func (e *env) leaving(options ...drive.HookOption) (*drive.Pool, *clusterv1.Machine) {
	p, m := e.hooked(options...)
	e.Delete(m)
	return p, m
}

func (e *env) hooked(options ...drive.HookOption) (*drive.Pool, *clusterv1.Machine) {
	p := e.ManagedCluster("a", v131).Pool("w", v131, 1).Settle(1, v131)
	e.Hook("h", v1alpha1.PreDrain, options...)
	return p, e.withHook(p, hookKey)[0]
}

var hookKey = v1alpha1.PreDrain.Annotation("h")

const retryKey = v1alpha1.RetryAnnotationPrefix + "h"

func TestAHookWithoutAJobWaitsForItsAnnotationToGo(t *testing.T) {
	e := start(t, hooksOnly)
	_, m := e.leaving()
	e.Eventually(e.hooks(m)).Should(says("False Waiting", "to complete it", hookKey+"-"))
	e.Consistently(func() bool { return e.cordoned(m.Name) }).Should(BeFalse())
	e.Unannotate(m, hookKey)
	e.Eventually(e.Gone(m)).Should(BeTrue())
}

func TestAFailureBlocksOrContinues(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		options []drive.HookOption
		reason  string
	}{
		"a Job that fails": {[]drive.HookOption{fails}, v1alpha1.HookFailedReason},
		"a Job that hangs": {[]drive.HookOption{hangs, within(5)}, v1alpha1.HookTimedOutReason},
		"nobody answers":   {[]drive.HookOption{within(3)}, v1alpha1.HookTimedOutReason},
	} {
		t.Run(name, func(t *testing.T) {
			e := start(t, hooksOnly)
			c := e.ManagedCluster("a", v131)
			blocks, goesOn := c.Pool("blocks", v131, 1), c.Pool("continues", v131, 1)
			e.Hook("h", v1alpha1.PreDrain, append(test.options, drive.For(blocks))...)
			e.Hook("other", v1alpha1.PreDrain, append(test.options, drive.For(goesOn), continues)...)
			blocked, passed := e.withHook(blocks.Settle(1, v131), hookKey)[0], e.withHook(goesOn.Settle(1, v131), v1alpha1.PreDrain.Annotation("other"))[0]
			e.Delete(blocked)
			e.Delete(passed)

			e.Eventually(e.Gone(passed)).Should(BeTrue())
			e.Eventually(e.Events(passed, test.reason)).Should(HaveLen(1))
			e.Eventually(e.hooks(blocked)).Should(says("False "+test.reason, "to retry", "to skip"))
			e.Eventually(e.RunningJobs).Should(BeEmpty())
			e.Expect(e.cordoned(blocked.Name)).To(BeFalse())

			e.Unannotate(blocked, hookKey)
			e.Eventually(e.Gone(blocked)).Should(BeTrue(), "skipping always works")
		})
	}
}

func TestJobsTakeTurnsAndARetryRunsAgain(t *testing.T) {
	e := start(t, hooksOnly)
	runs := e.jobRuns()
	p, m := e.hooked(hangs)
	e.Hook("second", v1alpha1.PreDrain, hangs)
	e.Hook("third", v1alpha1.PreDrain, succeeds)
	e.withHook(p, v1alpha1.PreDrain.Annotation("third"))
	e.Delete(m)

	failed := e.RunningJob()
	e.FinishJob(failed, corev1.PodFailed)
	e.Eventually(e.hooks(m)).Should(says("False HookFailed", "failed in Job "+failed.Name, "hook second waits for its turn"))
	e.Annotate(m, retryKey, "")
	e.FinishJob(e.RunningJob(), corev1.PodSucceeded)
	e.Expect(e.Annotations(m)()).NotTo(HaveKey(retryKey))

	skipped := e.RunningJob()
	e.Unannotate(m, v1alpha1.PreDrain.Annotation("second"))
	e.Eventually(e.Gone(m)).Should(BeTrue())
	e.Expect(runs()).To(Equal([]string{"h/Manual", "h/Manual", "second/Manual", "third/Manual"}))
	e.Expect(e.Gone(skipped)()).To(BeTrue(), "a skipped Job is stopped")
	e.Expect(e.Gone(failed)()).To(BeFalse(), "a failed Job is kept for its logs")
}

func TestFailedJobsAreKeptWithinABound(t *testing.T) {
	e := start(t, hooksOnly)
	runs := e.jobRuns()
	_, m := e.leaving(fails)
	for attempt := 1; attempt <= 7; attempt++ {
		e.Eventually(runs).Should(HaveLen(attempt))
		e.Eventually(func() bool { return observe.Runs(drive.Read(e.Env, m))[0].Failed() }).Should(BeTrue())
		if attempt < 7 {
			e.Annotate(m, retryKey, "")
		}
	}
	e.Eventually(e.Jobs).Should(HaveLen(5))
}

func TestAJobThatCannotStartIsReportedAsThat(t *testing.T) {
	e := start(t, hooksOnly)
	_, m := e.hooked(succeeds, func(spec *hookSpec) { spec.Job.Template.Spec.ServiceAccountName = "runner" })
	quota := &corev1.ResourceQuota{ObjectMeta: e.Meta("none"), Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{"count/jobs.batch": resource.MustParse("0")}}}
	e.Create(quota)
	e.Eventually(func() corev1.ResourceList { return drive.Read(e.Env, quota).Status.Used }).ShouldNot(BeEmpty())

	e.Delete(m)
	e.Eventually(e.hooks(m)).Should(says("False JobCannotStart", "exceeded quota"))
	e.Delete(quota)
	e.Eventually(e.hooks(m)).Should(says("False JobCannotStart", "serviceaccount", "runner", "not found"))
	e.Create(&corev1.ServiceAccount{ObjectMeta: e.Meta("runner")})
	e.Eventually(e.Gone(m)).Should(BeTrue())
}

func TestACrashAtAnyStepLosesNoRunAndRepeatsNone(t *testing.T) {
	e := start(t, hooksOnly)
	runs := e.jobRuns()
	_, m := e.hooked(hangs)
	foreign := v1alpha1.PreTerminate.Annotation("someone-else")
	e.Annotate(m, foreign, "")
	whileDown := func(step func()) {
		e.Must(e.manager.Kill())
		step()
		e.Must(e.manager.Start(e.Ctx))
	}
	started := func() time.Time { return observe.Runs(drive.Read(e.Env, m))[0].Started }

	whileDown(func() {
		e.Delete(m)
		e.Eventually(e.Condition(m, clusterv1.MachineDeletingCondition)).Should(mentions("WaitingForPreDrainHook"))
	})
	job, began := e.RunningJob(), started()

	// This is also the state that a crash leaves between recording the start and creating the Job.
	whileDown(func() {
		e.Must(e.Client.Delete(e.Ctx, job, client.PropagationPolicy(metav1.DeletePropagationForeground)))
		e.Eventually(e.Gone(job)).Should(BeTrue())
	})
	e.Expect(e.RunningJob().Name).To(Equal(job.Name), "a missing Job is never success")

	whileDown(func() {})
	e.Eventually(e.hooks(m)).Should(mentions("runs in Job " + job.Name))
	whileDown(func() {
		e.FinishJob(job, corev1.PodSucceeded)
		e.Eventually(func() *metav1.Time { return drive.Read(e.Env, job).Status.CompletionTime }).ShouldNot(BeNil())
	})
	e.Eventually(e.Annotations(m)).ShouldNot(HaveKey(hookKey))

	whileDown(func() {
		e.Must(e.Client.Delete(e.Ctx, job, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	})
	e.Consistently(runs).Should(HaveLen(2))
	e.Expect(started()).To(Equal(began))
	e.Expect(e.Annotations(m)()).To(HaveKey(foreign))
}

func TestAMachineCreatedDuringAnOutageGetsItsHooksUnlessItHasAHost(t *testing.T) {
	e := start(t, hooksOnly)
	runs := e.jobRuns()
	e.Hook("smoke", v1alpha1.PreSchedule, hangs)
	c := e.ManagedCluster("a", v131)
	e.Must(e.manager.Kill())
	slow := c.Pool("slow", v131, 1, func(md *clusterv1.MachineDeployment) {
		md.Spec.Template.Annotations = map[string]string{cloud.Stalled: ""}
	})
	working := c.Pool("working", v131, 1).Settle(1, v131)
	e.Eventually(slow.Names).Should(HaveLen(1))

	e.Must(e.manager.Start(e.Ctx))
	m := e.withHook(slow, v1alpha1.PreSchedule.Annotation("smoke"))[0]
	drive.Edit(e.Env, slow.MD, func(md *clusterv1.MachineDeployment) { md.Spec.Template.Annotations = nil })
	job := e.RunningJob()
	e.Consistently(e.Taints(m.Name)).Should(ConsistOf(v1alpha1.PreScheduleTaint))
	e.Expect(e.Condition(m, clusterv1.MachineAvailableCondition)()).To(says("False"))
	e.FinishJob(job, corev1.PodSucceeded)
	slow.Settle(1, v131)
	e.Eventually(e.Taints(m.Name)).Should(BeEmpty())

	e.Expect(runs()).To(Equal([]string{"smoke/ScaleUp"}))
	e.Expect(working.Machines()).To(ConsistOf(HaveField("Spec", And(HaveField("Taints", BeEmpty()), HaveField("ReadinessGates", BeEmpty())))))
}

func TestAMachineGetsItsHooksWhenClusterAPICannotBeAskedAboutTaints(t *testing.T) {
	e := start(t, hooksOnly)
	p := e.ManagedCluster("a", v131).Pool("w", v131, 0)
	set, h := p.Set(v131), e.Hook("smoke", v1alpha1.PreSchedule, hangs)
	e.Eventually(e.SelectedPools(h)).Should(HaveValue(BeEquivalentTo(1)))

	e.denyDryRuns(set)

	p.Scale(1)
	e.Eventually(p.Names).Should(HaveLen(1))
	e.Expect(p.Machines()[0].Spec.Taints).To(ContainElement(HaveField("Key", v1alpha1.PreScheduleTaint)))
}

func TestAHookWhoseDryRunIsDeniedSaysSo(t *testing.T) {
	e := start(t, hooksOnly)
	p := e.ManagedCluster("a", v131).Standalone("w", v131, 0)
	e.denyDryRuns(p.Set(v131))
	h := e.Hook("smoke", v1alpha1.PreSchedule, hangs)
	e.Eventually(e.Condition(h, v1alpha1.ActiveCondition)).Should(says("False NotEnforceable", "no dry runs"))
}

// denyDryRuns does to our dry runs on MachineSets what a policy engine might.
func (e *env) denyDryRuns(set *clusterv1.MachineSet) {
	e.Expect(e.apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [cluster.x-k8s.io], apiVersions: ['*'], resources: [machinesets], operations: [UPDATE]}]
  validations: [{expression: "!request.dryRun || request.userInfo.username == '%[2]s'", message: no dry runs}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, e.Namespace, sandbox.CoreUser))).To(HaveField("Code", 0))
	e.Eventually(func() error { return e.Patch(set, cloud.Fields{}, client.DryRunAll) }).Should(MatchError(mentions("no dry runs")))
}

func TestADeadlinePassesWhileTheManagerIsDown(t *testing.T) {
	e := start(t, hooksOnly)
	_, m := e.leaving(within(8))
	e.Eventually(e.hooks(m)).Should(mentions("has until"))
	e.Must(e.manager.Kill())
	deadline := observe.Runs(drive.Read(e.Env, m))[0].Started.Add(8 * time.Second)
	e.Eventually(time.Now).Should(BeTemporally(">", deadline))
	e.Must(e.manager.Start(e.Ctx))
	e.Eventually(e.hooks(m)).Should(says("False HookTimedOut", deadline.Format(time.RFC3339)))
}

func TestNothingWaitsOnUsAfterATeardown(t *testing.T) {
	t.Parallel()
	for name, tearDown := range map[string]func(*env, *drive.Pool){
		"cluster": func(e *env, _ *drive.Pool) { e.Delete(&clusterv1.Cluster{ObjectMeta: e.Meta("a")}) },
		"pool":    func(e *env, p *drive.Pool) { e.Delete(p.Object) },
		"namespace": func(e *env, _ *drive.Pool) {
			e.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}})
		},
		"hooks": func(e *env, _ *drive.Pool) {
			e.Must(e.Client.DeleteAllOf(e.Ctx, &v1alpha1.MachineHook{}, client.InNamespace(e.Namespace)))
		},
		"gate": func(e *env, _ *drive.Pool) {
			e.restart(feature.Gates{})
			e.Eventually(e.traces).Should(BeEmpty())
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := start(t, hooksOnly)
			p, m := e.hooked(hangs)
			// Another owner has this name, so a MachineHook of the same name must leave it alone.
			theirs := v1alpha1.PreTerminate.Annotation("theirs")
			e.Annotate(m, theirs, "another owner")
			e.Hook("theirs", v1alpha1.PreTerminate, succeeds)
			e.Hook("last", v1alpha1.PreTerminate, hangs)
			e.withHook(p, v1alpha1.PreTerminate.Annotation("last"))
			e.Delete(m)
			e.RunningJob()

			tearDown(e, p)
			e.Eventually(e.Annotations(m)).Should(And(Not(ContainElement(v1alpha1.HookOwner)), HaveKeyWithValue(theirs, "another owner")))
			e.Eventually(e.RunningJobs).Should(BeEmpty())
			e.Unannotate(m, theirs)
			e.Eventually(e.Gone(m)).Should(BeTrue())
		})
	}
}

func TestAScaleDownThatWasTakenBackDuringAnOutageStillRunsItsHook(t *testing.T) {
	e := start(t, hooksOnly)
	runs := e.jobRuns()
	p, m := e.hooked(succeeds, only(v1alpha1.ScaleDown))
	e.Must(e.manager.Kill())
	p.Scale(0)
	e.Eventually(p.Names).Should(BeEmpty())
	p.Scale(1)
	e.Eventually(replicasOf(p, v131)).Should(BeEquivalentTo(1))
	e.Must(e.manager.Start(e.Ctx))
	e.Eventually(e.Gone(m)).Should(BeTrue())
	e.Expect(runs()).To(Equal([]string{"h/ScaleDown"}))
}

// That is what happens when a replica dies with the call: the API server asks no other.
func TestAMachineWhoseHooksWereLostIsTriedAgain(t *testing.T) {
	e := start(t, hooksOnly)
	p := e.ManagedCluster("a", v131).Standalone("w", v131, 0)
	e.Hook("smoke", v1alpha1.PreSchedule, hangs)
	create := func() error { return e.tryMachine(e.As(sandbox.CoreUser, "system:masters"), p.Set(v131)) }
	e.Expect(create()).To(Succeed())

	mutating := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "capi-preflight-mutating-webhook-configuration-" + e.Namespace}}
	drive.Edit(e.Env, mutating, func(c *admissionv1.MutatingWebhookConfiguration) {
		for _, w := range c.Webhooks {
			*w.ClientConfig.URL += "-nowhere"
		}
	})
	e.Eventually(create).Should(refused("were not added"))
}

func TestPostScheduleRunsAfterClusterAPIWasCutOffBetweenItsTwoStatusWrites(t *testing.T) {
	e := instead.namespace(t).startManager(sandbox.ManagerOptions{Gates: sandbox.AllGates})
	e.Hook("driver", v1alpha1.PreSchedule, hangs)
	e.Hook("smoke", v1alpha1.PostSchedule, succeeds)
	p := e.ManagedCluster("a", v131).Pool("w", v131, 1)
	driver := e.RunningJob()
	m := p.Machine(p.Names()[0])
	e.SetNodeReady(m.Name, false)
	e.Eventually(e.Condition(m, clusterv1.MachineNodeReadyCondition)).Should(says("False"))
	e.FinishJob(driver, corev1.PodSucceeded)
	e.Eventually(e.Taints(m.Name)).Should(BeEmpty())
	e.Eventually(e.Condition(m, v1alpha1.LifecycleHooksSucceededCondition)).ShouldNot(ContainSubstring("driver"))

	e.Must(e.manager.Kill())
	e.SetNodeReady(m.Name, true)
	e.Eventually(e.Condition(m, clusterv1.MachineNodeReadyCondition)).Should(says("True"))
	e.Eventually(func(g Gomega) {
		behind := drive.Read(e.Env, m).Generation - 1
		g.Expect(e.Client.Status().Patch(e.Ctx, m.DeepCopy(), cloud.MergePatch(cloud.Fields{"status": cloud.Fields{"observedGeneration": behind}}))).To(Succeed())
		g.Consistently(func() int64 { return drive.Read(e.Env, m).Status.ObservedGeneration }, "3s").Should(Equal(behind))
	}).Should(Succeed(), "Cluster API does not mend that by itself")
	e.Must(e.manager.Start(e.Ctx))

	p.Settle(1, v131)
}

func TestAScheduleHookThatBlocksCostsNoWorkerThatMaxUnavailableWould(t *testing.T) {
	e := start(t, sandbox.AllGates)
	c := e.ManagedCluster("a", v131)
	surging, tight := c.Pool("surging", v131, 3, drive.Rolling(1, 2)).Settle(3, v131), c.Pool("tight", v131, 3, drive.Rolling(0, 2)).Settle(3, v131)
	h := e.Hook("h", v1alpha1.PreSchedule)
	old := func(p *drive.Pool) func() int {
		return func() int {
			return len(slices.DeleteFunc(p.Images(), func(image string) bool { return image == "second" }))
		}
	}
	for _, p := range []*drive.Pool{surging, tight} {
		p.SetImage("second")
		e.Eventually(e.hooks(p.Object)).Should(says("False Waiting"))
	}
	e.Consistently(old(surging)).Should(Equal(3))
	e.Expect(old(tight)()).To(Equal(2), "with no surge, one must make room")

	e.Delete(h)
	for _, p := range []*drive.Pool{surging, tight} {
		e.Eventually(p.Images).Should(Equal([]string{"second", "second", "second"}))
	}
}
