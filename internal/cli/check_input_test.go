package cli

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"
)

func TestAChartsTemplatesAreSkippedWithANote(t *testing.T) {
	g := NewWithT(t)
	inDir(t, map[string]string{
		"clusters/a.yaml": fixed, "charts/tool/Chart.yaml": "name: tool", "charts/tool/templates/x.yaml": "{{- if .Values.on }}\n\t[",
		"other/templates/x.tmpl.yaml": "\t[",
	})
	g.Expect(check(t, nil, "-f", ".")).To(exits(2, "other/templates/x.tmpl.yaml"), "those are not a chart's")
	for _, pattern := range []string{"other", "other/", "./other", "other/**", "*.tmpl.yaml", "**/*.tmpl.yaml", "other/templates/*"} {
		g.Expect(check(t, nil, "-f", ".", "--exclude", pattern)).To(exits(0, "charts/tool/templates: skipped", "helm template charts/tool", "2 pools checked"), pattern)
	}
	g.Expect(check(t, nil, "-f", ".", "--exclude", "[")).To(exits(2, `the pattern "["`))
}

func TestAFieldThatIsReadMustBeOfItsAPIVersion(t *testing.T) {
	swap := func(text, from, to string) string { return strings.Replace(text, from, to, 1) }
	cluster, pool := clusterAt(v131), poolAt("w", v131)
	for want, text := range map[string]string{
		"v1beta2 has no field spec.topology.class,":                   swap(topologyAt(v131), "classRef: {name: c}", "class: c"),
		"v1beta1 has no field spec.topology.classRef,":                swap(topologyAt(v131), "v1beta2", "v1beta1"),
		"v1beta2 has no field spec.controlPlaneRef.apiVersion,":       swap(cluster, "apiGroup:", "apiVersion:") + pool,
		"v1beta1 has no field spec.template.spec.bootstrap.configRef": cluster + swap(pool, "v1beta2", "v1beta1"),
		"v1beta2 has no field spec.strategy,":                         cluster + poolAt("w", v131, "strategy: {type: OnDelete}"),
		"v1beta2 has no field spec.version,":                          cluster + poolAt("w", v131, "version: v1.40.0"),
		"v1beta2 has no field spec.template.spec.Version,":            cluster + swap(pool, "version:", "Version:"),
		"v1beta2 has no field spec.rolloutAfter,":                     cluster + "  rolloutAfter: '2030-01-01T00:00:00Z'\n" + pool,
	} {
		NewWithT(t).Expect(checkText(t, text)).To(exits(2, "stdin: ", want))
	}
	NewWithT(t).Expect(checkText(t, cluster+poolAt("w", v131, "pasued: true")+"status: {version: 1}")).To(exits(0, "has fields that its API version does not", ": spec.pasued\n"))
}

func TestBrokenAndRelatedDocumentsAreFoundAmongVeryManyOthers(t *testing.T) {
	filler := strings.Repeat("---\n---\n# nothing\n---\na: 1\n", 20_000) + "---\n"
	NewWithT(t).Expect(checkText(t, filler+sample)).To(Equal(checkText(t, sample)))
	NewWithT(t).Expect(checkText(t, filler+fixed+"\n---\nkind: MachineDeployment\n\t[")).To(exits(2, "the document that starts on line"))
}

func TestWhatIsNotJudgedIsCountedAndStrictRefusesIt(t *testing.T) {
	g := NewWithT(t)
	elsewhere := strings.NewReplacer("name: a", "name: b", "clusterName: a", "clusterName: b", "spec:\n  version: v1.31.0", "spec: {agentConfig: {version: v1.31.0}}").
		Replace(clusterAt(v131) + poolAt("w", v132))
	g.Expect(checkText(t, fixed+elsewhere)).To(exits(0, "Skipped: MachineDeployment default/w", "2 pools checked, 0 failed, 1 not judged"))
	g.Expect(checkText(t, fixed+elsewhere, "--strict")).To(exits(2, "1 pool could not be judged"))
	g.Expect(checkText(t, fixed, "--strict")).To(exits(0))

	g.Expect(checkText(t, fixed+strings.ReplaceAll(clusterAt(v131), "name: a-cp}\nspec", "name: b-cp}\nspec")[strings.LastIndex(clusterAt(v131), "---"):])).
		To(exits(0, "KubeadmControlPlane b-cp is not judged"))

	const sops = "\nsops: {version: 3.9.0}\n"
	inDir(t, map[string]string{"a.yaml": fixed, "b.yaml": "kind: ENC[AES256_GCM,data:x]" + sops, "secret.yaml": "apiVersion: v1\nkind: Secret" + sops})
	g.Expect(check(t, nil, "-f", ".")).To(And(exits(0, "b.yaml: not read, as it is encrypted with SOPS"), Not(exits(0, "secret.yaml"))))
	g.Expect(check(t, nil, "-f", ".", "--strict")).To(exits(2, "b.yaml"))
}

func TestAListTooLargeToParseAtOnceReadsLikeASmallOne(t *testing.T) {
	filler := fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": %q}}`, strings.Repeat("x", 1600<<10))
	items := []string{filler}
	for document := range strings.SplitSeq(sample, "---\n") {
		items = append(items, string(must(yaml.YAMLToJSON([]byte(document)))))
	}
	joined := strings.Join(append(items, filler), ",\n")
	list := `{"apiVersion": "v1", "items": [` + joined + `], "kind": "List"}`
	for name, text := range map[string]string{
		"JSON": list, "an array": "[" + joined + "]", "a run": strings.ReplaceAll(joined, "},\n", "}\n"), "YAML": string(must(yaml.JSONToYAML([]byte(list)))),
	} {
		NewWithT(t).Expect(checkText(t, text)).To(Equal(checkText(t, sample)), name)
	}
	NewWithT(t).Expect(checkText(t, list[:len(list)-100])).To(exits(2), "a dump that was cut short")
}

func TestInputPastALimitIsRefused(t *testing.T) {
	nested := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		nested += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	for name, c := range map[string]struct{ text, want string }{
		"a long text, repeated": {"a: &a " + strings.Repeat("x", 100<<10) + "\nb: [" + strings.Repeat("*a, ", 20_000) + "]", "aliases"},
		"aliases of aliases":    {nested, "aliases"},
		"an alias of itself":    {"a: &a [*a]", "aliases"},
		"one huge object":       {poolAt("w", v131, "x: "+strings.Repeat("x", 3<<20)), "limit of 3 MiB"},
		"one huge JSON object":  {`{"apiVersion": "cluster.x-k8s.io/v1beta2", "x": "` + strings.Repeat("x", 4<<20) + `"}`, "limit of 3 MiB"},
		"problems without end":  {strings.Repeat("\t[\n---\n", 1100), "there are more problems"},
	} {
		NewWithT(t).Expect(checkText(t, fixed+"\n---\n"+c.text)).To(exits(2, c.want), name)
	}
	ordinary := strings.Replace(strings.Replace(fixed, "version: v1.31.2", "version: v1.31.2\n  x: &a {b: c}\n  y: *a", 1), "replicas: 3", "replicas: &n 3\n  minReadySeconds: *n", 1)
	NewWithT(t).Expect(checkText(t, ordinary)).To(exits(0))
}
