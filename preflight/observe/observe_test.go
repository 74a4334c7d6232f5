package observe_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

const (
	v131 = "v1.31.0"
	v132 = "v1.32.0"
	v133 = "v1.33.0"
)

type fields = map[string]any

func stability(p *fixture.Pool) preflight.Result {
	return p.Read().Target().Verdict().Result(v1alpha1.ControlPlaneIsStable)
}

func TestControlPlanesAreReadAsProvidersWriteThem(t *testing.T) {
	condition := func(name, status string, generation int64) fields {
		return fields{"conditions": []any{fields{"type": name, "status": status, "observedGeneration": generation}}}
	}
	for _, row := range []struct {
		desired string
		status  fields
		want    preflight.Status
		says    string
	}{
		{"v1.31", fields{"version": "1.31"}, preflight.Pass, "is stable at"},
		{"1.31.2", fields{"version": "v1.31.2"}, preflight.Pass, "is stable at"},
		{"v1.31.1", fields{"version": "v1.31.1-k0s.0"}, preflight.Pass, "is stable at"},
		{"v1.31.1+k0s.0", fields{"version": "v1.31.1+k0s"}, preflight.Pass, "is stable at"},
		{"4.17.1", fields{"version": "4.17.1"}, preflight.Pass, "is stable at"},
		{v131, fields{"version": "v1.32.4"}, preflight.Pass, "is stable at v1.32.4"},
		{v131, fields{"version": v131, "ready": false}, preflight.Pass, "is stable at"},
		{"v1.31.2+rke2r2", fields{"version": "v1.31.2+rke2r1"}, preflight.Fail, "upgrading from v1.31.2+rke2r1 to v1.31.2+rke2r2"},
		{v132, fields{"version": v132, "versions": []any{fields{"version": v131}, fields{"version": v132}}}, preflight.Fail, "upgrading from v1.31.0"},
		{v131, fields{"ready": true}, preflight.Pass, "is taken to run v1.31.0"},
		{v131, fields{"ready": true, "observedGeneration": int64(2)}, preflight.Pass, "is taken to run"},
		{v131, fields{"ready": true, "observedGeneration": int64(1)}, preflight.Fail, "has not observed the latest generation"},
		{v131, fields{"ready": false}, preflight.Fail, "status.ready is false"},
		{v131, condition("Available", "False", 2), preflight.Fail, "Available is False"},
		{v131, condition("Ready", "True", 1), preflight.Fail, "has not observed"},
		{v131, condition("EKSControlPlaneUpdating", "True", 0), preflight.Fail, "EKSControlPlaneUpdating is True"},
		{v131, condition("Paused", "False", 1), preflight.Pass, "is taken to run"},
		{v131, fields{"version": 1.31}, preflight.Unknown, "status.version of ControlPlane cp is not a string"},
		{v131, fields{"versions": v131}, preflight.Unknown, "is not a list"},
		{v131, fields{"versions": []any{"x"}}, preflight.Unknown, "status.versions[0].version"},
	} {
		w := fixture.New(row.desired)
		w.ControlPlane.Object["status"] = row.status
		NewWithT(t).Expect(stability(w.Pool("w", v131, 1))).To(And(HaveField("Status", row.want), HaveField("Message", ContainSubstring(row.says))), "%v", row)
	}
}

func TestAControlPlaneWhoseUpgradesCannotBeSeenSaysSo(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v131)
	p := w.Pool("w", v131, 0)
	w.ControlPlane.Object["status"] = fields{"ready": false}
	g.Expect(stability(p).Status).To(Equal(preflight.Pass), "it may be waiting for its first worker")
	g.Expect(p.Read().Target().Verdict().Notes).To(ConsistOf(ContainSubstring("the end of its upgrades cannot be seen")))

	w.ControlPlane.Object["status"] = fields{"observedGeneration": int64(2)}
	g.Expect(p.Read().Target().Verdict().Notes).To(BeEmpty())
}

func TestAStoppedTopologyIsNamedAndLasts(t *testing.T) {
	const hook = clusterv1.BeforeClusterUpgradeHookAnnotationPrefix + "/window"
	for says, stop := range map[string]func(*clusterv1.Cluster){
		hook:                       func(c *clusterv1.Cluster) { c.Annotations[hook] = "" },
		clusterv1.PausedAnnotation: func(c *clusterv1.Cluster) { c.Annotations[clusterv1.PausedAnnotation] = "" },
		"hook BeforeControlPlaneUpgrade (see": func(c *clusterv1.Cluster) {
			fixture.SetCondition(c, clusterv1.ClusterTopologyReconciledCondition, metav1.ConditionFalse, "ClusterUpgrading",
				"Cluster is upgrading to v1.32.0\n  * Following hooks are blocking upgrade: BeforeControlPlaneUpgrade: 17 s to go")
		},
	} {
		g, w := NewWithT(t), fixture.New(v131)
		p := w.Pool("w", v131, 1)
		p.Manage(v132)
		g.Expect(stability(p)).To(And(HaveField("Reason", preflight.UpgradePendingReason), HaveField("Lasting", false)))
		stop(w.Cluster)
		g.Expect(stability(p)).To(And(HaveField("Lasting", true), HaveField("Message", And(ContainSubstring(says), Not(ContainSubstring("17 s"))))))
	}
}

