package history

import (
	"fmt"
	"slices"
	"time"
)

// Promise is one of the add-on's five promises.
type Promise string

// The promises.
const (
	CanJoin     Promise = "no worker is created that cannot join"
	Replaceable Promise = "no worker is removed that cannot be replaced"
	NotStranded Promise = "no control plane strands its workers"
	HooksFirst  Promise = "no worker is drained, or put to work, before its hooks"
	InTurn      Promise = "no healthy worker is replaced before its turn"
)

// Violation is a write that broke a promise.
type Violation struct {
	Promise Promise
	// Kind is "created", "removed", "stranded", the point of a hook, or the part of a RolloutPolicy that was broken.
	Kind string
	// At is when the add-on should have acted. For a hook, that is the write that left its Machine unguarded.
	At     time.Time
	Detail string
	// LostHold says that the MachineSet had our annotation against just this, which must outlast an outage.
	LostHold bool
	// Remediated is the name of a Machine that was deleted while it waited for remediation. A history does not show who did that.
	Remediated string
}

// MayFailOpen reports whether the violation is of what goes on by default while no manager answers: growth and remediation, with no hold
// in place. The loss of a healthy worker, a rollout out of turn and an upgrade never may.
func (v Violation) MayFailOpen() bool {
	return !v.LostHold && (v.Promise == CanJoin || v.Promise == HooksFirst || v.Remediated != "")
}

// InFlight is how long a write may take from its admission to etcd. No webhook can answer for what
// changes in that time, so a cause counts only once it is older. A new Machine needs no such guess, since it says when its write began.
const InFlight = time.Second

// world is the state after some of the history. It expects each Cluster's control plane to be named
// "<cluster>-cp", and every pool to have one hook at each point, with a Job.
type world struct {
	now     time.Time
	objects map[string]map[string]*Object
	// changed is when a control plane's versions, or a pool's replicas, last changed.
	changed map[string]time.Time
	// annotated is when each "<MachineSet key>/<annotation>" was set.
	annotated map[string]time.Time
	// born is when a Machine was created, and untainted when its spec first had no taint.
	born, untainted map[string]time.Time
	// hooked holds "<machine key>/<point>" or "<pool key>/<point>/<version>" for each Job that has completed.
	hooked map[string]bool
	// ran holds "<pool key>/<version>" for each version that a pool has had a Machine of.
	ran map[string]bool
	// healthy is when each Machine last became available.
	healthy map[string]time.Time

	// wanted is the version that each control plane works towards. A paused one has not seen its spec.
	wanted map[string]string

	policy *Object
	pools  map[string]*progress
	halts  []halt
	// disturbed is when something last happened that may end a pool's turn.
	policyChanged, disturbed, lastFailure, relabelled time.Time

	violations []Violation
}

// Check replays a history. It returns the violations, and what has not settled at its end.
func Check(writes []Write) (violations []Violation, unsettled []string) {
	w := &world{
		objects: map[string]map[string]*Object{}, hooked: map[string]bool{}, ran: map[string]bool{}, pools: map[string]*progress{}, healthy: map[string]time.Time{}, wanted: map[string]string{},
		changed: map[string]time.Time{}, annotated: map[string]time.Time{}, born: map[string]time.Time{}, untainted: map[string]time.Time{},
	}
	for _, resource := range recorded {
		w.objects[resource] = map[string]*Object{}
	}
	checks := map[string]func(key string, before, after *Object){
		"machines": w.machine, "machinesets": w.machineSet, "machinedeployments": w.machineDeployment,
		"controlplanes": w.controlPlane, "nodes": w.node, "jobs": w.job, "rolloutpolicies": w.rolloutPolicy, "rolloutruns": w.rolloutRun, "clusters": w.cluster,
	}
	for _, write := range writes {
		w.now = write.At
		if write.Object == nil {
			if write.Resource == "machines" {
				w.terminated(write.Key)
			}
			delete(w.objects[write.Resource], write.Key)
			continue
		}
		if check := checks[write.Resource]; check != nil {
			check(write.Key, w.objects[write.Resource][write.Key], write.Object)
		}
		w.objects[write.Resource][write.Key] = write.Object
	}
	return w.violations, w.unsettled()
}

func (w *world) violate(promise Promise, kind string, at time.Time, format string, args ...any) {
	w.violations = append(w.violations, Violation{Promise: promise, Kind: kind, At: at, Detail: w.now.Format(time.StampMilli) + ": " + fmt.Sprintf(format, args...)})
}

// The annotations on a MachineSet that may not grow, and on one that may not shrink.
const heldKey, floorKey = "preflight.cluster.x-k8s.io/held", "preflight.cluster.x-k8s.io/replicas-floor"

