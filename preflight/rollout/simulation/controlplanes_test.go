package simulation

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/admission"
)

// withEach plays a story for a plain and a ClusterClass cluster, with a tool whose edits are left out and one whose writes are refused.
func withEach(t *testing.T, name, fleet string, story func(scene), settings ...setting) {
	for _, tool := range []string{flux, helm} {
		for sort, words := range map[string]string{"plain": fleet, "class": strings.ReplaceAll(fleet, ":", "+:")} {
			play(t, fmt.Sprintf("%s (%s, %s)", name, sort, tool), words, func(s scene) {
				for _, c := range s.clusters {
					c.tool = tool
				}
				story(s)
				for _, state := range s.states {
					s.Expect(state.Spec.Members).NotTo(ContainElement(HaveField("OutOfTurn", true)))
				}
			}, settings...)
		}
	}
}

func TestAControlPlanesEditWaitsOutsideIt(t *testing.T) {
	withEach(t, "one commit and one approval take a fleet through a minor and an image", "stg:scp stg:s prd:cp prd:w", func(s scene) {
		s.version(minor, "scp s cp w")
		s.image("a", "scp s cp w")
		s.waitFor("cp", v1alpha1.AwaitingApprovalReason)
		s.Expect(s.get("cp").given).To(Equal(original))
		s.approve()
		s.rolls("scp s cp w")
	}, approval)
	withEach(t, "it heals from its old spec", "stg:scp prd:cp", func(s scene) {
		s.version(minor, "scp cp")
		s.run(9)
		s.deleteMachine(s.get("cp").machines[0].Name)
		s.never(minor, "cp")
		s.Expect(s.get("cp").working()).To(BeEquivalentTo(2))
	}, approval)
	withEach(t, "a second edit does not ride on the first one's approval", "stg:scp prd:cp*5", func(s scene) {
		s.version(patch, "scp cp")
		s.waitFor("cp", v1alpha1.AwaitingApprovalReason)
		s.approve()
		s.begun("cp", patch)
		s.version(minor, "scp cp")
		s.never(minor, "cp")
		s.Expect(s.get("cp").machines).To(HaveEach(WithTransform(func(x *machine) string { return x.spec[version] }, Equal(patch))))
		s.approve()
		s.rolls("cp")
	}, approval)
	withEach(t, "a fix needs no turn, and gets past the Machine with no Node", "stg:scp*3 prd:cp", func(s scene) {
		s.image("bad", "scp cp")
		s.halted("scp")
		s.freeze(s.p)
		s.image("a", "scp cp")
		s.rolls("scp")
		s.notYet("a", "cp")
		s.thaw(s.p)
		s.rolls("cp")
		s.notYet("bad", "cp")
	})
	withEach(t, "a revert needs no turn", "stg:scp*3 prd:cp", func(s scene) {
		s.set(files, "bad", "scp")
		s.halted("scp")
		s.freeze(s.p)
		s.set(files, original[files], "scp")
		s.rolls("scp")
		s.Expect(s.reason("scp")).To(Equal(v1alpha1.UpToDateReason))
	})
	withEach(t, "a revert before the halt gets past the Machine with no Node, at its deadline", "stg:scp*3", func(s scene) {
		s.image("bad", "scp")
		s.begun("scp", "bad")
		s.image(original[image], "scp")
		s.run(1)
		s.Expect(s.get("scp").machines).To(HaveLen(4))
		s.rolls("scp")
		s.Expect(s.get("scp").machines).To(HaveLen(3))
		s.Expect(s.reason("scp")).To(Equal(v1alpha1.UpToDateReason))
	})
	withEach(t, "a later minor is no fix", "prd:cp*3", func(s scene) {
		s.bad[patch] = 0
		s.version(patch, "cp")
		s.halted("cp")
		s.freeze(s.p)
		s.version(minor, "cp")
		s.never(minor, "cp")
	})
	withEach(t, "two minors in a freeze are never admitted", "prd:cp prd:w", func(s scene) {
		s.freeze(s.p)
		s.version(minor, "cp w")
		s.run(9)
		s.version("v1.33.0", "cp w")
		s.run(9)
		s.thaw(s.p)
		s.never("v1.33.0", "cp w")
		s.Expect(s.reason("cp")).To(Equal(v1alpha1.WouldBeRefusedReason))
		s.version(minor, "cp w")
		s.rolls("cp w")
	})
	withEach(t, "one that is no longer sent gives up its place, and keeps its approval", "prd:cp prd2:xcp prd2:x", func(s scene) {
		s.version(patch, "cp")
		s.run(1)
		s.version(patch, "xcp x")
		s.waitFor("xcp", v1alpha1.AwaitingApprovalReason)
		s.get("cp").silent = true
		s.approve()
		s.rolls("xcp x")
		s.Expect(s.reason("cp")).To(Equal(v1alpha1.NotAppliedReason))
		s.get("cp").silent = false
		s.rolls("cp")
	}, approval, oneCluster)
	withEach(t, "a pool's edit of the same commit does not overtake it, even a stale one", "prd:cp prd:w", func(s scene) {
		s.version(patch, "cp")
		if s.set(files, "b", "w"); s.cluster("prd").class != nil {
			s.version(patch, "w")
		}
		s.run(1)
		s.get("cp").silent = true
		s.never("b", "w")
		s.get("cp").silent = false
		s.rolls("cp w")
	})
	withEach(t, "a pool's later edit goes on", "prd:cp prd:w", func(s scene) {
		s.version(patch, "cp")
		s.run(1)
		s.get("cp").silent = true
		s.run(20)
		s.image("a", "w")
		s.finish()
		s.Expect(s.took("w", "a")).To(BeTrue())
	})
	play(t, "a pool that has yet to finish gets its fix, though the next version comes with that", "prd+:cp prd+:w", func(s scene) {
		s.version(patch, "cp w")
		s.image("bad", "w")
		s.halted("w")
		s.version("v1.31.2", "cp w")
		s.image("a", "cp w")
		s.rolls("cp w")
	})
	play(t, "a topology's pool whose version no pool has passed needs a person, and is not told to revert", "stg:scp stg:s prd+:cp prd+:w", func(s scene) {
		s.version(patch, "scp cp w")
		s.pause("w", true)
		s.rolls("scp cp")
		s.version(patch, "s")
		s.image("bad", "s")
		s.halted("s")
		s.pause("w", false)
		s.version("v1.31.2", "scp s cp w")
		s.image("a", "s")
		s.rolls("scp s")
		s.Expect(s.get("w").condition.Message).To(And(ContainSubstring("Do not revert the version"), ContainSubstring("rollout resume")))
		s.resume()
		s.rolls("cp w")
	})
	play(t, "what an external patch brings takes its turn too, though no input shows it", "stg+:scp prd+:cp", func(s scene) {
		s.get("scp").want[files], s.get("cp").want[files] = "b", "b"
		s.waitFor("cp", v1alpha1.AwaitingApprovalReason)
		s.Expect(s.done("scp")).To(BeTrue())
		s.never("b", "cp")
		s.approve()
		s.rolls("cp")
		s.Expect(s.reason("cp")).To(Equal(v1alpha1.UpToDateReason))
	}, approval)
	play(t, "a pool does not grow from the commit, even if its old template is gone", "prd:cp prd:w", func(s scene) {
		s.freeze(s.p)
		s.version(patch, "cp")
		s.image("a", "w")
		s.run(2)
		delete(s.cluster("prd").templates, s.cluster("prd").infrastructure(original).GetName())
		s.cluster("prd").tool, s.get("cp").silent, s.get("w").replicas = helm, true, 3
		s.never("a", "w")
	})
	withEach(t, "its own image goes on, though the workers' of the same commit has failed", "stg:scp stg:s prd:cp prd:w", func(s scene) {
		s.image("a", "scp cp")
		s.image("bad", "s w")
		s.halted("s")
		s.image("b", "s w")
		s.rolls("scp s cp w")
		s.notYet("bad", "w")
	})
	play(t, "a pool does not roll to what the noted edit takes back", "prd+:cp prd+:w", func(s scene) {
		c := s.cluster("prd")
		c.Spec.Topology.Workers.MachineDeployments[0].FailureDomain, s.get("w").md.Spec.Template.Spec.FailureDomain = "b", "b"
		s.freeze(s.p)
		s.run(9)
		c.tool, s.get("cp").silent = helm, true
		stored, edited := c.Cluster, c.DeepCopy()
		edited.Spec.Topology.Version, edited.Spec.Topology.Workers.MachineDeployments[0].FailureDomain = patch, ""
		s.send(c, v1alpha1.NotedEdit{Topology: observe.TopologyEdit(stored, edited)}, admission.Write{Stored: stored, Edited: edited})
		before := slices.Clone(s.get("w").machines)
		s.run(1)
		s.thaw(s.p)
		s.finish()
		s.Expect(s.get("w").machines).To(Equal(before))
		s.Expect(s.reason("w")).To(Equal(v1alpha1.WaitingForControlPlaneReason))
	})
	play(t, "a revert in Git leaves no trace", "stg:scp prd:cp prd2+:xcp", func(s scene) {
		s.freeze(s.p)
		s.version(patch, "cp xcp")
		s.run(9)
		s.version(original[version], "cp xcp")
		s.run(2)
		s.Expect([]string{s.reason("cp"), s.reason("xcp")}).To(HaveEach(v1alpha1.UpToDateReason))
		s.Expect(s.get("cp").controlPlane.GetAnnotations()).To(BeEmpty())
		s.Expect(s.cluster("prd2").Annotations).To(BeEmpty())
	})
	play(t, "one that is withdrawn in silence delays no other change", "stg:scp stg:s prd:w", func(s scene) {
		s.cluster("stg").tool = helm
		s.freeze(s.p)
		s.image("c", "scp")
		s.run(2)
		s.get("scp").silent = true
		s.run(20)
		s.thaw(s.p)
		s.image("a", "s w")
		s.rolls("s w")
	})
}
