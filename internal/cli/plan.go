package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/declared"
	"github.com/capi-preflight/cluster-api-preflight/preflight/upgrade"
)

func (a *app) planCommand() *cobra.Command {
	var (
		to              string
		via, everyMinor []string
	)
	cmd := &cobra.Command{
		Use:               "plan CLUSTER --to VERSION",
		Short:             "List the steps to a version with the fewest worker replacements",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeNames("Cluster"),
		PreRunE:           a.connect,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.plan(cmd.Context(), args[0], to, via, everyMinor)
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "The version to reach, such as v1.34.2")
	cmd.Flags().StringSliceVar(&via, "via", nil, "Versions for the minors on the way (default: the ClusterClass's, or else each minor's .0)")
	cmd.Flags().StringSliceVar(&everyMinor, "roll-every-minor", nil, "Pools that roll at every minor, so that they can grow and heal all the way")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	a.addChecksFlag(cmd)
	a.addOutputFlag(cmd)
	return cmd
}

type planReport struct {
	Blockers  []string             `json:"blockers,omitempty"`
	Obstacles []preflight.Obstacle `json:"obstacles,omitempty"`
	// RemovedFlags are those that the kubeadm configuration passes, and that the target no longer has.
	RemovedFlags []declared.Finding `json:"removedFlags,omitempty"`
	Notes        []string           `json:"notes,omitempty"`
	Steps        []upgrade.Step     `json:"steps"`
	Replacements int                `json:"replacements"`
	Saved        int                `json:"saved"`
}

func (a *app) plan(ctx context.Context, name, to string, via, everyMinor []string) error {
	clusters, listed, err := a.observe(ctx, name)
	if err != nil {
		return err
	}
	c := clusters[0]
	if err := a.addEarlierStages(ctx, clusters, true); err != nil {
		return err
	}
	side := declared.Side{Cluster: c, Live: true, Contents: declared.Contents{}}
	listed.addContents(side.Contents)
	if c.HasTopology() {
		side.Class = &clusterv1.ClusterClass{}
		if err := a.client.Get(ctx, c.Object.GetClassKey(), side.Class); err != nil {
			return fmt.Errorf("reading the ClusterClass: %w", err)
		}
	}
	route, err := routeOf(side.Class, to, via)
	if err != nil {
		return err
	}
	for _, given := range everyMinor {
		pool, err := a.poolName(ctx, name, given)
		if err != nil {
			return err
		}
		route.EveryMinor = append(route.EveryMinor, pool)
	}
	plan, err := c.Upgrade().Plan(route)
	if err != nil {
		return err
	}
	report := planReport{Blockers: plan.Blockers, Obstacles: plan.Obstacles, Steps: upgrade.Instruct(c, plan), Replacements: plan.Replacements, Saved: plan.Saved}
	report.RemovedFlags, report.Notes = declared.RemovedFlags(side, side, route.To.String())
	if err := a.show(report); err != nil || !slices.ContainsFunc(report.RemovedFlags, func(flag declared.Finding) bool { return flag.Fails }) {
		return err
	}
	return exitCode(exitFailedCheck)
}

// routeOf is given a nil class for a cluster that has none.
func routeOf(class *clusterv1.ClusterClass, to string, via []string) (route preflight.Route, err error) {
	if route.To, err = preflight.ParseVersion("v" + strings.TrimPrefix(to, "v")); err != nil {
		return route, fmt.Errorf("--to: %w", err)
	}
	if class != nil {
		known := class.Spec.KubernetesVersions
		if len(known) > 0 && !slices.Contains(known, route.To.String()) {
			return route, fmt.Errorf("ClusterClass %s does not list %s among its kubernetesVersions", class.Name, route.To)
		}
		if len(known) > 0 || class.Spec.Upgrade.External.GenerateUpgradePlanExtension != "" {
			route.Stride = preflight.MaxSkew
		}
		if len(via) == 0 {
			via = known
		}
	}
	for _, text := range via {
		v, err := preflight.ParseVersion(text)
		if err != nil {
			return route, fmt.Errorf("a version on the way: %w", err)
		}
		route.Via = append(route.Via, v)
	}
	return route, nil
}

func (r planReport) print(p *page) {
	if len(r.Steps) == 0 {
		p.line("The cluster is there already.")
		return
	}
	for _, blocker := range r.Blockers {
		p.line("First clear this: %s", blocker)
	}
	for _, flag := range r.RemovedFlags {
		if flag.Fails {
			p.line("First clear this: %s: %s", flag.Ref, flag.Message)
		} else {
			p.line("Warning: %s: %s", flag.Ref, flag.Message)
		}
	}
	for _, note := range r.Notes {
		p.line("Note: %s", note)
	}
	for i, s := range r.Steps {
		if s.Pool == nil {
			p.line("%d. Control plane: %s to %s", i+1, s.From, s.To)
		} else {
			p.line("%d. Roll %s: %s to %s, %s", i+1, s.Pool, s.From, s.To, preflight.Count(s.Replacements, "replacement"))
		}
		for _, warning := range s.Warnings {
			p.line("     Warning: %s", warning)
		}
		for _, wait := range s.Waits {
			p.line("     %s.", wait)
		}
		if s.UnderWay {
			p.line("     This edit has been made already.")
		}
		if s.Automatic {
			p.line("     Cluster API does this by itself.")
		}
		for _, command := range s.Commands {
			p.line("     $ %s", command)
		}
		if s.ByHand != "" {
			p.line("     By hand: %s.", s.ByHand)
		}
		p.line("     $ %s", s.Wait)
		for _, pool := range s.CannotGrow {
			p.line("     %s cannot grow or heal until it rolls.", pool)
		}
	}
	p.line("\nLet each step end before the next. %s, %d fewer than rolling at every minor.", preflight.Count(r.Replacements, "worker replacement"), r.Saved)
}
