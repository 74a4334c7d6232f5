package history

import (
	"slices"
	"strings"
	"time"
)

func (w *world) job(_ string, _, job *Object) {
	if job.is("Failed") {
		w.disturbed, w.lastFailure = w.now, w.now
	}
	env := map[string]string{}
	for _, v := range job.Spec.Template.Spec.Containers[0].Env {
		env[v.Name] = v.Value
	}
	switch {
	case !job.is("Complete"):
	case env["PREFLIGHT_MACHINE"] != "":
		w.hooked[job.key(env["PREFLIGHT_MACHINE"])+"/"+env["PREFLIGHT_POINT"]] = true
	default:
		w.hooked[job.key(env["PREFLIGHT_POOL"])+"/"+env["PREFLIGHT_POINT"]+"/"+env["PREFLIGHT_TO_VERSION"]] = true
	}
}

// expectHook is called when a Machine has passed a point.
func (w *world) expectHook(key, point string, unguardedAt time.Time, what string) {
	if m := w.objects["machines"][key]; m != nil && m.owner("MachineSet") != "" && !w.tearingDown(m) && !w.hooked[key+"/"+point] {
		w.violate(HooksFirst, point, unguardedAt, "Machine %s %s before its %s hook", key, what, point)
	}
}

func (w *world) hooksOfMachine(key string, before, m *Object) {
	if len(m.Spec.Taints) == 0 && w.untainted[key].IsZero() {
		w.untainted[key] = w.now
	}
	if before == nil {
		w.preUpgrade(key, m)
	} else if m.is("Available") && !before.is("Available") && !m.deleting() {
		w.expectHook(key, "PostSchedule", w.born[key], "counted as available")
	}
}

// preUpgrade judges a pool's first Machine of a version, if the pool has Machines at work to replace.
func (w *world) preUpgrade(key string, m *Object) {
	first := !w.ran[m.pool()+"/"+m.Spec.Version]
	w.ran[m.pool()+"/"+m.Spec.Version] = true
	if !first || w.hooked[m.pool()+"/PreUpgrade/"+m.Spec.Version] || w.tearingDown(m) {
		return
	}
	for otherKey, other := range w.objects["machines"] {
		if other.pool() == m.pool() && !other.deleting() && w.now.Sub(w.born[otherKey]) > InFlight {
			w.violate(HooksFirst, "PreUpgrade", w.now, "Machine %s began a rollout to %s before its PreUpgrade hook, beside Machine %s, which was %s old",
				key, m.Spec.Version, otherKey, w.now.Sub(w.born[otherKey]).Round(time.Millisecond))
			return
		}
	}
}

// postUpgrade judges a control plane's minor upgrade. A pool that is ahead waits for that, and cannot block it.
func (w *world) postUpgrade(key string, before *Object) {
	for poolKey, pool := range w.objects["machinedeployments"] {
		_, waits := pool.Metadata.Annotations["post-upgrade.hook.preflight.cluster.x-k8s.io/postupgrade"]
		ahead := minor(pool.Spec.Template.Spec.Version) > minor(before.Spec.Version)
		if pool.key(pool.Spec.ClusterName+"-cp") == key && waits && !ahead && !pool.Spec.Paused && w.now.Sub(w.changed[poolKey]) > InFlight {
			w.violate(HooksFirst, "PostUpgrade", w.now, "control plane %s took a minor before the PostUpgrade hook of %s", key, poolKey)
		}
	}
}

func (w *world) terminated(key string) { w.expectHook(key, "PreTerminate", w.born[key], "was removed") }

func (w *world) node(name string, before, node *Object) {
	if before == nil {
		return
	}
	key := strings.Replace(name, ".", "/", 1)
	takesPods := func(n *Object) bool {
		return !slices.ContainsFunc(n.Spec.Taints, func(t struct{ Effect string }) bool { return t.Effect == "NoSchedule" })
	}
	if takesPods(node) && !takesPods(before) && !node.Spec.Unschedulable {
		w.expectHook(key, "PreSchedule", w.untainted[key], "took Pods")
	}
	if node.Spec.Unschedulable && !before.Spec.Unschedulable {
		w.expectHook(key, "PreDrain", w.born[key], "was cordoned")
	}
}
