package e2e

import (
	"fmt"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/feature"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

func (e *env) growsAndHeals(c *drive.Cluster, p *drive.Pool, grow func()) {
	c.HealthCheck(p)
	sick := p.Names()[0]
	e.SetNodeReady(sick, false)
	grow()
	e.Eventually(p.Names).Should(And(HaveLen(2), Not(ContainElement(sick))))
	p.Settle(2, v131)
}

// governed waits until the manager has taken some clusters' control planes on.
func (e *env) governed(clusters ...*drive.Cluster) {
	for _, c := range clusters {
		e.EventuallyWithOffset(1, c.Admitted).Should(says("True UpToDate"))
		e.EventuallyWithOffset(1, e.Annotations(c.ControlPlane)).Should(HaveKeyWithValue(v1alpha1.EnforcedAnnotation, v1alpha1.EnforcedSpec))
	}
}

func TestAClusterWhoseControlPlaneWaitsIsAsHealthyAsBefore(t *testing.T) {
	rolloutTest(t, func(e *env) {
		c, doomed := e.Cluster("a", v131), e.Cluster("b", v131)
		p := c.Pool("w", v131, 1, drive.Kubeadm).Settle(1, v131)
		policy := e.RolloutPolicy("p", frozen())
		e.governed(c, doomed)
		before := drive.Read(e.Env, c.ControlPlane)

		e.Expect(c.TrySetVersion(v132, client.DryRunAll)).To(Succeed())
		e.Expect(e.cli("rollout", "drop", "a")).To(failsWith("no edit is noted"))
		e.Expect(c.TrySetVersion(v132)).To(refused("is noted", "send it at least every 15m", "rollout drop -n "+e.Namespace+" a"))
		e.Expect(e.cli("rollout", "status", "--wait", "--timeout=3s")).To(HaveField("Code", 2))
		e.Eventually(c.Admitted).Should(says("False InFreeze", "peak sales"))
		e.Expect(c.TrySetVersion(v132)).To(refused("InFreeze", "peak sales"))
		e.Expect(e.cli("rollout", "drop", "a")).To(prints("is dropped"))
		e.Eventually(c.Admitted).Should(says("True UpToDate"))
		e.Expect(drive.Read(e.Env, c.ControlPlane)).To(Equal(before))

		c.SetVersion(v132)
		p.SetVersion(v132)
		doomed.SetVersion(v132)
		e.Eventually(doomed.Admitted).Should(says("False InFreeze"))
		e.Delete(doomed.Object)
		e.growsAndHeals(c, p, func() { p.Scale(2) })
		e.Must(e.Patch(c.ControlPlane, cloud.Fields{"spec": cloud.Fields{"replicas": 3}}))
		e.Eventually(e.Gone(doomed.Object)).Should(BeTrue())
		e.Expect(c.Running()).To(Equal(v131))
		e.Expect(e.cli("status", "a")).To(prints("control plane v1.31.0 (v1.32.0 waits)", "Rollout InFreeze"))
		e.Expect(e.cli("rollout", "status")).To(prints("(control plane): 0 of 1 control plane rolled", "/a: v1.31.0 to v1.32.0", "noted, and refused to"))
		e.Expect(e.metrics().Sum(metricPrefix+"rollout_state", "pool_kind", "Cluster", "reason", "InFreeze")).To(Equal(1.0))

		e.thaw(policy)
		p.Settle(2, v132)
		e.Expect(c.TryUpgrade(v131)).To(refused("cannot go down a minor"))
		e.Expect(e.Events(c.Object, v1alpha1.RolloutStartedEvent)()).To(ConsistOf(mentions("v1.31.0 to v1.32.0")))
		e.Expect(e.Events(c.Object, v1alpha1.OutOfTurnEvent)()).To(BeEmpty())
		e.Expect(drive.Read(e.Env, &v1alpha1.ClusterRollout{ObjectMeta: e.Meta("a")}).Spec.Noted).To(BeNil())
	})
}

func TestATopologyThatWaitsIsAsHealthyAsBeforeAndItsMachinePoolTakesItsTurn(t *testing.T) {
	e := beside.namespace(t).startManager(managerWith(sandbox.AllGates))
	c := e.TopologyCluster("a", drive.Worker("w", drive.KubeadmClass, 1))
	p, mp := c.TopologyPool("w").Settle(1, v131), c.AddMachinePool("mp")
	policy := e.RolloutPolicy("p", frozen())
	version := func() string { return drive.Read(e.Env, mp).Spec.Template.Spec.Version }
	e.Eventually(e.Condition(mp, v1alpha1.RolloutAdmittedCondition)).Should(says("True UpToDate"))

	e.Expect(c.TrySetTopologyVersion(v132)).To(refused("is noted"))
	e.Eventually(c.Admitted).Should(says("False InFreeze"))
	e.Eventually(p.Admitted).Should(says("False WaitingForControlPlane"))
	drive.Edit(e.Env, c.Object, func(cluster *clusterv1.Cluster) {
		cluster.Spec.Topology.Workers.MachineDeployments = append(cluster.Spec.Topology.Workers.MachineDeployments, drive.Worker("extra", drive.KubeadmClass, 1))
	})
	e.growsAndHeals(c, p, func() { c.EditWorker("w", func(w *clusterv1.MachineDeploymentTopology) { w.Replicas = new(int32(2)) }) })
	c.TopologyPool("extra").Settle(1, v131)
	e.expectQuiet()

	// The control plane goes alone, and a client-side apply drops the deferral.
	e.Expect(e.cli("override", "a", "--pool", c.ControlPlane.GetName(), "--checks", "RolloutPolicy", "--for", "1h", "--reason", "test")).To(prints("passes when it is next sent"))
	e.Eventually(func() error { return c.TrySetTopologyVersion(v132) }).Should(Succeed())
	drive.Edit(e.Env, c.Object, func(cluster *clusterv1.Cluster) {
		cluster.Spec.Topology.Workers.MachinePools[0].Metadata, cluster.Spec.Topology.Workers.MachinePools[0].Replicas = clusterv1.ObjectMeta{}, new(int32(3))
	})
	e.Eventually(c.Running).Should(Equal(v132))
	p.Set(v132)
	e.Eventually(func() int32 { return *drive.Read(e.Env, mp).Spec.Replicas }).Should(BeEquivalentTo(3))
	e.Consistently(version).Should(Equal(v131))
	e.thaw(policy)
	e.Eventually(version).Should(Equal(v132))
	p.Settle(2, v132)
}

// addGreeting gives a class two variables, of which a patch passes one to the control plane.
func (e *env) addGreeting(class *clusterv1.ClusterClass, byDefault *apiextensionsv1.JSON) {
	drive.Edit(e.Env, class, func(class *clusterv1.ClusterClass) {
		for _, name := range []string{"greeting", "unused"} {
			class.Spec.Variables = append(class.Spec.Variables, clusterv1.ClusterClassVariable{Name: name, Required: new(false), Schema: clusterv1.VariableSchema{OpenAPIV3Schema: clusterv1.JSONSchemaProps{Type: "string", Default: byDefault}}})
		}
		template := class.Spec.ControlPlane.TemplateRef
		class.Spec.Patches = []clusterv1.ClusterClassPatch{{Name: "greet", EnabledIf: "{{ if .greeting }}true{{ end }}", Definitions: []clusterv1.PatchDefinition{{
			Selector: clusterv1.PatchSelector{APIVersion: template.APIVersion, Kind: template.Kind, MatchResources: clusterv1.PatchSelectorMatch{ControlPlane: new(true)}},
			JSONPatches: []clusterv1.JSONPatch{{
				Op: "add", Path: "/spec/template/spec/kubeadmConfigSpec/preKubeadmCommands", ValueFrom: &clusterv1.JSONPatchValue{Template: "['echo {{ .greeting }}']"},
			}},
		}}}}
	})
}

func TestANewDefaultOfAClassKeepsNobodyFromWritingItsClusters(t *testing.T) {
	e := beside.namespace(t).startManager(managerWith(sandbox.AllGates))
	c, class := e.TopologyCluster("a"), &clusterv1.ClusterClass{ObjectMeta: e.Meta("a")}
	policy := e.RolloutPolicy("p", frozen())
	e.governed(c)
	spec := func() string { return fmt.Sprint(drive.Read(e.Env, c.ControlPlane).Object["spec"]) }
	c.SetPaused(true)
	e.addGreeting(class, &apiextensionsv1.JSON{Raw: []byte(`"hello"`)})
	e.Eventually(func() []clusterv1.ClusterClassStatusVariable { return drive.Read(e.Env, class).Status.Variables }).Should(HaveLen(2))
	c.SetPaused(false)
	e.Eventually(c.Admitted).Should(says("False InFreeze"))
	e.Eventually(e.Condition(c.Object, clusterv1.ClusterTopologyReconciledCondition)).Should(says("False", "waits for the control plane's turn"))
	e.Expect(spec()).NotTo(ContainSubstring("hello"))
	e.thaw(policy)
	e.Eventually(spec).Should(ContainSubstring("echo hello"))
}

func TestAVariableAndAnEditOfTheClassWaitForTheControlPlanesTurn(t *testing.T) {
	e := beside.namespace(t).startManager(managerWith(sandbox.AllGates))
	c := e.TopologyCluster("a", drive.Worker("w", drive.KubeadmClass, 1))
	p, class := c.TopologyPool("w").Settle(1, v131), &clusterv1.ClusterClass{ObjectMeta: e.Meta("a")}
	e.addGreeting(class, nil)
	set := func(variable string) func() error {
		return func() error {
			_, err := drive.TryEdit(e.Env, c.Object, func(cluster *clusterv1.Cluster) {
				cluster.Spec.Topology.Variables = []clusterv1.ClusterVariable{{Name: variable, Value: apiextensionsv1.JSON{Raw: []byte(`"hello"`)}}}
			})
			return err
		}
	}
	spec := func() string { return fmt.Sprint(drive.Read(e.Env, c.ControlPlane).Object["spec"]) }
	policy := e.RolloutPolicy("p", frozen())
	e.governed(c)
	before := spec()

	e.Eventually(set("unused")).Should(Succeed())
	e.Expect(set("greeting")()).To(refused("is noted"))
	e.Must(c.Send(set("greeting")))
	e.Eventually(c.Admitted).Should(says("False InFreeze"))
	e.Expect(spec()).To(Equal(before))
	e.thaw(policy)
	e.Eventually(spec).Should(ContainSubstring("echo hello"))
	e.Eventually(c.Admitted).Should(says("True UpToDate"))

	drive.Edit(e.Env, policy, func(p *v1alpha1.RolloutPolicy) { p.Spec.Freezes = frozen().Freezes })
	e.Eventually(func() string { return drive.Read(e.Env, policy).Status.NextWindow }).ShouldNot(Equal("open"))
	before = spec()
	e.CreateImage("second")
	drive.Edit(e.Env, class, func(class *clusterv1.ClusterClass) {
		class.Spec.ControlPlane.MachineInfrastructure.TemplateRef.Name = "second"
	})
	e.Eventually(e.Condition(c.Object, clusterv1.ClusterTopologyReconciledCondition)).Should(says("False", "waits for the control plane's turn"))
	e.Eventually(c.Admitted).Should(says("False InFreeze"))
	c.EditWorker("w", func(w *clusterv1.MachineDeploymentTopology) { w.Replicas = new(int32(2)) })
	p.Settle(2, v131)
	e.Expect(spec()).To(Equal(before))
	e.thaw(policy)
	e.Eventually(spec).ShouldNot(Equal(before))
	e.Eventually(c.Admitted).Should(says("True UpToDate"))
	e.Eventually(e.Annotations(c.Object)).ShouldNot(HaveKey(v1alpha1.TurnAnnotation))
	e.Expect(e.Events(c.Object, v1alpha1.OutOfTurnEvent)()).To(BeEmpty())
}

// Each replica of the manager answers some of the writes, and neither counts.
func TestTheLimitOnClustersHoldsWhenOneSyncSendsThirtyEdits(t *testing.T) {
	const size, limit = 30, 3
	options := managerWith(rolloutsOnly)
	options.Replicas = 2
	e := beside.namespace(t).startManager(options)
	var clusters []*drive.Cluster
	for i := range size {
		clusters = append(clusters, e.Provisioning(cloud.ManagedControlPlane, fmt.Sprint("c", i), v131))
		e.Unannotate(clusters[i].ControlPlane, cloud.Stalled)
	}
	e.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{MaxConcurrentClusters: new(int32(limit))})
	e.governed(clusters...)

	finished := 0
	syncs := func() (upgrading []*drive.Cluster) {
		var wg sync.WaitGroup
		for _, c := range clusters {
			if c.Running() == v131 {
				wg.Go(func() { _ = c.TryUpgrade(v1311) })
			}
		}
		wg.Wait()
		for _, c := range clusters {
			if desired, running := c.Versions(); desired != running {
				upgrading = append(upgrading, c)
			}
		}
		e.Expect(len(upgrading)).To(BeNumerically("<=", limit))
		return upgrading
	}
	for ; finished < size; finished += limit {
		e.Eventually(syncs).Should(HaveLen(limit))
		for _, c := range syncs() {
			c.Finish()
		}
	}
}

