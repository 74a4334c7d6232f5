package manifest

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// entry is a topology's MachineDeployment or MachinePool, with what its class gives it.
type entry struct {
	name     string
	replicas *int32
	// layers are the metadata of its class, and then its own.
	layers    []clusterv1.ObjectMeta
	bootstrap clusterv1.ClusterClassTemplateReference
	onDelete  bool
}

// AddTopologyPools adds the MachineDeployment or MachinePool that Cluster API would make of each entry of a
// topology, unless the input has the real one. Call it once every file is read.
func (in *Input) AddTopologyPools() { in.AddPoolsOf(in.clusters...) }

// AddPoolsOf does the same for Clusters that are not in the files.
func (in *Input) AddPoolsOf(clusters ...*clusterv1.Cluster) {
	for _, cluster := range clusters {
		// A snapshot fails only for what it lacks, and the class may be missing.
		class := &clusterv1.ClusterClass{}
		if cluster.Spec.Topology.IsDefined() {
			_ = in.Snapshot.Get(context.Background(), cluster.GetClassKey(), class)
		}
		in.addEntries(cluster, deployments(cluster, class), &clusterv1.MachineDeploymentList{}, clusterv1.ClusterTopologyMachineDeploymentNameLabel,
			func(named metav1.ObjectMeta, template clusterv1.MachineTemplateSpec, e entry) client.Object {
				md := &clusterv1.MachineDeployment{ObjectMeta: named, Spec: clusterv1.MachineDeploymentSpec{ClusterName: cluster.Name, Replicas: e.replicas, Template: template}}
				if e.onDelete {
					md.Spec.Rollout.Strategy.Type = clusterv1.OnDeleteMachineDeploymentStrategyType
				}
				return md
			})
		in.addEntries(cluster, machinePools(cluster, class), &clusterv1.MachinePoolList{}, clusterv1.ClusterTopologyMachinePoolNameLabel,
			func(named metav1.ObjectMeta, template clusterv1.MachineTemplateSpec, e entry) client.Object {
				return &clusterv1.MachinePool{ObjectMeta: named, Spec: clusterv1.MachinePoolSpec{ClusterName: cluster.Name, Replicas: e.replicas, Template: template}}
			})
	}
}

func deployments(cluster *clusterv1.Cluster, class *clusterv1.ClusterClass) (entries []entry) {
	for _, md := range cluster.Spec.Topology.Workers.MachineDeployments {
		var of clusterv1.MachineDeploymentClass
		if i := slices.IndexFunc(class.Spec.Workers.MachineDeployments, func(c clusterv1.MachineDeploymentClass) bool { return c.Class == md.Class }); i >= 0 {
			of = class.Spec.Workers.MachineDeployments[i]
		}
		onDelete := cmp.Or(md.Rollout.Strategy.Type, of.Rollout.Strategy.Type) == clusterv1.OnDeleteMachineDeploymentStrategyType
		entries = append(entries, entry{md.Name, md.Replicas, []clusterv1.ObjectMeta{of.Metadata, md.Metadata}, of.Bootstrap.TemplateRef, onDelete})
	}
	return entries
}

func machinePools(cluster *clusterv1.Cluster, class *clusterv1.ClusterClass) (entries []entry) {
	for _, mp := range cluster.Spec.Topology.Workers.MachinePools {
		var of clusterv1.MachinePoolClass
		if i := slices.IndexFunc(class.Spec.Workers.MachinePools, func(c clusterv1.MachinePoolClass) bool { return c.Class == mp.Class }); i >= 0 {
			of = class.Spec.Workers.MachinePools[i]
		}
		entries = append(entries, entry{mp.Name, mp.Replicas, []clusterv1.ObjectMeta{of.Metadata, mp.Metadata}, of.Bootstrap.TemplateRef, false})
	}
	return entries
}

// addEntries is given an empty list of the entries' kind, and the label that has an entry's name.
func (in *Input) addEntries(cluster *clusterv1.Cluster, entries []entry, list client.ObjectList, label string,
	build func(metav1.ObjectMeta, clusterv1.MachineTemplateSpec, entry) client.Object,
) {
	present := map[string]bool{}
	_ = in.Snapshot.List(context.Background(), list, client.InNamespace(cluster.Namespace), client.MatchingFields{observe.ClusterNameField: cluster.Name})
	_ = meta.EachListItem(list, func(obj runtime.Object) error {
		present[obj.(client.Object).GetLabels()[label]] = true
		return nil
	})
	at, sequenceHeld := in.places[observe.RefTo(cluster)], false
	for _, e := range entries {
		own := e.layers[1].Annotations
		_, holds := own[clusterv1.ClusterTopologyHoldUpgradeSequenceAnnotation]
		_, deferred := own[clusterv1.ClusterTopologyDeferUpgradeAnnotation]
		sequenceHeld = sequenceHeld || holds
		if present[e.name] || in.full() {
			continue
		}
		named := metav1.ObjectMeta{
			Namespace: cluster.Namespace, Name: cluster.Name + "-" + e.name, Annotations: map[string]string{},
			Labels: map[string]string{clusterv1.ClusterNameLabel: cluster.Name, clusterv1.ClusterTopologyOwnedLabel: "", label: e.name},
		}
		for _, layer := range e.layers {
			maps.Copy(named.Labels, layer.Labels)
			maps.Copy(named.Annotations, layer.Annotations)
		}
		var template clusterv1.MachineTemplateSpec
		template.Spec.Bootstrap.ConfigRef = clusterv1.ContractVersionedObjectReference{
			APIGroup: schema.FromAPIVersionAndKind(e.bootstrap.APIVersion, e.bootstrap.Kind).Group, Kind: e.bootstrap.Kind, Name: e.bootstrap.Name,
		}
		// No manifest says which version a pool that is kept back has.
		if !deferred && !sequenceHeld {
			template.Spec.Version = cluster.Spec.Topology.Version
		}
		in.report(at.file, in.store(at, build(named, template, e)))
	}
}
