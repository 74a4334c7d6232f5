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

func TestAnOverlayMustBeRendered(t *testing.T) {
	g := NewWithT(t)
	inDir(t, map[string]string{
		"base/a.yaml": fixed, "base/kustomization.yaml": "resources: [a.yaml]",
		"prod/kustomization.yaml": "resources: [../base]\npatches: [{path: version.json, target: {kind: MachineDeployment}}]",
		"apps/kustomization.yaml": "resources: [web.yaml]\npatches: [{path: x.yaml}]", "apps/web.yaml": "apiVersion: v1\nkind: Service",
	})
	const advice = "kustomize build prod | clusterctl preflight check -f -"
	g.Expect(check(t, nil, "-f", ".")).To(exits(2, advice))
	g.Expect(check(t, nil, "-f", "prod")).To(exits(2, advice))
	g.Expect(check(t, nil, "-f", "base", "-f", "apps")).To(And(exits(0), Not(exits(0, "kustomize"))), "no patch reaches a cluster")
}

func TestWhatIsNotJudgedIsCountedAndStrictRefusesIt(t *testing.T) {
	g := NewWithT(t)
	elsewhere := strings.NewReplacer("name: a", "name: b", "clusterName: a", "clusterName: b", "spec:\n  version: v1.31.0", "spec: {agentConfig: {version: v1.31.0}}").
		Replace(clusterAt(v131) + poolAt("w", v132))
	g.Expect(checkText(t, fixed+elsewhere)).To(exits(0, "Skipped: MachineDeployment default/w", "2 pools checked, 0 failed, 1 not judged"))
	g.Expect(checkText(t, fixed+elsewhere, "--strict")).To(exits(2, "1 pool could not be judged"))
	g.Expect(checkText(t, fixed, "--strict")).To(exits(0))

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
