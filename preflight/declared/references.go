package declared

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/keep"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Inventory has the names of what manifests declare. That of a management cluster is empty.
type Inventory struct {
	objects sets.Set[preflight.Ref]
	kinds   sets.Set[string]
}

// NewInventory returns that of some objects.
func NewInventory(refs []preflight.Ref) Inventory {
	all := Inventory{sets.New(refs...), sets.New[string]()}
	for _, ref := range refs {
		all.kinds.Insert(ref.Kind)
	}
	return all
}

// A reference leads to something without which no Machine can be made.
type reference struct {
	from, to preflight.Ref
	// member is the id of the pool that needs it, and is empty for the control plane and for a topology.
	member string
}

func (s Side) references() (all []reference) {
	add := func(from, to preflight.Ref, member string) {
		if to.Name != "" {
			all = append(all, reference{from, to, member})
		}
	}
	if class := s.Object.GetClassKey(); s.HasTopology() {
		add(observe.RefTo(s.Object), preflight.Ref{Kind: clusterv1.ClusterClassKind, Namespace: class.Namespace, Name: class.Name}, "")
	} else {
		add(s.ControlPlane.Ref, s.controlPlaneInfrastructure(), "")
	}
	if s.Class != nil {
		for _, template := range keep.TemplatesOf(s.Class) {
			add(observe.RefTo(s.Class), s.classRef(template), "")
		}
	}
	for _, m := range members(s.Cluster) {
		if m.facts.Pool.Managed {
			continue
		}
		for _, template := range s.templates(m) {
			add(m.facts.Pool.Ref, template, m.id)
		}
		if secret := m.template.Bootstrap.DataSecretName; secret != nil {
			add(m.facts.Pool.Ref, preflight.Ref{Kind: secretKind, Namespace: s.Key.Namespace, Name: *secret}, m.id)
		}
	}
	for _, holder := range append(slices.Clone(all), reference{to: s.ControlPlane.Ref}) {
		for _, name := range s.Contents.of(holder.to).secrets {
			add(holder.to, preflight.Ref{Kind: secretKind, Namespace: holder.to.Namespace, Name: name}, holder.member)
		}
	}
	return all
}

// waiting returns the members that go on with their old spec for a time, by the names that a reference has.
func (s Side) waiting() sets.Set[string] {
	ids := sets.New[string]()
	if len(s.ControlPlanePolicies()) > 0 {
		ids.Insert("")
	}
	for _, m := range members(s.Cluster) {
		if waits := len(m.policies) > 0 || m.paused; waits && m.facts.Pool.Managed {
			ids.Insert("")
		} else if waits {
			ids.Insert(m.id)
		}
	}
	return ids
}

// BrokenReferences finds what a cluster needs and the input lacks. The side before has no cluster if that is new, or if there is no base.
func BrokenReferences(before, after Side) (found []Finding) {
	var earlier []reference
	if before.Cluster != nil {
		earlier = before.references()
	}
	isRemoved := func(ref preflight.Ref) bool {
		return before.Inventory.objects.Has(ref) && !after.Inventory.objects.Has(ref)
	}
	needed := sets.New[preflight.Ref]()
	for _, r := range after.references() {
		needed.Insert(r.to)
		// Secrets are often kept out of Git.
		isSecret := r.to.Kind == secretKind
		exists := after.Inventory.objects.Has(r.to) || after.Contents[r.to] != nil || r.to.Kind == clusterv1.ClusterClassKind && after.Class != nil
		switch {
		case isRemoved(r.to):
			found = append(found, Finding{Ref: r.from, Fails: !isSecret, Message: fmt.Sprintf("the change removes %s, without which no Machine can be made from this; keep it, or name another", r.to)})
		case !exists && !isSecret && after.Inventory.kinds.Has(r.to.Kind) && !slices.Contains(earlier, r):
			found = append(found, Finding{
				Ref: r.from, Fails: len(before.Inventory.objects) > 0, Unjudged: !before.Live,
				Message: fmt.Sprintf("it names %s, which is not in the input, although others of that kind are; correct the name, or add it", r.to),
			})
		}
	}
	for _, r := range earlier {
		if !isRemoved(r.to) || needed.Has(r.to) || !after.waiting().Has(r.member) {
			continue
		}
		advice := "The add-on keeps it from a prune only under a RolloutPolicy, and only if Flux, Helm or Argo CD applied it. Otherwise remove it after the rollout"
		if r.to.Kind == secretKind {
			advice = "The add-on cannot keep a Secret from a prune, so remove it after the rollout"
		}
		found = append(found, Finding{Ref: r.from, Message: fmt.Sprintf("the change removes %s, which is needed to heal and grow while the change waits. %s", r.to, advice)})
	}
	return found
}
