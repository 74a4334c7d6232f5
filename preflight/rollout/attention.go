package rollout

import (
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

// Attention is something in a policy's run that only a person can end.
type Attention struct {
	// Reason is that of a halt, or AwaitingApprovalReason with the Stage to approve.
	Reason, Stage string
	// Cluster is the first that waits for it. It is empty for a stop that nothing waits for yet.
	Cluster client.ObjectKey
}

// attention returns one for each reason and stage, and the message of the first halt that still stops anything.
func (p *policy) attention() (all []Attention, halted string) {
	add := func(a Attention) {
		if !slices.ContainsFunc(all, func(known Attention) bool { return known.Reason == a.Reason && known.Stage == a.Stage }) {
			all = append(all, a)
		}
	}
	for _, h := range p.halts {
		i := slices.IndexFunc(p.candidates, func(c *candidate) bool { return c.record.Halt != nil && sameHalt(&c.record.Halt.RunHalt, h.RunHalt) })
		if i >= 0 {
			add(Attention{Reason: h.Reason, Cluster: p.candidates[i].cluster.Key})
		} else if h.byHand() {
			add(Attention{Reason: h.Reason})
		}
		if halted == "" && len(all) > 0 {
			halted = h.Message
		}
	}
	for _, c := range p.candidates {
		if w := c.wait; w != nil && w.unapproved != nil && w.unapproved.policy == p && !c.Audited {
			add(Attention{Reason: v1alpha1.AwaitingApprovalReason, Stage: w.unapproved.Name, Cluster: c.cluster.Key})
		}
	}
	return all, halted
}