func TestOnlyClusterSpecPausedReachesOtherObjects(t *testing.T) {
	frozen := func(pause func(*fixture.World, *fixture.Pool)) []bool {
		w := fixture.New(v131)
		p := w.Pool("w", v131, 1)
		pause(w, p)
		pool := p.Read()
		return []bool{pool.Cluster.Paused(), pool.ReconcilePaused(), pool.Target().ReconcilePaused()}
	}
	g := NewWithT(t)
	g.Expect(frozen(func(w *fixture.World, _ *fixture.Pool) { w.Cluster.Spec.Paused = new(true) })).To(HaveEach(true))
	g.Expect(frozen(func(w *fixture.World, _ *fixture.Pool) { w.Cluster.Annotations[clusterv1.PausedAnnotation] = "" })).To(HaveEach(false))
	g.Expect(frozen(func(_ *fixture.World, p *fixture.Pool) { p.MD.Annotations[clusterv1.PausedAnnotation] = "" })).To(Equal([]bool{false, true, false}))
	g.Expect(frozen(func(_ *fixture.World, p *fixture.Pool) { p.Sets[0].Annotations[clusterv1.PausedAnnotation] = "" })).To(Equal([]bool{false, false, true}))
}

func TestRestoredObjectsAreGroupedByTheirLabels(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v131)
	p := w.Pool("w", v131, 2)
	for _, obj := range w.Objects {
		obj.SetOwnerReferences(nil)
	}
	g.Expect(p.Read().Alive()).To(BeEquivalentTo(2))

	w.Remove(p.MD)
	g.Expect(w.Read().Pools).To(ConsistOf(HaveField("OwnerMissing()", true)))
	w.Remove(p.Sets[0])
	g.Expect(w.Read().MachinesWithoutPool).To(HaveLen(2))
}

func TestAPoolIsOvertakenOnlyWhileItsTargetIsInDoubt(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v132)
	p := w.Pool("w", v131, 1)
	before := p.MD.DeepCopy()
	p.Roll(v132, 1)
	p.MD.Annotations[clusterv1.RevisionAnnotation] = "1"
	g.Expect(p.Read().MayBeStale()).To(BeFalse(), "it has the template, and lacks only the revision")
	p.MD.Spec.Paused = new(true)
	g.Expect(p.Read().MayBeStale()).To(BeTrue(), "it was resumed since")
	before.DeepCopyInto(p.MD)
	g.Expect(p.Read().MayBeStale()).To(BeTrue(), "it was edited since")
}

func TestRolloutAfterMakesAnEqualTemplateOutdated(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v131)
	p := w.Pool("w", v131, 1)
	p.MD.Spec.Rollout.After = metav1.NewTime(fixture.Now.Add(time.Hour))
	g.Expect(p.Read().Target().Object.Name).To(Equal("w-1"))
	p.MD.Spec.Rollout.After = metav1.NewTime(fixture.Now.Add(-time.Hour))
	g.Expect(p.Read().Target().Object.Name).To(BeEmpty())
	p.Roll(v131, 0).CreationTimestamp = metav1.Time{}
	g.Expect(p.Read().Target().Object.Name).To(Equal("w-2"), "while it is being admitted")
}

func TestAnAbandonedRolloutStaysHeld(t *testing.T) {
	for name, moveOn := range map[string]func(*fixture.Pool){
		"changed":                      func(p *fixture.Pool) { p.Roll(v133, 0) },
		"reverted":                     func(p *fixture.Pool) { p.RollTo(p.Sets[0]) },
		"edited, and not yet answered": func(p *fixture.Pool) { p.MD.Spec.Template.Spec.Version = v133 },
	} {
		g, w := NewWithT(t), fixture.New(v133)
		p, h := w.Pool("w", v131, 2), w.Hook("backup", v1alpha1.PreUpgrade)
		p.Roll(v132, 2)
		g.Expect(p.ReadSet(1).Verdict().Blocking(preflight.Create)).To(ConsistOf(HaveField("Reason", preflight.PreUpgradeHookReason)), name)
		moveOn(p)
		g.Expect(p.ReadSet(1).Verdict().Blocking(preflight.Create)).To(ConsistOf(HaveField("Reason", preflight.AbandonedRolloutReason)), name)
		g.Expect(p.ReadSet(0).Verdict().Held()).To(BeFalse(), "the version that the pool runs can still heal")
		w.Remove(h)
		g.Expect(p.ReadSet(1).Verdict().Held()).To(BeFalse(), name)
	}
}

