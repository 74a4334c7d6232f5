package probe

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// HasRuntimeSDK asks Cluster API, which shows that feature gate only by refusing an ExtensionConfig without it. This is a dry run, and an
// admission policy lets the manager make no other.
func HasRuntimeSDK(ctx context.Context, c client.Writer) (bool, error) {
	probe := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"clientConfig": map[string]any{"url": "https://probe.invalid"}}}}
	probe.SetGroupVersionKind(runtimev1.GroupVersion.WithKind("ExtensionConfig"))
	probe.SetGenerateName("capi-preflight-probe-")
	switch err := c.Create(ctx, probe, client.DryRunAll); {
	case err == nil:
		return true, nil
	case meta.IsNoMatchError(err) || strings.Contains(err.Error(), "RuntimeSDK feature"):
		return false, nil
	default:
		return false, fmt.Errorf("asking Cluster API for its RuntimeSDK feature gate: %w", err)
	}
}
