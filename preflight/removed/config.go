package removed

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// Use is a place where a configuration passes something that some minor has removed.
type Use struct {
	Setting
	// Field has the program's arguments, and Flag is the one of them that has the setting.
	Field, Flag string
}

// Config is what an object passes to Kubernetes' programs.
type Config struct {
	// HasArguments says that it passes anything at all.
	HasArguments bool
	Uses         []Use
}

const (
	initField = "initConfiguration.nodeRegistration.kubeletExtraArgs"
	joinField = "joinConfiguration.nodeRegistration.kubeletExtraArgs"
)

var (
	controlPlaneFields = map[string]string{
		"clusterConfiguration.apiServer.extraArgs": "kube-apiserver", "clusterConfiguration.controllerManager.extraArgs": "kube-controller-manager",
		"clusterConfiguration.scheduler.extraArgs": "kube-scheduler", initField: "kubelet", joinField: "kubelet",
	}
	// A worker joins, and so reads nothing else of its configuration.
	workerFields = map[string]string{joinField: "kubelet"}
	kamajiFields = map[string]string{"apiServer.extraArgs": "kube-apiserver", "controllerManager.extraArgs": "kube-controller-manager", "scheduler.extraArgs": "kube-scheduler"}
)

// Read reads a control plane or a bootstrap configuration, or a template of one.
func Read(obj *unstructured.Unstructured) (c Config) {
	kind, isTemplate := strings.CutSuffix(obj.GetKind(), clusterv1.TemplateSuffix)
	root, fields := "spec.", map[string]string(nil)
	if isTemplate {
		root = "spec.template.spec."
	}
	switch kind {
	case "KubeadmControlPlane":
		root, fields = root+"kubeadmConfigSpec.", controlPlaneFields
	case "KubeadmConfig":
		fields = workerFields
	case "KamajiControlPlane":
		fields = kamajiFields
	}
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		list, _, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(root+field, ".")...)
		for _, argument := range arguments(list) {
			c.HasArguments = true
			flag, value, _ := strings.Cut(strings.TrimLeft(argument, "-"), "=")
			for _, s := range settings(fields[field], flag, value) {
				if Since(s) > 0 {
					c.Uses = append(c.Uses, Use{s, field, flag})
				}
			}
		}
	}
	return c
}

// arguments returns each as flag=value. They are a map in v1beta1, names and values in v1beta2, and texts in Kamaji.
func arguments(field any) (all []string) {
	byName, _ := field.(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		all = append(all, fmt.Sprint(name, "=", byName[name]))
	}
	list, _ := field.([]any)
	for _, entry := range list {
		if named, isMap := entry.(map[string]any); isMap {
			entry = fmt.Sprint(named["name"], "=", named["value"])
		}
		all = append(all, fmt.Sprint(entry))
	}
	return all
}

func settings(program, flag, value string) []Setting {
	// The programs read an underscore in a flag's name as a dash.
	flag = strings.ReplaceAll(flag, "_", "-")
	all := []Setting{{program, Flag, flag}}
	for item := range strings.SplitSeq(value, ",") {
		name, _, _ := strings.Cut(item, "=")
		switch name = strings.TrimSpace(name); flag {
		case "feature-gates":
			all = append(all, Setting{program, FeatureGate, strings.TrimPrefix(name, "kube:")})
		case "enable-admission-plugins", "disable-admission-plugins":
			all = append(all, Setting{program, AdmissionPlugin, name})
		}
	}
	return all
}

// RefusedBy reports whether a version is known not to take it.
func (u Use) RefusedBy(v preflight.Version) bool { return v.Major == 1 && v.Minor >= Since(u.Setting) }

// OnlyAtCreation reports whether only a cluster's very first Machine is given it.
func (u Use) OnlyAtCreation() bool { return u.Field == initField }

func (u Use) String() string {
	name := u.Name
	if u.Kind == Flag {
		name = "--" + name
	}
	return fmt.Sprintf("%s does not start with the %s %s in v1.%d or later; take it out of %s", u.Program, u.Kind, name, Since(u.Setting), u.Field)
}

// MayBePatchedAway reports whether a ClusterClass could keep it from some version. Only Cluster API can evaluate the patches.
func (u Use) MayBePatchedAway(class *clusterv1.ClusterClass) bool {
	field := "/" + strings.ReplaceAll(u.Field, ".", "/")
	return patches(class, func(p clusterv1.JSONPatch, text []byte) bool {
		path := strings.TrimPrefix(strings.TrimPrefix(p.Path, "/spec/template/spec"), "/kubeadmConfigSpec")
		return strings.HasPrefix(field+"/"+u.Flag+"/", path+"/") || strings.HasPrefix(path, field) && (p.Op != "add" || bytes.Contains(text, []byte(u.Name)))
	})
}

// PatchesArguments reports whether a ClusterClass may pass arguments that its templates do not show.
func PatchesArguments(class *clusterv1.ClusterClass) bool {
	return patches(class, func(_ clusterv1.JSONPatch, text []byte) bool {
		return bytes.Contains(bytes.ToLower(text), []byte("extraargs"))
	})
}

// patches reports whether a class, which may be nil, has a patch that matches or that only an extension knows.
func patches(class *clusterv1.ClusterClass, matches func(p clusterv1.JSONPatch, text []byte) bool) bool {
	return class != nil && slices.ContainsFunc(class.Spec.Patches, func(patch clusterv1.ClusterClassPatch) bool {
		return patch.External != nil || slices.ContainsFunc(patch.Definitions, func(d clusterv1.PatchDefinition) bool {
			return slices.ContainsFunc(d.JSONPatches, func(p clusterv1.JSONPatch) bool {
				text, _ := json.Marshal(p) // It was decoded from JSON.
				return matches(p, text)
			})
		})
	})
}