func TestAControlPlaneThatHangsHaltsTheRunAndAnEditThatIsNotSentAgainSaysSo(t *testing.T) {
	e := start(t, sandbox.AllGates)
	staging, production := e.Cluster("staging", v131), e.Cluster("production", v131)
	e.Label(staging.Object, drive.StageLabel, "staging")
	e.RolloutPolicy("p", v1alpha1.RolloutPolicySpec{ClusterStages: []v1alpha1.Stage{drive.Stage("staging", 0)}, Halt: v1alpha1.Halt{ProgressDeadlineSeconds: 10}})
	e.governed(staging, production)
	e.Expect(production.TrySetVersion(v133)).To(refused("WouldBeRefused", "cannot skip a minor"))
	e.Eventually(production.Admitted).Should(says("False WouldBeRefused"))
	e.Expect(production.TrySetVersion(v132)).To(refused("is noted"))
	e.Eventually(production.Admitted).Should(says("False NotApplied", "rollout drop"))

	production.SetVersion(v132)
	staging.BeginUpgrade(v132)
	e.Eventually(production.Admitted).Should(says("False Halted", "control plane of Cluster "+e.Namespace+"/staging failed"))
	e.Expect(e.cli("rollout", "status", "--wait")).To(HaveField("Code", 1))
	production.BreakControlPlaneMachine()
	e.Consistently(production.Running).Should(Equal(v131))
	e.Expect(e.cli("rollout", "resume")).To(prints("This releases"))
	staging.Finish()
	e.Eventually(production.Running).Should(Equal(v132))
}

