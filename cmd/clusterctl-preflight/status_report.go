package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

type fleetStatus struct {
	Clusters []clusterStatus `json:"clusters"`
	detailed bool
}

type clusterStatus struct {
	Namespace    string `json:"namespace"`
	Name         string `json:"name"`
	ControlPlane string `json:"controlPlane"`
	// Frozen says that the Cluster is paused for Cluster API, and so for the add-on.
	Frozen             bool                   `json:"frozen,omitempty"`
	Upgradeable        metav1.ConditionStatus `json:"upgradeable"`
	UpgradeableMessage string                 `json:"upgradeableMessage"`
	Pools              []poolStatus           `json:"pools"`
}

// Who keeps a pool from growing.
const (
	heldByAddon  = "add-on"
	heldByCore   = "Cluster API"
	heldByNobody = "nobody"
)

type poolStatus struct {
	preflight.Ref
	Version  string `json:"version"`
	Replicas int32  `json:"replicas"`
	Machines int32  `json:"machines"`
	// Skew is how many minors the oldest worker is behind the control plane.
	Skew          *int   `json:"skew,omitempty"`
	Paused        bool   `json:"paused,omitempty"`
	PausedSince   string `json:"pausedSince,omitempty"`
	StagedVersion string `json:"stagedVersion,omitempty"`
	// HeldBy is empty for a pool that can grow.
	HeldBy string `json:"heldBy,omitempty"`
	preflight.Verdict
	CoreBlocks []string      `json:"coreBlocks,omitempty"`
	Hooks      []waitingHook `json:"hooks,omitempty"`
}

func statusOf(c *observe.Cluster) clusterStatus {
	upgradeable := c.Upgrade().Upgradeable()
	s := clusterStatus{
		Namespace: c.Key.Namespace, Name: c.Key.Name, ControlPlane: c.ControlPlane.Summary(), Frozen: c.Frozen(),
		Upgradeable: upgradeable.Status, UpgradeableMessage: upgradeable.Message, Pools: []poolStatus{},
	}
	for _, pool := range c.Pools {
		s.Pools = append(s.Pools, poolStatusOf(pool))
	}
	return s
}

func poolStatusOf(pool *observe.Pool) poolStatus {
	target := pool.Target()
	s := poolStatus{
		Ref: pool.Ref(), Version: target.Version(), Replicas: pool.Replicas(), Machines: pool.Alive(),
		Paused: pool.Paused(), PausedSince: pool.Object.GetAnnotations()[v1alpha1.PausedSinceAnnotation], StagedVersion: pool.StagedVersion(),
		Verdict: target.Verdict(), CoreBlocks: target.CoreBlocks(), Hooks: waitingHooks(pool),
	}
	span, errSpan := pool.Cluster.ControlPlane.Span()
	if oldest, err := pool.Workers().Oldest(); err == nil && errSpan == nil && span.Kubernetes() {
		s.Skew = new(span.Newest.Minor - oldest.Minor)
	}
	switch {
	case metav1.HasAnnotation(target.Object.ObjectMeta, v1alpha1.HeldAnnotation):
		s.HeldBy = heldByAddon
	case len(s.CoreBlocks) > 0:
		s.HeldBy = heldByCore
	case s.Held():
		s.HeldBy = heldByNobody
	}
	return s
}

func (f fleetStatus) print(p *page) {
	switch {
	case f.detailed:
		f.Clusters[0].print(p)
		return
	case len(f.Clusters) == 0:
		p.line("No Clusters found.")
		return
	}
	rows := [][]string{{"NAMESPACE", "CLUSTER", "CONTROL PLANE", "POOLS", "HELD", "PAUSED", "HOOKS", "UPGRADEABLE"}}
	for _, c := range f.Clusters {
		var held, paused, hooks int
		for _, pool := range c.Pools {
			if hooks += len(pool.Hooks); pool.HeldBy != "" {
				held++
			}
			if pool.Paused {
				paused++
			}
		}
		rows = append(rows, []string{
			c.Namespace, c.Name, c.ControlPlane, strconv.Itoa(len(c.Pools)), strconv.Itoa(held), strconv.Itoa(paused), strconv.Itoa(hooks), string(c.Upgradeable),
		})
	}
	p.table(rows)
}

func (c clusterStatus) print(p *page) {
	p.line("Cluster %s/%s, control plane %s", c.Namespace, c.Name, c.ControlPlane)
	if c.Frozen {
		p.line("The Cluster is paused, so neither Cluster API nor the add-on changes anything.")
	}
	p.line("Upgradeable: %s. %s", c.Upgradeable, strings.ReplaceAll(c.UpgradeableMessage, "\n", "\n  "))
	for _, pool := range c.Pools {
		p.line("")
		pool.print(p)
	}
}

func (s poolStatus) print(p *page) {
	facts := []string{cmp.Or(s.Version, "no version"), fmt.Sprintf("%d of %d Machines", s.Machines, s.Replicas)}
	if s.Skew != nil {
		facts = append(facts, fmt.Sprint("skew ", *s.Skew))
	}
	if s.Paused {
		facts = append(facts, strings.TrimSuffix("paused since "+s.PausedSince, " since "))
	}
	if s.StagedVersion != "" {
		facts = append(facts, s.StagedVersion+" staged")
	}
	p.line("%s (%s): %s", s.Ref, strings.Join(facts, ", "), map[string]string{
		"":           "can grow",
		heldByAddon:  "HELD",
		heldByCore:   "BLOCKED by Cluster API's built-in checks, not by this add-on",
		heldByNobody: "would be held, but the add-on is not holding it",
	}[s.HeldBy])

	for _, r := range s.Results {
		p.result(r)
	}
	for _, note := range s.Notes {
		p.line("  Note    %s", note)
	}
	for _, block := range s.CoreBlocks {
		p.line("  Core    %s", block)
	}
	if names := namedChecks(s.CoreBlocks); len(names) > 0 {
		p.line("          $ %s", s.Kubectl("annotate", clusterv1.MachineSetSkipPreflightChecksAnnotation+"="+strings.Join(names, ",")))
	}
	for _, h := range s.Hooks {
		p.line("  Hook    %s %s on %s: %s", h.Point, h.Hook, h.On, h.State)
		p.line("          $ clusterctl preflight hook complete -n %s %s/%s %s", h.On.Namespace, strings.ToLower(h.On.Kind), h.On.Name, h.Hook)
	}
}

// namedChecks returns the checks that Cluster API's messages blame.
func namedChecks(blocks []string) (names []string) {
	for _, check := range preflight.Checks() {
		if slices.ContainsFunc(blocks, func(block string) bool { return strings.Contains(block, strconv.Quote(string(check))) }) {
			names = append(names, string(check))
		}
	}
	return names
}
