package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// poolName returns the name of the pool that someone means, in one cluster or in any for "". They may give its own name, with or without
// its kind, or the name that its topology has for it, as NAME or CLUSTER/NAME.
func (a *app) poolName(ctx context.Context, cluster, given string) (string, error) {
	name := withoutType(given)
	var inTopologies []string
	for _, kind := range [][2]string{
		{"MachineDeployment", clusterv1.ClusterTopologyMachineDeploymentNameLabel}, {"MachinePool", clusterv1.ClusterTopologyMachinePoolNameLabel}, {"MachineSet"},
	} {
		pools := metadataList(clusterv1.GroupVersion.WithKind(kind[0]))
		if err := a.client.List(ctx, pools, client.InNamespace(a.namespace)); err != nil {
			return "", err
		}
		for _, pool := range pools.Items {
			switch of := pool.Labels[clusterv1.ClusterNameLabel]; {
			case cluster != "" && of != "" && of != cluster:
			case pool.Labels[kind[1]] == name && given == of+"/"+name:
				return pool.Name, nil
			case pool.Name == name:
				return name, nil
			case pool.Labels[kind[1]] == name && name != "" && (given == name || isKind(given, kind[0])):
				inTopologies = append(inTopologies, of+"/"+name, pool.Name)
			}
		}
	}
	switch {
	case len(inTopologies) == 0:
		return "", fmt.Errorf("there is no pool %s in %s", given, cmp.Or(cluster, "this namespace"))
	case len(inTopologies) > 2:
		return "", fmt.Errorf("several topologies have a pool %s; name one with its cluster, such as %s", name, inTopologies[0])
	}
	return inTopologies[1], nil
}

func isKind(typeAndName, kind string) bool {
	return strings.HasPrefix(strings.ToLower(typeAndName), strings.ToLower(kind)) || kind == "MachineDeployment" && strings.HasPrefix(typeAndName, "md/")
}

// explainUnknownCommands has each command that only groups others refuse a word that is none of them. Cobra does that for the root alone.
func explainUnknownCommands(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		if !cmd.HasSubCommands() || cmd.Runnable() {
			continue
		}
		cmd.FParseErrWhitelist.UnknownFlags = true
		cmd.Run = func(*cobra.Command, []string) {}
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return pflag.ErrHelp
			}
			return unknownCommand(cmd, args[0])
		}
	}
}

func unknownCommand(cmd *cobra.Command, word string) error {
	cmd.SuggestionsMinimumDistance = 2
	names := cmd.SuggestionsFor(word)
	advice := "did you mean "
	if len(names) == 0 {
		advice = "it has "
		for _, sub := range cmd.Commands() {
			names = append(names, sub.Name())
		}
	}
	return fmt.Errorf("%s has no command %q; %s%s", cmd.CommandPath(), word, advice, strings.Join(slices.Compact(names), ", "))
}