func TestNoEditPassesInAnOutageNotEvenAfterAReplace(t *testing.T) {
	e := start(t, sandbox.AllGates)
	plain, topology := e.Cluster("plain", v131), e.TopologyCluster("topology")
	e.RolloutPolicy("p", frozen())
	e.governed(plain, topology)
	replace := func() error {
		cp := drive.Read(e.Env, plain.ControlPlane)
		cp.SetAnnotations(nil)
		return e.Client.Update(e.Ctx, cp, client.FieldOwner("kubectl-replace"))
	}
	e.Eventually(replace).Should(Succeed())
	e.Expect(e.Annotations(plain.ControlPlane)()).To(HaveKey(v1alpha1.EnforcedAnnotation))
	e.Eventually(e.Annotations(topology.Object)).Should(HaveKeyWithValue(v1alpha1.EnforcedAnnotation, v1alpha1.EnforcedSpec))

	e.Must(e.manager.Kill())
	spec := func(obj client.Object, fields cloud.Fields) error {
		return e.Patch(obj, cloud.Fields{"spec": fields}, client.DryRunAll)
	}
	unanswered := MatchError(mentions("did not answer"))
	e.Eventually(replace).Should(unanswered)
	e.Expect(plain.TrySetVersion(v132)).To(unanswered)
	e.Expect(spec(plain.ControlPlane, cloud.Fields{"kubeadmConfigSpec": cloud.Fields{"preKubeadmCommands": []any{"true"}}})).To(unanswered)
	e.Expect(spec(topology.Object, cloud.Fields{"topology": cloud.Fields{"controlPlane": cloud.Fields{"rollout": cloud.Fields{"after": "2020-01-01T00:00:00Z"}}}})).To(unanswered)
	e.Expect(spec(plain.ControlPlane, cloud.Fields{"replicas": 3})).To(Succeed())
	e.Expect(spec(topology.Object, cloud.Fields{"topology": cloud.Fields{"controlPlane": cloud.Fields{"replicas": 3}}})).To(Succeed())
}

