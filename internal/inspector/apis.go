package inspector

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/discovery"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/inspect"
)

const deprecatedAPIs = "apiserver_requested_deprecated_apis"

// removedAPIs only ever warns. The metric is that of one API server since its start, and a backup tool's request sets it too.
func (in *inspection) removedAPIs(ctx context.Context) error {
	server, err := discovery.NewDiscoveryClientForConfig(in.config)
	if err != nil {
		return err
	}
	info, err := server.ServerVersion()
	if err != nil {
		return err
	}
	runs, err := preflight.ParseVersion(info.GitVersion)
	if err != nil {
		return err
	}
	metrics, err := server.RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").Stream(ctx)
	if err != nil {
		return err
	}
	defer metrics.Close()
	// The whole is tens of megabytes.
	var ours strings.Builder
	lines := bufio.NewScanner(metrics)
	for lines.Scan() {
		if strings.HasPrefix(lines.Text(), deprecatedAPIs+"{") {
			fmt.Fprintln(&ours, lines.Text())
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(ours.String()))
	for _, series := range families[deprecatedAPIs].GetMetric() {
		of := map[string]string{}
		for _, label := range series.GetLabel() {
			of[label.GetName()] = label.GetValue()
		}
		if removed, err := preflight.ParseVersion(of["removed_release"]); err == nil && removed.CompareMinor(runs.NextMinor()) <= 0 {
			in.Add(inspect.Finding{
				Check: v1alpha1.RemovedAPIsInspection, Result: inspect.Warn, Object: "API " + path.Join(of["group"], of["version"], of["resource"], of["subresource"]),
				Reason: "has been requested, and is removed in " + removed.MinorString(), Fix: "The audit log names the caller, under the annotation k8s.io/removed-release",
			})
		}
	}
	return errors.Join(err, lines.Err())
}
