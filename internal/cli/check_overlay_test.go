package cli

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
)

func poolVersionPatch(version string) string {
	return "apiVersion: cluster.x-k8s.io/v1beta2\nkind: MachineDeployment\nmetadata: {name: w}\nspec:\n  template: {spec: {version: " + version + "}}\n"
}

func TestOverlaysAreRenderedOnBothSides(t *testing.T) {
	g := NewWithT(t)
	inDir(t, map[string]string{
		"base/a.yaml": clusterAt(v131) + poolAt("w", v131), "base/kustomization.yaml": "resources: [a.yaml]",
		"clusters/prod/kustomization.yaml": "{namespace: prod, resources: [../../base], patches: [{path: version.yaml}]}", "clusters/prod/version.yaml": poolVersionPatch(v131),
		"clusters/test/Kustomization": "{namespace: test, bases: [../../base]}",
		"apps/kustomization.yaml":     "{resources: [web.yaml], patches: [{path: web.yaml, target: {kind: '('}}]}", "apps/web.yaml": "{apiVersion: v1, kind: Service}",
	})
	commitAll(t)
	g.Expect(check(t, nil, "-f", ".", "--strict")).To(exits(0, "prod/w (v1.31.0): base/a.yaml", "test/w", "2 pools checked"), "neither a base nor a patch is read by itself")
	g.Expect(check(t, nil, "-f", "base")).To(exits(0, "default/w"))

	writeFiles(t, map[string]string{"clusters/prod/version.yaml": poolVersionPatch(v132)})
	g.Expect(check(t, nil, "-f", "clusters", "--base-ref", "HEAD", "-o", "github")).To(exits(1, "::error file=clusters/prod/version.yaml,line=5,", "w: from v1.31.0 to v1.32.0"))
	writeFiles(t, map[string]string{"base/a.yaml": clusterAt(v133) + poolAt("w", v133)})
	t.Chdir("clusters")
	g.Expect(check(t, nil, "-f", "test", "--base-ref", "HEAD", "-o", "github")).To(exits(1, "::error file=../base/a.yaml,line=11,", "cannot skip a minor"))
}

func TestAnOverlayFetchesNothingRunsNothingAndStaysInItsRepository(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer server.Close()
	outside := filepath.Join(t.TempDir(), "outside.yaml")
	NewWithT(t).Expect(os.WriteFile(outside, []byte(poolAt("outside", v131)), 0o600)).To(Succeed())
	const plugin = "apiVersion: example.invalid/v1\nkind: X\nmetadata: {name: x, annotations: {config.kubernetes.io/function: 'exec: {path: ./run.sh}'}}"
	for name, c := range map[string]struct {
		kustomization string
		want, strict  types.GomegaMatcher
	}{
		"a remote file":       {"resources: [a.yaml, " + server.URL + "/x.yaml]", exits(0, "rendered without", "1 pool checked"), exits(2, "a part of it was left out")},
		"a remote repository": {"resources: [a.yaml, '" + server.URL + "/org/repo//dir?ref=main']", exits(0, "rendered without"), exits(2)},
		"a remote patch":      {"resources: [a.yaml]\npatches: [{path: '" + server.URL + "/x.yaml'}]", exits(2, "check fetches nothing"), exits(2)},
		"a Helm chart":        {"resources: [a.yaml]\nhelmCharts: [{name: cni, repo: '" + server.URL + "'}]", exits(0, `the Helm chart "cni"`), exits(2)},
		"a generator plugin":  {"resources: [a.yaml]\ngenerators: [plugin.yaml]", exits(0, "without its generator plugins"), exits(0)},
		"a transformer":       {"resources: [a.yaml]\ntransformers: [plugin.yaml]", exits(2, "cannot be rendered"), exits(2)},
		"a file outside":      {"resources: [a.yaml, " + outside + "]", exits(2, "outside the repository"), exits(2)},
		"a link outside":      {"resources: [a.yaml, link]", exits(2, "outside the repository"), exits(2)},
		"itself":              {"resources: [a.yaml, .]", exits(2, "cycle"), exits(2)},
		"aliases":             {"resources: [a.yaml, aliases.txt]", exits(2, "aliases"), exits(2)},
		"a missing file":      {"resources: [a.yaml, b.yaml]", exits(2, "k/kustomization.yaml: it cannot be rendered", "b.yaml"), exits(2)},
		"a file not listed":   {"resources: []\nnamespace: x", exits(2, "k/a.yaml: not read", "nothing to check"), exits(2)},
		"files not in Git": {
			"resources: [a.yaml]\nsecretGenerator: [{name: s, files: [absent]}]\nconfigMapGenerator: [{name: c, envs: [absent.env], files: [key=absent]}]\n" +
				"patches: [{patch: '{apiVersion: v1, kind: Secret, metadata: {name: s, labels: {a: b}}}'}]", exits(0, "1 pool checked"), exits(0),
		},
		"a version from a generator": {
			"resources: [a.yaml]\nconfigMapGenerator: [{name: c, envs: [cluster.env]}]\n" +
				"replacements: [{source: {name: c, fieldPath: data.VERSION}, targets: [{select: {kind: MachineDeployment}, fieldPaths: [spec.template.spec.version]}]}]",
			exits(1, "default/w (v1.32.0): k/cluster.env"), exits(1),
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			inDir(t, map[string]string{
				"k/kustomization.yaml": c.kustomization, "k/a.yaml": "\uFEFF" + strings.ReplaceAll(clusterAt(v131)+poolAt("w", v131), "\n", "\r\n"), "k/plugin.yaml": plugin,
				"k/run.sh": "#!/bin/sh\ntouch ran", "k/cluster.env": "VERSION=" + v132, "k/aliases.txt": "a: &a [*a]",
			})
			g.Expect(os.Chmod("k/run.sh", 0o700)).To(Succeed())
			g.Expect(os.Symlink(outside, "k/link")).To(Succeed())
			g.Expect(check(t, nil, "-f", "k")).To(And(c.want, Not(HaveField("Stdout", ContainSubstring("default/outside")))))
			g.Expect(check(t, nil, "-f", "k", "--strict")).To(c.strict)
			g.Expect(requests.Load()).To(BeZero())
			g.Expect("k/ran").NotTo(BeAnExistingFile())
		})
	}
}