func TestWhatV030LeftWaitingStaysSoUntilItsTurn(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*env, *v1alpha1.RolloutPolicy){
		"its turn": (*env).thaw,
		"the gate": func(e *env, _ *v1alpha1.RolloutPolicy) { e.restart(feature.Gates{}) },
		"cleanup": func(e *env, _ *v1alpha1.RolloutPolicy) {
			e.Must(e.manager.Kill())
			e.Expect(e.cli("cleanup", "-n", e.Namespace)).To(prints("This starts the upgrade of the control plane from v1.31.0 to v1.32.0"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			if name != "its turn" {
				long(t)
			}
			e := start(t, feature.Gates{})
			plain, reverted, topology, takenBack := e.Cluster("plain", v131), e.Cluster("reverted", v131), e.TopologyCluster("topology"), e.TopologyCluster("taken-back")
			policy, all := &v1alpha1.RolloutPolicy{ObjectMeta: e.Meta("p"), Spec: frozen()}, []*drive.Cluster{plain, reverted, topology, takenBack}
			policy.Spec.SettleSeconds = new(int32(2))
			e.Create(policy)
			e.Must(e.manager.Kill())
			for _, c := range all {
				c.LeaveWaiting(v132)
			}
			e.restart(sandbox.AllGates)
			for _, c := range all {
				e.Eventually(c.Admitted).Should(says("False InFreeze"))
			}
			e.Eventually(e.Annotations(topology.Object)).Should(HaveKeyWithValue(clusterv1.ClusterTopologyUpgradeStepAnnotation, v131))
			drive.Edit(e.Env, plain.ControlPlane, func(cp *unstructured.Unstructured) { cp.SetAnnotations(nil) })
			e.Expect(e.Annotations(plain.ControlPlane)()).To(HaveKeyWithValue(clusterv1.PausedAnnotation, v1alpha1.RolloutOwner))

			// These are the changelog's steps.
			e.Must(reverted.TrySetVersion(v131))
			e.Annotate(takenBack.Object, clusterv1.ClusterTopologyUnsafeUpdateVersionAnnotation, "")
			e.Must(takenBack.TrySetTopologyVersion(v131))
			e.Unannotate(takenBack.Object, clusterv1.ClusterTopologyUnsafeUpdateVersionAnnotation)
			e.Expect(e.Annotations(reverted.ControlPlane)()).NotTo(HaveKey(clusterv1.PausedAnnotation))
			e.Expect(e.Annotations(takenBack.Object)()).NotTo(HaveKey(v1alpha1.BeforeUpgradeAnnotation))
			e.governed(reverted, takenBack)
			running := func() []string {
				return []string{plain.Running(), reverted.Running(), topology.Running(), takenBack.Running()}
			}
			e.Expect(running()).To(HaveEach(v131))

			end(e, policy)
			e.Eventually(running).Should(Equal([]string{v132, v131, v132, v131}))
		})
	}
}