func TestAnEmptyPoolUpgradesOnlyFromAMachineSetThatCanCreate(t *testing.T) {
	for name, row := range map[string]struct {
		old      string
		replicas int32
		want     string
	}{
		"free to create":        {v131, 1, v131},
		"held":                  {v133, 1, ""},
		"asking for no Machine": {v131, 0, ""},
	} {
		p := fixture.New(v132).Pool("w", row.old, 0)
		p.MD.Spec.Replicas, p.Sets[0].Spec.Replicas = new(int32(1)), &row.replicas
		p.Roll(v132, 1)
		NewWithT(t).Expect(p.Read().UpgradingFrom()).To(Equal(row.want), name)
	}
}

func TestTheGuardCountsWorkersThatExistOrCouldBeCreated(t *testing.T) {
	const old = "v1.28.0"
	upgradeKubelets := func(p *fixture.Pool) {
		for _, m := range p.Machines {
			m.Status.NodeInfo.KubeletVersion = v131
		}
	}
	for name, row := range map[string]struct {
		build func(*fixture.World) *fixture.Pool
		want  []string
	}{
		"an empty pool": {func(w *fixture.World) *fixture.Pool { return w.Pool("w", old, 0) }, []string{old}},
		"a staged version": {func(w *fixture.World) *fixture.Pool {
			p := w.Pool("w", v131, 1)
			p.Stage(old)
			return p
		}, []string{v131}},
		"an old MachineSet that could still create": {func(w *fixture.World) *fixture.Pool {
			p := w.Pool("w", old, 1)
			upgradeKubelets(p)
			p.Roll(v131, 0)
			return p
		}, []string{old, v131}},
		"the same under OnDelete": {func(w *fixture.World) *fixture.Pool {
			p := w.Pool("w", old, 1, fixture.OnDelete)
			upgradeKubelets(p)
			p.Roll(v131, 0)
			return p
		}, []string{v131}},
		"a pool that is being deleted, whose Machine never had a Node": {func(w *fixture.World) *fixture.Pool {
			p := w.Pool("w", old, 1)
			fixture.Delete(p.MD)
			fixture.Delete(p.Machines[0])
			p.Machines[0].Status = clusterv1.MachineStatus{}
			return p
		}, nil},
	} {
		NewWithT(t).Expect(row.build(fixture.New(v131)).Read().Workers().Versions).To(Equal(row.want), name)
	}
}

func TestEveryKindOfWorkerAndBlockerCounts(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v131)
	const old, blocker = "v1.28.0", v1alpha1.UpgradeBlockerAnnotationPrefix + "gpu"
	w.Pool("fine", "v1.29.0", 1).MD.Annotations[blocker] = ""
	w.Pool("own", old, 1).MD.Labels[clusterv1.MachineControlPlaneLabel] = "true"
	mp := &clusterv1.MachinePool{ObjectMeta: fixture.Meta("cloud"), Spec: clusterv1.MachinePoolSpec{ClusterName: "a"}}
	mp.Spec.Template.Spec.Version = v131
	member := &clusterv1.Machine{ObjectMeta: fixture.Meta("member"), Spec: clusterv1.MachineSpec{ClusterName: "a", Version: old}}
	member.Labels[clusterv1.MachinePoolNameLabel] = mp.Name
	w.Add(mp, member, &clusterv1.Machine{ObjectMeta: fixture.Meta("lone"), Spec: member.Spec})

	obstacles, _, err := w.Read().Upgrade().NextObstacles()
	g.Expect(obstacles, err).To(HaveExactElements(
		And(HaveField("On.Name", "fine"), HaveField("Annotation", blocker)),
		And(HaveField("On.Kind", "MachinePool"), HaveField("Version", old), HaveField("Reason", v1alpha1.WorkersTooOldReason)),
		HaveField("On.Name", "lone")))
}

func TestAPoolRegistersOpenUnlessItsTemplateShowsTheTaint(t *testing.T) {
	g, w := NewWithT(t), fixture.New(v131)
	ref := clusterv1.ContractVersionedObjectReference{APIGroup: "bootstrap.cluster.x-k8s.io", Kind: "RKE2ConfigTemplate", Name: "t"}
	template := w.Provider(ref)
	p := w.Pool("w", v131, 0, func(md *clusterv1.MachineDeployment) { md.Spec.Template.Spec.Bootstrap.ConfigRef = ref })
	g.Expect(p.Read().RegistersOpen()).To(BeTrue())
	template.Object["spec"] = fields{"agentConfig": fields{"nodeTaints": []any{clusterv1.NodeUninitializedTaint.ToString()}}}
	g.Expect(p.Read().RegistersOpen()).To(BeFalse())

	kubeadm := w.Pool("kubeadm", v131, 0, fixture.Kubeadm)
	w.Provider(kubeadm.MD.Spec.Template.Spec.Bootstrap.ConfigRef)
	g.Expect(kubeadm.Read().RegistersOpen()).To(BeFalse())
}