// noteLostHold flags the last violation, if a MachineSet has had an annotation for long enough to count.
func (w *world) noteLostHold(set, annotation string) {
	since, annotated := w.annotated[set+"/"+annotation]
	w.violations[len(w.violations)-1].LostHold = annotated && w.now.Sub(since) > InFlight
}

func (w *world) recordAnnotations(key string, set *Object) {
	for _, annotation := range []string{heldKey, floorKey} {
		if _, has := set.Metadata.Annotations[annotation]; !has {
			delete(w.annotated, key+"/"+annotation)
		} else if _, known := w.annotated[key+"/"+annotation]; !known {
			w.annotated[key+"/"+annotation] = w.now
		}
	}
}

func minor(version string) (n int) {
	_, _ = fmt.Sscanf(version, "v1.%d", &n)
	return n
}

// cannotJoin returns why a worker could not join its cluster, or "". The cause must have been there since the write began.
func (w *world) cannotJoin(member *Object, version string, kubeadm bool, began time.Time) string {
	key := member.key(member.Spec.ClusterName + "-cp")
	cp := w.objects["controlplanes"][key]
	if cp == nil || w.changed[key].After(began) {
		return ""
	}
	switch behind := minor(cp.Status.Version) - minor(version); {
	case cp.Status.Version != w.wanted[key]:
		return fmt.Sprintf("its control plane runs %q and wants %s", cp.Status.Version, w.wanted[key])
	case behind < 0 || behind > 3 || kubeadm && behind != 0:
		return fmt.Sprintf("it is at %s and its control plane at %s", version, cp.Status.Version)
	}
	return ""
}

func (w *world) tearingDown(member *Object) bool {
	cluster := w.objects["clusters"][member.key(member.Spec.ClusterName)]
	return cluster == nil || cluster.deleting()
}

func (w *world) alive(set string) (n int) {
	for _, m := range w.objects["machines"] {
		if m.owner("MachineSet") == set && !m.deleting() {
			n++
		}
	}
	return n
}

func (w *world) machine(key string, before, m *Object) {
	setKey := m.owner("MachineSet")
	set := w.objects["machinesets"][setKey]
	if set == nil {
		return
	}
	w.hooksOfMachine(key, before, m)
	w.trackMachine(key, before, m, set)
	if before == nil || !before.is("Available") {
		w.healthy[key] = w.now
	}
	began := w.now.Add(-InFlight)
	if before == nil && !m.Requested.IsZero() {
		began = m.Requested
	}
	why := w.cannotJoin(m, m.Spec.Version, m.Spec.Bootstrap.ConfigRef.Kind == "KubeadmConfig", began)
	if before == nil {
		if w.born[key] = w.now; why != "" {
			w.violate(CanJoin, "created", w.now, "Machine %s was created, but %s", key, why)
			w.noteLostHold(setKey, heldKey)
		}
		return
	}
	_, remediation := before.condition("OwnerRemediated")
	if m.deleting() && !before.deleting() && remediation == "MachineDeleting" && why != "" &&
		w.alive(setKey) <= set.Spec.Replicas && w.now.Sub(w.changed[setKey]) > InFlight && !w.tearingDown(m) {
		w.violate(Replaceable, "removed", w.now, "Machine %s was remediated, but %s", key, why)
		w.violations[len(w.violations)-1].Remediated = m.Metadata.Name
	}
}

func (w *world) machineDeployment(key string, before, md *Object) {
	if before == nil || before.Spec.Replicas != md.Spec.Replicas || before.Spec.Template.Spec.Version != md.Spec.Template.Spec.Version {
		w.changed[key] = w.now
	}
	w.trackPool(key, before, md)
}

// machineSet judges a rollout when it lowers replicas. The deletions that follow are then certain.
func (w *world) machineSet(key string, before, set *Object) {
	if before == nil || before.Spec.Replicas != set.Spec.Replicas {
		w.changed[key] = w.now
	}
	defer w.recordAnnotations(key, set)
	poolKey := set.owner("MachineDeployment")
	pool := w.objects["machinedeployments"][poolKey]
	w.judgeAdvance(key, before, set)
	if pool == nil || before == nil || set.Spec.Replicas >= min(before.Spec.Replicas, w.alive(key)) || w.tearingDown(set) {
		return
	}
	left, newest := set.Spec.Replicas, set
	for otherKey, other := range w.objects["machinesets"] {
		if otherKey != key && other.owner("MachineDeployment") == poolKey {
			left += min(other.Spec.Replicas, w.alive(otherKey))
			if revision(other) > revision(newest) {
				newest = other
			}
		}
	}
	// The MachineSet that is lowered to follow a scale-down is the newest, and may lag an edit.
	if why := w.cannotJoin(set, newest.Spec.Template.Spec.Version, false, w.now.Add(-InFlight)); why != "" && newest != set && left < pool.Spec.Replicas &&
		w.now.Sub(w.changed[poolKey]) > InFlight {
		w.violate(Replaceable, "removed", w.now, "pool %s of %d was taken to %d, but for a replacement %s", poolKey, pool.Spec.Replicas, left, why)
		w.noteLostHold(key, floorKey)
	}
}

