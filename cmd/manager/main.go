// Command manager runs the add-on's reconcilers and webhooks.
package main

import (
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/pflag"
	"k8s.io/component-base/logs"
	_ "k8s.io/component-base/logs/json/register"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-preflight/cluster-api-preflight/controllers"
)

// version is set by the release build.
var version = "dev"

func main() {
	options := controllers.NewOptions(pflag.CommandLine)
	printVersion := pflag.Bool("version", false, "Print the version and exit.")
	pflag.Parse()
	if *printVersion {
		fmt.Println(version)
		return
	}
	// The heap is nearly all cache, and little garbage is made, so collecting sooner costs little.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(25)
	}
	err := controllers.Run(ctrl.SetupSignalHandler(), version, options)
	logs.FlushLogs()
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}
