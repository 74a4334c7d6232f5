package drive

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/cloud"
)

// Node returns a handle on a Machine's Node.
func (e *Env) Node(machine string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: cloud.NodeName(e.Namespace, machine)}}
}

// TrySetNodeReady makes a Machine's Node ready, or not.
func (e *Env) TrySetNodeReady(machine string, ready bool) error {
	return e.Client.Status().Patch(e.Ctx, e.Node(machine), cloud.MergePatch(cloud.Fields{"status": cloud.Fields{"conditions": cloud.NodeConditions(ready)}}))
}

// SetNodeReady is TrySetNodeReady that must work.
func (e *Env) SetNodeReady(machine string, ready bool) { e.Must(e.TrySetNodeReady(machine, ready)) }

// HealthCheck creates a MachineHealthCheck that has the pool's Machines remediated when their Node
// is not ready. A topology would delete one that had the name of its pool.
func (c *Cluster) HealthCheck(p *Pool) { c.healthCheck(p.Object.GetName(), p.selector) }

// BreakControlPlaneMachine makes the Node of one not ready under a MachineHealthCheck, and returns the Machine's name.
func (c *Cluster) BreakControlPlaneMachine() string {
	selector := client.MatchingLabels{clusterv1.MachineControlPlaneLabel: "", clusterv1.ClusterNameLabel: c.Object.Name}
	var machines clusterv1.MachineList
	c.Must(c.Client.List(c.Ctx, &machines, client.InNamespace(c.Namespace), selector))
	c.healthCheck(c.Object.Name, selector)
	c.SetNodeReady(machines.Items[0].Name, false)
	return machines.Items[0].Name
}

func (c *Cluster) healthCheck(name string, selector map[string]string) {
	c.Create(&clusterv1.MachineHealthCheck{ObjectMeta: c.Meta(name + "-nodes"), Spec: clusterv1.MachineHealthCheckSpec{
		ClusterName: c.Object.Name,
		Selector:    metav1.LabelSelector{MatchLabels: selector},
		Checks: clusterv1.MachineHealthCheckChecks{UnhealthyNodeConditions: []clusterv1.UnhealthyNodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionFalse, TimeoutSeconds: new(int32(0))},
		}},
	}})
}

// Taints returns a poller for the keys of a Machine's Node's NoSchedule taints.
func (e *Env) Taints(machine string) func() []string {
	return func() (keys []string) {
		for _, taint := range Read(e, e.Node(machine)).Spec.Taints {
			if taint.Effect == corev1.TaintEffectNoSchedule {
				keys = append(keys, taint.Key)
			}
		}
		return keys
	}
}
