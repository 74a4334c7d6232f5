package observe

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

func (r Reader) readControlPlane(ctx context.Context, c *Cluster) error {
	ref, cp := c.Object.Spec.ControlPlaneRef, &c.ControlPlane
	switch {
	case c.Missing:
		cp.Problem = fmt.Sprintf("Cluster %s does not exist", c.Key.Name)
		return nil
	case r.Declared && c.Object.Spec.Topology.IsDefined():
		*cp = preflight.ControlPlane{Ref: RefTo(c.Object), Initialized: true, Desired: c.Object.Spec.Topology.Version}
		return nil
	case !ref.IsDefined() && c.Object.Spec.Topology.IsDefined():
		cp.Problem = "the topology has not created the control plane yet"
		return nil
	case !ref.IsDefined():
		return nil
	}

	cp.Ref = preflight.Ref{Kind: ref.Kind, Namespace: c.Key.Namespace, Name: ref.Name}
	cp.Initialized = r.Declared || ptr.Deref(c.Object.Status.Initialization.ControlPlaneInitialized, false)
	cp.MadeOfPools = slices.ContainsFunc(c.Pools, (*Pool).OfControlPlane)
	obj, err := r.provider(ctx, c, ref)
	if err == nil {
		c.ControlPlaneObject = obj
		cp.ForcedTo = obj.GetAnnotations()[v1alpha1.ForceUpgradeAnnotation]
		cp.Desired, err = versionField(obj, "spec", "version")
	}
	if err == nil && !r.Declared {
		cp.Running, err = runningVersions(obj)
	}
	if err == nil && !r.Declared && cp.Desired != "" && len(cp.Running) == 0 {
		cp.Progress = progressOf(obj, c.hasReadyWorker())
	}
	if cause, ok := errors.AsType[unreadable](err); ok {
		cp.Problem = string(cause)
		return nil
	}
	return err
}

func runningVersions(cp *unstructured.Unstructured) ([]string, error) {
	field, _, _ := unstructured.NestedFieldNoCopy(cp.Object, "status", "versions")
	entries, isList := field.([]any)
	if field != nil && !isList {
		return nil, Unreadablef("status.versions of %s is not a list", RefTo(cp))
	}
	var running []string
	for i, entry := range entries {
		fields, _ := entry.(map[string]any)
		text, isText := fields["version"].(string)
		if !isText {
			return nil, Unreadablef("status.versions[%d].version of %s is not a string", i, RefTo(cp))
		}
		running = append(running, text)
	}
	if len(running) > 0 {
		return running, nil
	}
	text, err := versionField(cp, "status", "version")
	if text == "" {
		return nil, err
	}
	return []string{text}, nil
}

func versionField(cp *unstructured.Unstructured, path ...string) (string, error) {
	field, _, err := unstructured.NestedFieldNoCopy(cp.Object, path...)
	text, isText := field.(string)
	if err != nil || field != nil && !isText {
		return "", Unreadablef("%s of %s is not a string", strings.Join(path, "."), RefTo(cp))
	}
	return text, nil
}

// progressOf reads the signs of an upgrade that a control plane gives in place of a version. Being
// unready counts only if it has a worker at work, since some are not ready until they have one.
func progressOf(cp *unstructured.Unstructured, hasWorker bool) *preflight.Progress {
	observed, _, _ := unstructured.NestedInt64(cp.Object, "status", "observedGeneration")
	ready, statesReady, _ := unstructured.NestedBool(cp.Object, "status", "ready")
	p := &preflight.Progress{}
	if statesReady && !ready && hasWorker {
		p.Busy = "its status.ready is false"
	}
	list, _, _ := unstructured.NestedSlice(cp.Object, "status", "conditions")
	for _, entry := range list {
		condition, _ := entry.(map[string]any)
		name, _ := condition["type"].(string)
		switch status := condition["status"]; {
		case status == "True" && changeCondition.MatchString(name):
			p.Busy = "its condition " + name + " is True"
		case name != "Ready" && name != "Available":
			continue
		case status == "False" && hasWorker:
			p.Busy = "its condition " + name + " is False"
		}
		generation, _ := condition["observedGeneration"].(int64)
		observed = max(observed, generation)
	}
	p.Observed = observed > 0
	if p.Observed && observed < cp.GetGeneration() {
		p.Busy = "it has not observed the latest generation of its spec"
	}
	return p
}

// changeCondition matches the contract's RollingOut, and providers' own, such as EKSControlPlaneUpdating.
var changeCondition = regexp.MustCompile(`^\w{0,64}(RollingOut|Updating|Upgrading)$`)

func (c *Cluster) hasReadyWorker() bool {
	for _, pool := range c.Pools {
		for _, set := range pool.Sets {
			if slices.ContainsFunc(set.Machines, NodeReady) {
				return true
			}
		}
	}
	return slices.ContainsFunc(c.MachinesWithoutPool, NodeReady)
}
