package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

func (a *app) statusCommand() *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:               "status [CLUSTER]",
		Short:             "Show the fleet, or what holds the pools of one cluster and what would clear it",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeNames("Cluster"),
		PreRunE:           a.connect,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.status(cmd.Context(), optional(args), watch) },
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "Print again whenever something changes")
	a.addAllNamespacesFlag(cmd)
	a.addSelectorFlag(cmd)
	a.addChecksFlag(cmd)
	a.addOutputFlag(cmd)
	return cmd
}

func (a *app) status(ctx context.Context, name string, watch bool) error {
	var warned []string
	return a.follow(ctx, name, func(clusters []*observe.Cluster, listed *listing) (report, bool, error) {
		err := a.addEarlierStages(ctx, clusters, name != "")
		status := fleetStatus{Clusters: []clusterStatus{}, detailed: name != ""}
		for _, c := range clusters {
			if s := statusOf(c, a.selector, a.managers[c.Key.Namespace]); len(s.Pools)+len(s.MachinePools) > 0 || status.detailed || a.selector.matches(c, c.Object) {
				status.Clusters = append(status.Clusters, s)
			}
		}
		if len(clusters) > 0 {
			status.Manager, status.Warnings = new(a.manager), a.managerWarnings()
		}
		if listed.fleetHidden {
			status.Warnings = append(status.Warnings, "You may not read the fleet's policies and hooks, so any that there are do not count here. The pools' own conditions have them.")
		}
		// Scripts read the table, so its warnings go elsewhere.
		if a.output == "" && !status.detailed && !slices.Equal(warned, status.Warnings) {
			for _, warning := range status.Warnings {
				a.warn(warning)
			}
		}
		warned = status.Warnings
		return status, watch, err
	})
}
