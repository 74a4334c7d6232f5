package upgrade

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/report"
)

// Step is a step of a plan, with how to take it.
type Step struct {
	preflight.Step
	Commands []string `json:"commands,omitempty"`
	// ByHand is what remains to be done after the commands.
	ByHand string `json:"byHand,omitempty"`
	// Warnings are to be read before the step is taken.
	Warnings []string `json:"warnings,omitempty"`
	// Wait is the command that returns once the step has ended.
	Wait string `json:"wait"`
	// Waits says what each RolloutPolicy will have the pool or the control plane wait for.
	Waits []string `json:"turns,omitempty"`
}

// Instruct says how to take each step of a plan.
func Instruct(c *observe.Cluster, plan preflight.Plan) []Step {
	steps, warned := []Step{}, map[preflight.Ref]bool{}
	for _, step := range plan.Steps {
		s := instruct(c, step)
		s.Wait = waitCommand(c, step)
		if pool := c.Pool(ptr.Deref(step.Pool, preflight.Ref{})); pool != nil {
			s.Waits = report.Waits(report.Positions(c, pool.RolloutPolicies(), pool.Object.GetLabels()))
		} else if step.Pool == nil && !step.UnderWay {
			s.Waits = report.Waits(report.ControlPlanePositions(c))
		}
		for _, ref := range step.CannotGrow {
			if c.Pool(ref) == nil {
				continue
			}
			if warning := ShrinkWarning(c.Pool(ref)); warning != "" && !warned[ref] {
				s.Warnings, warned[ref] = append(s.Warnings, warning), true
			}
		}
		if len(step.LaggingKubelets) > 0 {
			s.Warnings = append(s.Warnings, fmt.Sprintf("The kubelet of Machine %s is older than the Machine's version. First make the image or the bootstrap install %s",
				preflight.List(step.LaggingKubelets, ", "), step.To))
			s.ByHand = cmp.Or(s.ByHand, "delete those of these Machines that no rollout has replaced")
		}
		steps = append(steps, s)
	}
	return steps
}

func waitCommand(c *observe.Cluster, step preflight.Step) string {
	command := fmt.Sprintf("clusterctl preflight wait -n %s %s --version %s", c.Key.Namespace, c.Key.Name, step.To)
	if step.Pool != nil {
		command += " --pool " + strings.ToLower(step.Pool.Kind) + "/" + step.Pool.Name
	}
	return command
}

func instruct(c *observe.Cluster, step preflight.Step) Step {
	s := Step{Step: step}
	switch {
	case step.Automatic || step.UnderWay:
	case step.Pool == nil && c.HasTopology():
		s.Commands = []string{observe.RefTo(c.Object).SetField(step.To, "spec", "topology", "version")}
	case step.Pool == nil:
		cp := c.ControlPlane.Ref
		cp.Kind += "." + c.Object.Spec.ControlPlaneRef.APIGroup
		s.Commands = []string{cp.SetField(step.To, "spec", "version")}
	case step.Pool.Kind == "Machine":
		s.ByHand = "replace the Machine with one at " + step.To
	default:
		s.instructPool(c.Pool(*step.Pool))
	}
	return s
}

// instructPool is given nil for a MachinePool.
func (s *Step) instructPool(pool *observe.Pool) {
	if pool == nil && s.Managed {
		s.ByHand = "remove the annotation that defers it from the Cluster's topology"
	}
	if !s.Managed {
		s.Commands = append(s.Commands, s.Pool.SetVersion(s.To))
	}
	if pool == nil {
		return
	}
	if pool.RolloutsPaused() || pool.Deferred() {
		s.Commands = append(s.Commands, s.Pool.Resume())
	}
	if (pool.Deployment == nil || pool.OnDelete()) && s.Replacements > 0 {
		s.ByHand = "delete its old Machines, as nothing else replaces them"
	}
}
