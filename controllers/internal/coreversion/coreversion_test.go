package coreversion

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

// Each case starts from the real CRD, and takes away what an older release lacks.
func TestAReleaseIsToldByItsCRD(t *testing.T) {
	type version = apiextensionsv1.CustomResourceDefinitionVersion
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/cluster-api").Output()
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	identify := func(changes ...func(*version)) (Support, error) {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		text, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "core/config/crd/bases/cluster.x-k8s.io_machinesets.yaml"))
		NewWithT(t).Expect(errors.Join(err, yaml.Unmarshal(text, crd))).To(Succeed())
		for _, change := range changes {
			change(&crd.Spec.Versions[slices.IndexFunc(crd.Spec.Versions, func(v version) bool { return v.Name == "v1beta2" })])
		}
		return Identify(crd)
	}
	noVersions := func(v *version) { delete(v.Schema.OpenAPIV3Schema.Properties["status"].Properties, "versions") }
	noTaints := func(v *version) {
		delete(v.Schema.OpenAPIV3Schema.Properties["spec"].Properties["template"].Properties["spec"].Properties, "taints")
	}

	g := NewWithT(t)
	g.Expect(identify()).To(Equal(Support{Release: "v1.14 or later"}))
	g.Expect(identify(noVersions)).To(And(HaveField("Release", "v1.12 or v1.13"), HaveField("Problem", ContainSubstring("only with v1.14"))))
	g.Expect(identify(noVersions, noTaints)).To(And(HaveField("Release", "v1.11"), HaveField("Problem", Not(BeEmpty()))))
	g.Expect(identify(func(v *version) { v.Storage = false })).To(HaveField("Problem", ContainSubstring("newer API")))
	g.Expect(identify(func(v *version) { v.Served = false })).Error().To(MatchError(ContainSubstring("no pool can be held")))
}
