package upgrade_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/upgrade"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

func TestAPlanAndUpgradeableStartFromWorkInFlight(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v131).Upgrading(v131, "v1.32.0")
	p := w.Pool("w", v131, 3, fixture.Kubeadm)
	p.Roll("v1.32.0", 1)
	to, _ := preflight.ParseVersion("v1.34.0")
	steps := func(everyMinor ...string) (found []string) {
		plan, err := w.Read().Upgrade().Plan(preflight.Route{To: to, EveryMinor: everyMinor})
		g.Expect(err).NotTo(HaveOccurred())
		for _, s := range upgrade.Instruct(w.Read(), plan) {
			found = append(found, fmt.Sprint(strings.TrimPrefix(s.Wait, "clusterctl preflight wait -n ns a --version "), " ", len(s.Commands)))
		}
		return found
	}

	g.Expect(w.Read().Upgrade().Upgradeable()).To(And(HaveField("Reason", v1alpha1.UpgradeInProgressReason), HaveField("Message", ContainSubstring("w has yet to finish"))))
	g.Expect(upgrade.JudgeUpgrade(w.Read(), to)).To(And(HaveField("Refusal", ""), HaveField("Warnings", ConsistOf(ContainSubstring("before the last one has ended")))))
	g.Expect(steps()).To(Equal([]string{"v1.32.0 0", "v1.32.0 --pool machinedeployment/w 0", "v1.33.0 1", "v1.34.0 1", "v1.34.0 --pool machinedeployment/w 1"}))
	g.Expect(steps("w")[2:]).To(Equal([]string{"v1.33.0 1", "v1.33.0 --pool machinedeployment/w 1", "v1.34.0 1", "v1.34.0 --pool machinedeployment/w 1"}))
	g.Expect(w.Read().Upgrade().Plan(preflight.Route{To: to, EveryMinor: []string{"x"}})).Error().To(MatchError(ContainSubstring(`no pool "x"`)))
}

func TestNoWaitPassesBeforeItsStepHasEnded(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v131)
	p := w.Pool("w", v131, 1)
	to, _ := preflight.ParseVersion("v1.32.0")
	for _, state := range [][2]string{{v131, v131}, {v131, "v1.32.0"}, {"v1.32.0", "v1.32.0"}} {
		g.Expect(upgrade.ControlPlaneArrived(w.Upgrading(state[0], state[1]).Read(), to)).To(Equal(state[0] != v131))
	}

	const hook = v1alpha1.PostUpgradeHookAnnotationPrefix + "h"
	for _, step := range []func(){
		func() {},
		func() { p.MD.Spec.Template.Spec.Version = "v1.32.0" },
		func() { p.Fill(p.Roll("v1.32.0", 1), 1) },
		func() { p.Sets[0].Spec.Replicas = new(int32(0)); fixture.Delete(p.Machines[0]) },
		func() { w.Remove(p.Machines[0]); p.MD.Annotations[hook] = "" },
	} {
		step()
		g.Expect(upgrade.WorkersArrived(w.Read(), "w", to)).To(BeFalse())
	}
	delete(p.MD.Annotations, hook)
	g.Expect(upgrade.WorkersArrived(w.Read(), "machinedeployment/w", to)).To(BeTrue())

	delete(w.ControlPlane.Object, "status")
	g.Expect(upgrade.ControlPlaneArrived(w.Read(), to)).Error().To(MatchError(ContainSubstring("cannot be seen")))
}
