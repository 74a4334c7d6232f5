package hook_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

const (
	approve    = v1alpha1.ApproveAnnotationPrefix + "h"
	approvedBy = v1alpha1.ApprovedByAnnotationPrefix + "h"
)

func TestAnApprovalIsForOneVersionAndCanBeWithdrawn(t *testing.T) {
	g, w := NewWithT(t), fixture.New("v1.31.2")
	h, p := w.Hook("h", v1alpha1.PreUpgrade), w.Pool("w", "v1.31.0", 1)
	p.Roll("v1.31.2", 1)
	held := func() bool {
		hook.Advance(hook.PoolFacts(p.Read(), true), p.MD.Annotations, hook.NewJobs(), fixture.Now).State.Write(p.MD)
		return p.Read().Target().Verdict().Held()
	}

	w.Cluster.Annotations[approve], w.Cluster.Annotations[approvedBy] = "v1.31.2", "v1.31.2 by ann"
	g.Expect(held()).To(BeTrue(), "a Job is not a person's to approve")
	h.Spec.Job = nil
	g.Expect(held()).To(BeFalse())
	g.Expect(observe.Runs(p.MD)).To(ConsistOf(HaveField("ApprovedBy", "ann")))
	w.Cluster.Annotations[approve] = "v1.31.1"
	g.Expect(held()).To(BeTrue())
	p.MD.Annotations[approve] = "1.31.2"
	g.Expect(held()).To(BeFalse())
	g.Expect(observe.Runs(p.MD)).To(ConsistOf(HaveField("ApprovedBy", "an unknown user")))
}

func TestOnlyTheWebhookNamesAnApprover(t *testing.T) {
	type annotations = map[string]string
	approved := annotations{approve: "v1", approvedBy: "v1 by ann"}
	for name, test := range map[string]struct{ before, after, want annotations }{
		"a new approval":  {nil, annotations{approve: "v1", approvedBy: "v1 by ann"}, annotations{approve: "v1", approvedBy: "v1 by bob"}},
		"another version": {approved, annotations{approve: "v2", approvedBy: "v1 by ann"}, annotations{approve: "v2", approvedBy: "v2 by bob"}},
		"another name":    {approved, annotations{approve: "v1", approvedBy: "v1 by eve"}, approved},
		"no name":         {approved, annotations{approve: "v1"}, approved},
		"withdrawn":       {approved, annotations{approvedBy: "v1 by ann"}, annotations{}},
	} {
		hook.RecordApprovers(test.before, test.after, "bob")
		NewWithT(t).Expect(test.after).To(Equal(test.want), name)
	}
}
