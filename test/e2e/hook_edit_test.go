package e2e

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

func TestALongerTimeoutReachesTheJobThatRuns(t *testing.T) {
	e := start(t, hooksOnly)
	_, m := e.leaving(hangs, within(20), continues)
	job := e.RunningJob()
	e.Must(e.Patch(&v1alpha1.MachineHook{ObjectMeta: e.Meta("h")}, cloud.Fields{"spec": cloud.Fields{"timeoutSeconds": 3600}}))
	e.Eventually(func() *int64 { return drive.Read(e.Env, job).Spec.ActiveDeadlineSeconds }).Should(HaveValue(BeNumerically(">", 3500)))

	e.Eventually(time.Now).Should(BeTemporally(">", job.CreationTimestamp.Add(22*time.Second)))
	e.Expect(e.RunningJob().UID).To(Equal(job.UID))
	e.Expect(e.Annotations(m)()).To(HaveKey(hookKey))
}

func TestAnEditOfThePointReleasesNoStepThatWaits(t *testing.T) {
	e := start(t, hooksOnly)
	_, m := e.leaving(hangs)
	job := e.RunningJob()
	warnings := drive.Edit(e.Env, &v1alpha1.MachineHook{ObjectMeta: e.Meta("h")}, func(h *v1alpha1.MachineHook) { h.Spec.Point = v1alpha1.PreTerminate })
	e.Expect(warnings).To(ConsistOf(mentions("already wait at PreDrain")))
	e.Consistently(e.Annotations(m)).Should(HaveKey(hookKey))
	e.FinishJob(job, corev1.PodSucceeded)
	e.Eventually(e.Gone(m)).Should(BeTrue())
}

func TestAHookThatCanNeverRunIsNotActive(t *testing.T) {
	e := start(t, hooksOnly)
	h := e.Hook("h", v1alpha1.PreDrain, only(v1alpha1.ScaleUp))
	e.Expect(e.Condition(h, v1alpha1.ActiveCondition)()).To(says("False NoPossibleCause", "never runs"))
}

func TestEachHookLeavesItsOwnEventsEvenWhenCutShort(t *testing.T) {
	e := start(t, hooksOnly)
	p, m := e.hooked()
	e.Hook("second", v1alpha1.PreDrain)
	e.withHook(p, v1alpha1.PreDrain.Annotation("second"))
	e.Delete(m)
	e.Eventually(e.Events(m, v1alpha1.HookStartedEvent)).Should(ConsistOf(mentions("hook h "), mentions("hook second ")))
	e.Delete(p.Object)
	e.Eventually(e.Events(m, v1alpha1.HookSkippedEvent)).Should(And(HaveLen(2), HaveEach(mentions("cut short", "pool is being deleted"))))
}
