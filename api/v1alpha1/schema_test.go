package v1alpha1_test

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

// The API server does not hold a number to its format. One stored object with a number that
// overflows would fail every list of its kind.
func TestEveryInt32IsBounded(t *testing.T) {
	g := NewWithT(t)
	var found []string
	var visit func(path string, schema apiextensionsv1.JSONSchemaProps)
	visit = func(path string, schema apiextensionsv1.JSONSchemaProps) {
		if schema.Format == "int32" {
			found = append(found, path)
			g.Expect(schema.Minimum).To(HaveValue(BeNumerically(">=", math.MinInt32)), path)
			g.Expect(schema.Maximum).To(HaveValue(BeNumerically("<=", math.MaxInt32)), path)
		}
		for name, field := range schema.Properties {
			visit(path+"."+name, field)
		}
		if schema.Items != nil {
			visit(path+"[]", *schema.Items.Schema)
		}
	}

	files, err := filepath.Glob("../../config/crd/bases/*.yaml")
	g.Expect(err).NotTo(HaveOccurred())
	for _, file := range files {
		data, err := os.ReadFile(file)
		g.Expect(err).NotTo(HaveOccurred())
		var crd apiextensionsv1.CustomResourceDefinition
		g.Expect(yaml.Unmarshal(data, &crd)).To(Succeed())
		for _, version := range crd.Spec.Versions {
			visit(crd.Spec.Names.Kind, *version.Schema.OpenAPIV3Schema)
		}
	}
	g.Expect(found).To(ContainElements("MachineHook.spec.timeoutSeconds", "PreflightPolicy.spec.maxPauseSeconds"))
}
