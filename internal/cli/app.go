package cli

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/internal/probe"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// app is what the commands share. Only one of them runs, so they share their flags' values too.
type app struct {
	genericiooptions.IOStreams
	version string
	kube    *genericclioptions.ConfigFlags

	allNamespaces bool
	output        outputFormat
	checks        []string
	selector      selectorFlag
	timeout       time.Duration
	// fleetNamespace is for when the manager cannot be asked.
	fleetNamespace string

	// These are set by connect. The namespace is empty for all of them.
	config    *rest.Config
	http      *http.Client
	stopTimer context.CancelFunc
	client    client.WithWatch
	namespace string
	// manager is what it said of itself, as of the last observe, and managers what it said for each namespace.
	manager  probe.Manager
	managers map[string]probe.Manager
}

func (a *app) addAllNamespacesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&a.allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
}

func (a *app) addChecksFlag(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&a.checks, "machineset-preflight-checks", []string{preflight.AllChecks}, "Checks to run; by default, those that the manager says it runs")
}

// connect resolves the connection flags.
func (a *app) connect(cmd *cobra.Command, _ []string) (err error) {
	if a.config, err = a.kube.ToRESTConfig(); err != nil {
		return err
	}
	a.config.QPS, a.config.UserAgent = -1, "clusterctl-preflight/"+a.version
	if a.http, err = a.limitTime(cmd, a.config); err != nil {
		return err
	}
	if a.namespace, _, err = a.kube.ToRawKubeConfigLoader().Namespace(); err != nil {
		return err
	}
	if a.allNamespaces {
		a.namespace = ""
	}
	a.client, err = client.NewWithWatch(a.config, client.Options{HTTPClient: a.http, Scheme: observe.NewScheme(), FieldOwner: preflight.FieldManager})
	return err
}

// completeNames completes a command's first argument with the names of a kind.
func (a *app) completeNames(kind string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		objects := metadataList(clusterv1.GroupVersion.WithKind(kind))
		if len(args) == 0 && a.connect(cmd, args) == nil && a.client.List(cmd.Context(), objects, client.InNamespace(a.namespace)) == nil {
			for _, obj := range objects.Items {
				if strings.HasPrefix(obj.Name, prefix) {
					names = append(names, obj.Name)
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func optional(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

// withoutType takes TYPE/NAME, as kubectl prints it, for NAME.
func withoutType(arg string) string { return arg[strings.LastIndex(arg, "/")+1:] }
