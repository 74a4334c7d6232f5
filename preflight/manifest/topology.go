package manifest

import (
	"cmp"
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// AddTopologyPools adds the MachineDeployment that Cluster API would make of each entry of a
// topology, unless the input has the real one. Call it once every file is read.
func (in *Input) AddTopologyPools() {
	ctx := context.Background()
	for _, cluster := range in.clusters {
		topology := cluster.Spec.Topology
		// A snapshot fails only for what it lacks, and both of these may be missing.
		var present clusterv1.MachineDeploymentList
		_ = in.Snapshot.List(ctx, &present, client.InNamespace(cluster.Namespace), client.MatchingFields{observe.ClusterNameField: cluster.Name})
		var class clusterv1.ClusterClass
		_ = in.Snapshot.Get(ctx, client.ObjectKey{Namespace: cmp.Or(topology.ClassRef.Namespace, cluster.Namespace), Name: topology.ClassRef.Name}, &class)

		file, sequenceHeld := in.File(observe.RefTo(cluster)), false
		for _, entry := range topology.Workers.MachineDeployments {
			_, holds := entry.Metadata.Annotations[clusterv1.ClusterTopologyHoldUpgradeSequenceAnnotation]
			_, deferred := entry.Metadata.Annotations[clusterv1.ClusterTopologyDeferUpgradeAnnotation]
			sequenceHeld = sequenceHeld || holds
			if slices.ContainsFunc(present.Items, func(md clusterv1.MachineDeployment) bool {
				return md.Labels[clusterv1.ClusterTopologyMachineDeploymentNameLabel] == entry.Name
			}) {
				continue
			}
			md := topologyPool(cluster, &class, entry)
			// No manifest says which version a pool that is kept back has.
			if !deferred && !sequenceHeld {
				md.Spec.Template.Spec.Version = topology.Version
			}
			in.report(file, in.store(file, md))
		}
	}
}

func topologyPool(cluster *clusterv1.Cluster, class *clusterv1.ClusterClass, entry clusterv1.MachineDeploymentTopology) *clusterv1.MachineDeployment {
	md := &clusterv1.MachineDeployment{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cluster.Namespace, Name: cluster.Name + "-" + entry.Name, Annotations: map[string]string{},
			Labels: map[string]string{
				clusterv1.ClusterNameLabel: cluster.Name, clusterv1.ClusterTopologyOwnedLabel: "", clusterv1.ClusterTopologyMachineDeploymentNameLabel: entry.Name,
			},
		},
		Spec: clusterv1.MachineDeploymentSpec{ClusterName: cluster.Name, Replicas: entry.Replicas},
	}
	layers := []clusterv1.ObjectMeta{entry.Metadata}
	for _, worker := range class.Spec.Workers.MachineDeployments {
		if ref := worker.Bootstrap.TemplateRef; worker.Class == entry.Class {
			layers = []clusterv1.ObjectMeta{worker.Metadata, entry.Metadata}
			md.Spec.Template.Spec.Bootstrap.ConfigRef = clusterv1.ContractVersionedObjectReference{
				APIGroup: schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).Group, Kind: ref.Kind, Name: ref.Name,
			}
		}
	}
	for _, layer := range layers {
		maps.Copy(md.Labels, layer.Labels)
		maps.Copy(md.Annotations, layer.Annotations)
	}
	return md
}