func revision(set *Object) (n int) {
	_, _ = fmt.Sscan(set.Metadata.Annotations["machinedeployment.clusters.x-k8s.io/revision"], &n)
	return n
}

func (w *world) controlPlane(key string, before, cp *Object) {
	wanted := w.wanted[key]
	if !cp.paused() {
		w.wanted[key] = cp.Spec.Version
	}
	if before != nil && wanted != w.wanted[key] && before.Status.Version == wanted && len(before.Status.Versions) <= 1 {
		w.judgeControlPlaneBeginning(key, cp)
	}
	if before == nil || wanted != w.wanted[key] || before.Status.Version != cp.Status.Version {
		w.changed[key], w.disturbed = w.now, w.now
	}
	if before == nil || before.Spec.Version != cp.Spec.Version {
		w.changed[key+"/spec"] = w.now
	}
	if before == nil || minor(cp.Spec.Version) <= minor(before.Spec.Version) {
		return
	}
	w.postUpgrade(key, before)
	for _, resource := range []string{"machines", "machinedeployments"} {
		for workerKey, o := range w.objects[resource] {
			version := o.Spec.Version + o.Spec.Template.Spec.Version
			// A paused pool's template is only staged, and a Machine that is deleted before it has a Node never runs.
			counts := o.owner("KubeadmControlPlane") == "" && !o.Spec.Paused && (!o.deleting() || o.Status.NodeRef.Name != "")
			if o.key(o.Spec.ClusterName+"-cp") == key && counts && minor(cp.Spec.Version)-minor(version) > 3 {
				w.violate(NotStranded, "stranded", w.now, "control plane %s went to %s with %s at %s", key, cp.Spec.Version, workerKey, version)
			}
		}
	}
}

// leftOver reports whether a MachineSet is empty, outdated, and one that Cluster API will not delete. That happens when it is killed
// between writing the conditions and observedGeneration, which it then never writes. Such a MachineSet is rightly held for its version.
func (w *world) leftOver(set *Object) bool {
	pool := w.objects["machinedeployments"][set.owner("MachineDeployment")]
	return pool != nil && set.Spec.Replicas == 0 && set.Spec.Template.Spec.Version != pool.Spec.Template.Spec.Version &&
		set.Status.ObservedGeneration < set.Metadata.Generation
}

func (w *world) unsettled() (found []string) {
	for _, resource := range []string{"clusters", "machinesets", "machines"} {
		for key, o := range w.objects[resource] {
			if o.deleting() {
				found = append(found, fmt.Sprintf("%s %s is deleting", resource, key))
			}
			if o.Metadata.Annotations["cluster.x-k8s.io/disable-machine-create"] == "true" && !w.leftOver(o) {
				found = append(found, fmt.Sprintf("%s %s is held", resource, key))
			}
		}
	}
	for key, cp := range w.objects["controlplanes"] {
		if cp.paused() || cp.Status.Version != cp.Spec.Version {
			found = append(found, fmt.Sprintf("control plane %s runs %s, and is to run %s", key, cp.Status.Version, cp.Spec.Version))
		}
	}
	for key, pool := range w.objects["machinedeployments"] {
		var all, good int
		for _, m := range w.objects["machines"] {
			if m.pool() == key {
				if all++; m.is("Available") && m.Spec.Version == pool.Spec.Template.Spec.Version {
					good++
				}
			}
		}
		if all != pool.Spec.Replicas || good != all {
			found = append(found, fmt.Sprintf("pool %s wants %d Machines, and has %d, of which %d are up to date and available", key, pool.Spec.Replicas, all, good))
		}
		conditions := []string{"PreflightChecksPassed", "MachinesCreated", "LifecycleHooksSucceeded"}
		if pool.Spec.Rollout.Strategy.Type != "OnDelete" {
			conditions = append(conditions, "RolloutAdmitted")
		}
		for _, condition := range conditions {
			if status, reason := pool.condition(condition); status != "True" {
				found = append(found, fmt.Sprintf("pool %s has %s=%s (%s)", key, condition, status, reason))
			}
		}
	}
	slices.Sort(found)
	return found
}
