package manifest

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/capi-preflight/cluster-api-preflight/preflight"
)

// render adds the objects that an overlay makes.
func (in *Input) render(o *overlay) {
	for _, what := range slices.Compact(slices.Sorted(slices.Values(o.leftOut))) {
		in.Notes = append(in.Notes, fmt.Sprintf("%s: rendered without %s, as check fetches and runs nothing", o.file, what))
		if o.aboutClusters && !strings.HasPrefix(what, generatorPlugins) {
			in.Incomplete = append(in.Incomplete, o.file)
		}
	}
	if !o.aboutClusters {
		return
	}
	files := &overlayFiles{FileSystem: filesys.MakeFsOnDisk(), overlay: o, declared: map[string][]declaration{}}
	resources, err := runKustomize(files, filepath.Dir(o.file))
	if files.isComponent {
		in.Notes = append(in.Notes, o.file+": not read, as it is a Component that no overlay in the input uses")
		return
	}
	if err = errors.Join(files.refused, err); err != nil {
		in.report(o.file, fmt.Errorf("it cannot be rendered: %s", strings.ReplaceAll(err.Error(), o.repository+string(filepath.Separator), "")))
		return
	}
	for _, resource := range resources.Resources() {
		origin, errOrigin := resource.GetOrigin()
		errCleared := resource.SetOrigin(nil)
		text, errText := resource.MarshalJSON()
		values, errValues := parseJSON(text)
		if err := errors.Join(errOrigin, errCleared, errText, errValues); err != nil {
			in.report(o.file, err)
			continue
		}
		at := place{file: o.file}
		if origin != nil && origin.Path != "" {
			at = files.placeOf(values[0].(object), realPath(joinPath(filepath.Dir(realPath(o.file)), origin.Path)))
		}
		in.report(at.file, in.addAll(at, values[0], nil))
	}
}

// rendering is held while kustomize runs, which has global state.
var rendering sync.Mutex

// runKustomize has plugins and Helm turned off. Like Flux, it lets an overlay take files from outside its own directory.
func runKustomize(files filesys.FileSystem, dir string) (_ resmap.ResMap, err error) {
	rendering.Lock()
	defer rendering.Unlock()
	// Kustomize takes a URL wherever it takes a file, and has no option against that.
	defer func(transport http.RoundTripper) { http.DefaultTransport = transport }(http.DefaultTransport)
	http.DefaultTransport = offline{}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("kustomize has failed: %v", cause)
		}
	}()
	options := krusty.MakeDefaultOptions()
	options.LoadRestrictions = types.LoadRestrictionsNone
	return krusty.MakeKustomizer(options).Run(files, dir)
}

type offline struct{}

func (offline) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("check fetches nothing")
}

const generatorPlugins = "its generator plugins"

var looksRemote = regexp.MustCompile(`(?i)://|^git::|^[\w-]+@|^github\.com[/:]`)

// keepLocal takes out of a kustomization all that would be fetched or run, and names it. It also keeps a generator's files from
// mattering, since those are often not in Git.
func keepLocal(k *types.Kustomization, dir string) (leftOut []string) {
	exists := func(path string) bool { _, err := os.Stat(joinPath(dir, path)); return err == nil }
	local := func(entries []string) (kept []string) {
		for _, entry := range entries {
			switch {
			case isInline(entry) || filepath.IsAbs(entry):
				kept = append(kept, entry)
			case looksRemote.MatchString(entry) && !exists(entry):
				leftOut = append(leftOut, preflight.Quote(entry))
			default:
				// Kustomize would clone a directory whose path reads like a repository's.
				kept = append(kept, "./"+entry)
			}
		}
		return kept
	}
	k.Resources, k.Components, k.Transformers = local(k.Resources), local(k.Components), local(k.Transformers)
	for _, chart := range k.HelmCharts {
		leftOut = append(leftOut, "the Helm chart "+preflight.Quote(chart.Name))
	}
	if len(k.Generators) > 0 {
		leftOut = append(leftOut, generatorPlugins)
	}
	k.HelmCharts, k.HelmGlobals, k.Generators, k.Validators = nil, nil, nil, nil

	// A replacement may take a version from a ConfigMap, so the files that are there count.
	missing := func(source string) bool { return !exists(source[strings.Index(source, "=")+1:]) }
	for i := range k.ConfigMapGenerator {
		g := &k.ConfigMapGenerator[i]
		g.FileSources, g.EnvSources = slices.DeleteFunc(g.FileSources, missing), slices.DeleteFunc(g.EnvSources, missing)
	}
	for i := range k.SecretGenerator {
		k.SecretGenerator[i].FileSources, k.SecretGenerator[i].EnvSources = nil, nil
	}
	k.GeneratorOptions = types.MergeGlobalOptionsIntoLocal(k.GeneratorOptions, &types.GeneratorOptions{DisableNameSuffixHash: true})
	return leftOut
}
