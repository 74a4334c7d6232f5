package declared

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
	"github.com/capi-preflight/cluster-api-preflight/preflight/removed"
)

// Contents has what a check reads of providers' objects beyond what the manager does.
type Contents map[preflight.Ref]*content

type content struct {
	apiVersion string
	// fields has a sorted hash of each value that Machines are made from, with its path. A fleet's templates are too large to keep.
	fields []uint64
	config removed.Config
	// secrets and images are the names of those that it refers to, sorted.
	secrets, images []string
	// updatesInPlace says of a control plane, or of its template, that a new version replaces no Machine.
	updatesInPlace bool
	// These two are a control plane's.
	replicas       *int32
	infrastructure preflight.Ref
}

// of returns an empty content for an object that was not read.
func (all Contents) of(ref preflight.Ref) *content { return cmp.Or(all[ref], &content{}) }

// Add reads a whole object. It keeps an earlier one of that name, and reports whether the two agree.
func (all Contents) Add(obj *unstructured.Unstructured) (agrees bool) {
	c := &content{apiVersion: obj.GetAPIVersion(), config: removed.Read(obj), updatesInPlace: updatesInPlace(obj)}
	if strings.HasSuffix(obj.GetKind(), "ControlPlane") {
		c.readControlPlane(obj)
	} else {
		c.addFields("", obj.Object["spec"])
	}
	slices.Sort(c.fields)
	slices.Sort(c.secrets)
	slices.Sort(c.images)
	if earlier := all[observe.RefTo(obj)]; earlier != nil {
		return slices.Equal(earlier.fields, c.fields)
	}
	all[observe.RefTo(obj)] = c
	return true
}

func (c *content) readControlPlane(cp *unstructured.Unstructured) {
	c.addFields("", observe.MachineFields(cp))
	if replicas, found, _ := unstructured.NestedInt64(cp.Object, "spec", "replicas"); found {
		c.replicas = new(int32(replicas))
	}
	c.infrastructure = observe.InfrastructureOf(cp)
}

// updatesInPlace knows only k0s, which does unless it is told otherwise.
func updatesInPlace(obj *unstructured.Unstructured) bool {
	own, _, _ := unstructured.NestedString(obj.Object, "spec", "updateStrategy")
	ofTemplate, _, _ := unstructured.NestedString(obj.Object, "spec", "template", "spec", "updateStrategy")
	return strings.HasPrefix(obj.GetKind(), "K0sControlPlane") && cmp.Or(own, ofTemplate, "InPlace") == "InPlace"
}

const secretKind = "Secret"

// secretField matches the path of a field that names one.
var secretField = regexp.MustCompile(`[sS]ecret(Ref)?\.name$|[sS]ecretName$`)

var seed = maphash.MakeSeed()

func (c *content) addFields(path string, value any) {
	switch v := value.(type) {
	case nil:
	case map[string]any:
		for key, inner := range v {
			// Cluster API gives a template's labels and annotations to the Machines that there are.
			if path+"."+key != ".template.metadata" {
				c.addFields(path+"."+key, inner)
			}
		}
	case []any:
		for i, inner := range v {
			c.addFields(fmt.Sprint(path, ".", i, "/", len(v)), inner)
		}
	default:
		c.fields = append(c.fields, maphash.String(seed, fmt.Sprint(path, "=", v)))
		if name := fmt.Sprint(v); strings.Contains(path, "ecret") && secretField.MatchString(path) {
			c.secrets = append(c.secrets, name)
		} else if name != "" && imageField.MatchString(path) {
			c.images = append(c.images, name)
		}
	}
}

// edited reports whether both sides have an object, with another content. A management cluster fills in defaults, so there it can tell
// only of what the manifest has.
func (s *Step) edited(ref preflight.Ref, before, after Side) bool {
	was, is := before.Contents[ref], after.Contents[ref]
	switch {
	case was == nil || is == nil || len(was.fields)+len(is.fields) == 0 || after.Refused.Has(ref):
		return false
	case was.apiVersion != is.apiVersion:
		if !before.Live {
			s.note("%s goes from %s to %s, so its content was not compared", ref, was.apiVersion, is.apiVersion)
		}
		return false
	case before.Live:
		return slices.ContainsFunc(is.fields, func(field uint64) bool { return !slices.Contains(was.fields, field) })
	}
	return !slices.Equal(was.fields, is.fields)
}

func (s Side) ref(to clusterv1.ContractVersionedObjectReference) preflight.Ref {
	return preflight.Ref{Kind: to.Kind, Namespace: s.Key.Namespace, Name: to.Name}
}

func (s Side) classRef(to clusterv1.ClusterClassTemplateReference) preflight.Ref {
	return preflight.Ref{Kind: to.Kind, Namespace: s.Object.GetClassKey().Namespace, Name: to.Name}
}

// controlPlaneTemplates returns the ClusterClass's templates for the control plane and for its Machines. Either may be zero.
func (s Side) controlPlaneTemplates() (refs [2]preflight.Ref) {
	if s.Class == nil {
		return refs
	}
	cp := s.Class.Spec.ControlPlane
	return [2]preflight.Ref{s.classRef(cp.TemplateRef), s.classRef(cp.MachineInfrastructure.TemplateRef)}
}

// controlPlaneInfrastructure returns the template that a control plane itself names.
func (s Side) controlPlaneInfrastructure() preflight.Ref {
	return s.Contents.of(s.ControlPlane.Ref).infrastructure
}

// controlPlaneSources returns what has a control plane's configuration, and the template of its Machines.
func (s Side) controlPlaneSources() [2]preflight.Ref {
	if s.HasTopology() {
		return s.controlPlaneTemplates()
	}
	return [2]preflight.Ref{s.ControlPlane.Ref, s.controlPlaneInfrastructure()}
}

// templates returns a pool's bootstrap and infrastructure templates. Those of a topology's pool are its ClusterClass's.
func (s Side) templates(m member) (refs [2]preflight.Ref) {
	if !m.facts.Pool.Managed {
		return [2]preflight.Ref{s.ref(m.template.Bootstrap.ConfigRef), s.ref(m.template.InfrastructureRef)}
	}
	class, found := s.entry(m)
	if !found || s.Class == nil {
		return refs
	}
	for _, c := range s.Class.Spec.Workers.MachineDeployments {
		if c.Class == class && m.pool != nil {
			return [2]preflight.Ref{s.classRef(c.Bootstrap.TemplateRef), s.classRef(c.Infrastructure.TemplateRef)}
		}
	}
	for _, c := range s.Class.Spec.Workers.MachinePools {
		if c.Class == class && m.pool == nil {
			return [2]preflight.Ref{s.classRef(c.Bootstrap.TemplateRef), s.classRef(c.Infrastructure.TemplateRef)}
		}
	}
	return refs
}

// entry returns the class that the topology gives to a pool, if it has the pool.
func (s Side) entry(m member) (class string, found bool) {
	workers, labels := s.Object.Spec.Topology.Workers, m.object.GetLabels()
	for _, e := range workers.MachineDeployments {
		if e.Name == labels[clusterv1.ClusterTopologyMachineDeploymentNameLabel] {
			return e.Class, true
		}
	}
	for _, e := range workers.MachinePools {
		if e.Name == labels[clusterv1.ClusterTopologyMachinePoolNameLabel] {
			return e.Class, true
		}
	}
	return "", false
}