func TestARenamedPoolOutlastsAnOutageUntilItsSuccessorCanHaveAMachine(t *testing.T) {
	rolloutTest(t, func(e *env) {
		c, doomed := e.Cluster("a", v131), e.Cluster("b", v131)
		blue, forced, ofDoomed := c.Pool("blue", v131, 1).Settle(1, v131), c.Pool("forced", v131, 1).Settle(1, v131), doomed.Pool("b-blue", v131, 1).Settle(1, v131)
		policy := e.RolloutPolicy("p", frozen())
		e.governed(c, doomed)
		c.SetVersion(v132)
		doomed.SetVersion(v132)
		green := c.Pool("green", v132, 1)
		doomed.Pool("b-green", v132, 1)
		kept := MatchError(mentions("is kept, as the younger", "green", v1alpha1.ForceDeleteAnnotation))
		e.Expect(e.Client.Delete(e.Ctx, blue.MD)).To(kept)
		for _, p := range []*drive.Pool{blue, forced, ofDoomed} {
			e.Eventually(e.Annotations(p.MD)).Should(HaveKey(v1alpha1.KeptForAnnotation))
		}

		e.Must(e.manager.Kill())
		e.Expect(e.Client.Delete(e.Ctx, blue.MD)).To(kept)
		e.Annotate(forced.MD, v1alpha1.ForceDeleteAnnotation, "true")
		e.Delete(forced.MD)
		e.Delete(doomed.Object)
		e.Eventually(e.Gone(ofDoomed.MD)).Should(BeTrue(), "no teardown depends on the manager")

		e.Must(e.manager.Start(e.Ctx))
		drive.Edit(e.Env, policy, func(p *v1alpha1.RolloutPolicy) { p.Spec.Freezes = nil })
		green.Settle(1, v132)
		e.Eventually(func() error { return e.Client.Delete(e.Ctx, blue.MD) }).Should(Succeed())
	})
}
