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
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

func (r Reader) readControlPlane(ctx context.Context, c *Cluster) error {
	ref, cp := c.Object.Spec.ControlPlaneRef, &c.ControlPlane
	switch {
	case c.Missing:
		cp.Problem = fmt.Sprintf("Cluster %s does not exist", c.Key.Name)
		return nil
	case r.Declared && c.HasTopology():
		*cp = preflight.ControlPlane{Ref: RefTo(c.Object), Initialized: true, Desired: c.Object.Spec.Topology.Version}
		return nil
	case !ref.IsDefined() && c.HasTopology():
		cp.Problem = "the topology has not created the control plane yet"
		return nil
	case !ref.IsDefined():
		return nil
	}

	cp.Ref = preflight.Ref{Kind: ref.Kind, Namespace: c.Key.Namespace, Name: ref.Name}
	cp.Initialized = r.Declared || ptr.Deref(c.Object.Status.Initialization.ControlPlaneInitialized, false)
	cp.MadeOfPools = slices.ContainsFunc(c.Pools, (*Pool).OfControlPlane)
	obj, err := r.provider(ctx, c, c.Key.Namespace, ref)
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
	if err == nil && !r.Declared {
		c.readWait()
	}
	if cause, ok := errors.AsType[unreadable](err); ok {
		cp.Problem = string(cause)
		return nil
	}
	return err
}

// ControlPlaneRolls reports whether the control plane is replacing Machines, or upgrading without any.
func (c *Cluster) ControlPlaneRolls() bool {
	cp := c.ControlPlane
	if span, err := cp.Span(); err != nil || span.Upgrading() {
		return err == nil
	}
	return cp.Progress != nil && cp.Progress.Busy != "" || c.ControlPlaneObject != nil && cp.PausedWith == "" && len(rolloutConditions(c.ControlPlaneObject)) > 0
}

// ControlPlaneLacksStatus reports whether the control plane's provider has yet to say that it is up, as after a move or a restore.
func (c *Cluster) ControlPlaneLacksStatus() bool {
	cp := &c.ControlPlane
	return !cp.Initialized || cp.Progress != nil && !cp.Progress.Observed
}

// ControlPlaneLags reports whether the control plane's status is from before the last edit of its spec.
func (c *Cluster) ControlPlaneLags() bool {
	observed := observedGeneration(c.ControlPlaneObject)
	return observed > 0 && observed < c.ControlPlaneObject.GetGeneration()
}

// ControlPlaneUnfinished reports whether the control plane's Machines show that it has more to do. Its conditions may not: between
// the deletion of one Machine and the creation of the next, none is out of date.
func (c *Cluster) ControlPlaneUnfinished() bool {
	wanted, states, _ := unstructured.NestedInt64(c.ControlPlaneObject.Object, "spec", "replicas")
	has, reports, _ := unstructured.NestedInt64(c.ControlPlaneObject.Object, "status", "replicas")
	return states && reports && has != wanted && len(c.ControlPlaneMachines) > 0 || slices.ContainsFunc(c.ControlPlaneMachines, func(m *clusterv1.Machine) bool {
		return Deleting(m) || conditions.IsFalse(m, clusterv1.MachineUpToDateCondition)
	})
}

// ControlPlaneObserves reports whether the control plane says which generation of its spec it has seen.
func (c *Cluster) ControlPlaneObserves() bool { return observedGeneration(c.ControlPlaneObject) > 0 }

// observedGeneration also looks where a K0sControlPlane has it.
func observedGeneration(cp *unstructured.Unstructured) int64 {
	observed, _, _ := unstructured.NestedInt64(cp.Object, "status", "observedGeneration")
	for _, condition := range conditionsOf(cp) {
		if generation, _ := condition["observedGeneration"].(int64); isK0sRollout(cp, condition) {
			observed = max(observed, generation)
		}
	}
	return observed
}

// isK0sRollout finds the one condition by which a K0sControlPlane shows that it replaces Machines.
func isK0sRollout(cp *unstructured.Unstructured, condition map[string]any) bool {
	return cp.GetKind() == "K0sControlPlane" && condition["type"] == "ScalingUp"
}

func conditionsOf(cp *unstructured.Unstructured) (all []map[string]any) {
	field, _, _ := unstructured.NestedFieldNoCopy(cp.Object, "status", "conditions")
	list, _ := field.([]any)
	for _, entry := range list {
		condition, _ := entry.(map[string]any)
		all = append(all, condition)
	}
	return all
}

// rolloutConditions returns those that show a rollout, by the present contract or the last, without what changes as it goes on.
func rolloutConditions(cp *unstructured.Unstructured) (found []any) {
	for _, condition := range conditionsOf(cp) {
		name, status := condition["type"], condition["status"]
		if (name == "RollingOut" || isK0sRollout(cp, condition)) && status == "True" || name == "MachinesSpecUpToDate" && status == "False" {
			found = append(found, map[string]any{"type": name, "status": status})
		}
	}
	return found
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
	for _, condition := range conditionsOf(cp) {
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
