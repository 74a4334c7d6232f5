package soak

import (
	"fmt"
	"math/rand/v2"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

const (
	stepPause = 500 * time.Millisecond
	clusters  = 2
)

// users do at random what a fleet's people and machines do.
type users struct {
	// Env must succeed. lenient abandons the step at the first refusal or outage.
	*drive.Env
	lenient *drive.Env
	random  *rand.Rand
	// slots holds the generation of each cluster, which grows when it is deleted and made anew.
	slots [clusters]int
}

type abandoned struct{}

func newUsers(st *stage, random *rand.Rand) *users {
	u := &users{Env: st.Env, random: random}
	u.lenient = drive.Attach(st.Ctx, NewGomega(func(string, ...int) { panic(abandoned{}) }), st.Sandbox, st.Namespace)
	st.Create(&v1alpha1.PreflightPolicy{ObjectMeta: st.Meta("policy")})
	for slot := range clusters {
		u.found(st.Env, slot).Finish()
	}
	return u
}

func (u *users) name(slot int) string { return fmt.Sprintf("c%d-%d", slot, u.slots[slot]) }

// found creates a cluster with a kubeadm pool, and a pool that is already two minors behind.
func (u *users) found(e *drive.Env, slot int) *drive.Cluster {
	c := e.Provisioning(cloud.KubeadmControlPlane, u.name(slot), "v1.31.0")
	c.HealthCheck(c.Pool(c.Object.Name+"-0", "v1.31.0", 1, drive.Kubeadm))
	c.HealthCheck(c.Pool(c.Object.Name+"-1", "v1.29.0", 2, drive.Rolling(0, 1)))
	return c
}

func cluster(e *drive.Env, name string) *drive.Cluster {
	return &drive.Cluster{Env: e, Object: &clusterv1.Cluster{ObjectMeta: e.Meta(name)}, ControlPlane: cloud.KubeadmControlPlane.New(e.Namespace, name+"-cp")}
}

// step takes one step, and returns its name if it went through. Every number is drawn first, so
// that what the cluster answers cannot shift the sequence.
func (u *users) step() (did string) {
	e := u.lenient
	slot, pool, n, choice := u.random.IntN(clusters), u.random.IntN(2), u.random.IntN(1000), u.random.IntN(1000)
	c := cluster(e, u.name(slot))
	p := e.Deployment(&clusterv1.MachineDeployment{ObjectMeta: e.Meta(fmt.Sprintf("%s-%d", c.Object.Name, pool))})
	raise := func(minors, patches int) string {
		var minor, patch int
		desired, _ := c.Versions()
		_, _ = fmt.Sscanf(desired, "v1.%d.%d", &minor, &patch)
		return fmt.Sprintf("v1.%d.%d", minor+minors, patch+patches)
	}
	anyMachine := func() string {
		names := p.Names()
		e.Expect(names).NotTo(BeEmpty())
		return names[n%len(names)]
	}

	defer func() {
		if r := recover(); r == (abandoned{}) {
			did = "refused or failed"
		} else if r != nil {
			panic(r)
		}
	}()
	for _, action := range []struct {
		name     string
		perMille int
		do       func()
	}{
		{"minor upgrade", 60, func() { c.BeginUpgrade(raise(1, 0)) }},
		{"patch upgrade", 40, func() { c.BeginUpgrade(raise(0, 1)) }},
		{"upgrade ends", 200, func() { e.Unannotate(c.ControlPlane, cloud.Stalled) }},
		{"scale", 150, func() { p.Scale(int32(n % 4)) }},
		{"rollout", 100, func() { p.SetVersion(raise(0, 0)) }},
		{"rollout ahead", 20, func() { p.SetVersion(raise(1, 0)) }},
		{"pause or resume", 100, func() { p.SetPaused(n%4 == 0) }},
		{"sick Node", 60, func() { e.SetNodeReady(anyMachine(), false) }},
		{"Node recovers", 40, func() { e.SetNodeReady(anyMachine(), true) }},
		{"hook breaks or mends", 70, func() { setOutcome(e, []string{"smoke", "migrate"}[pool], n%4 != 0) }},
		{"hook retries", 100, func() { retryHooks(e) }},
		{"policy edit", 50, func() {
			e.Must(e.Patch(&v1alpha1.PreflightPolicy{ObjectMeta: e.Meta("policy")}, cloud.Fields{"spec": cloud.Fields{"maxKubeletSkew": 2 + n%2}}))
		}},
		{"cluster deletion", 10, func() {
			e.Must(client.IgnoreNotFound(e.Client.Delete(e.Ctx, c.Object)))
			u.slots[slot]++
			u.found(e, slot)
		}},
	} {
		if choice -= action.perMille; choice < 0 {
			action.do()
			return action.name
		}
	}
	panic("the actions' shares do not add up to 1000")
}

func setOutcome(e *drive.Env, hook string, succeeds bool) {
	outcome := corev1.PodFailed
	if succeeds {
		outcome = corev1.PodSucceeded
	}
	drive.Edit(e, &v1alpha1.MachineHook{ObjectMeta: e.Meta(hook)}, func(h *v1alpha1.MachineHook) { drive.WithJob(outcome)(&h.Spec) })
}

func machines(e *drive.Env) []clusterv1.Machine {
	var list clusterv1.MachineList
	e.Must(e.Client.List(e.Ctx, &list, client.InNamespace(e.Namespace)))
	return list.Items
}

func retryHooks(e *drive.Env) {
	for _, m := range machines(e) {
		if conditions.GetReason(&m, v1alpha1.LifecycleHooksSucceededCondition) != v1alpha1.HookFailedReason {
			continue
		}
		annotations := cloud.Fields{}
		for name := range hooks {
			annotations[v1alpha1.RetryAnnotationPrefix+name] = ""
		}
		e.Must(client.IgnoreNotFound(e.Patch(&m, cloud.Fields{"metadata": cloud.Fields{"annotations": annotations}})))
	}
}

func (u *users) retryHooks() { retryHooks(u.Env) }

// relent removes every cause of waiting.
func (u *users) relent() {
	for name := range hooks {
		setOutcome(u.Env, name, true)
	}
	for _, m := range machines(u.Env) {
		u.Must(client.IgnoreNotFound(u.TrySetNodeReady(m.Name, true)))
	}
	for slot := range clusters {
		c := cluster(u.Env, u.name(slot))
		if u.Gone(c.Object)() {
			continue
		}
		version := c.Finish().Running()
		for pool := range 2 {
			if p := u.Deployment(&clusterv1.MachineDeployment{ObjectMeta: u.Meta(fmt.Sprintf("%s-%d", c.Object.Name, pool))}); !u.Gone(p.Object)() {
				p.SetVersion(version)
				p.SetPaused(false)
			}
		}
	}
}
