package manifest

import (
	"bytes"
	"cmp"
	"fmt"

	yamlv3 "go.yaml.in/yaml/v3"
)

// These keep the reader within 1 GiB, whatever it is given.
const (
	// MaxBytes is the most input that is read, over all files.
	MaxBytes = 512 << 20
	// maxObjectBytes is an API server's own limit on a request. Only a list may be larger.
	maxObjectBytes = 3 << 20
	// maxAliasGrowth is how many times larger its aliases may make a YAML document.
	maxAliasGrowth = 100
	// These two bound the objects that bear on the checks, and what is kept of them, as JSON.
	maxObjects   = 200_000
	maxKeptBytes = 128 << 20
	maxProblems  = 1000
	// maxOverlayBytes is the most that kustomize reads for one overlay. It needs far more time and memory for a byte than we do.
	maxOverlayBytes = 16 << 20
	// maxUnrelated is how many documents that cannot bear on the checks are parsed, which serves only to report broken ones.
	maxUnrelated = 10_000
)

var (
	// ErrTooLarge means that the input is past MaxBytes.
	ErrTooLarge = fmt.Errorf("the input is larger than the limit of %d MiB", MaxBytes>>20)

	errOverlayTooLarge = fmt.Errorf("the overlay is larger than the limit of %d MiB; render it first, and check the output", maxOverlayBytes>>20)
	errObjectTooLarge  = fmt.Errorf("it has an object that is larger than the limit of %d MiB, which no API server would take", maxObjectBytes>>20)
	errTooManyObjects  = fmt.Errorf("the input has more of Cluster API's objects than the limit of %d, or of %d MiB; check it in parts", maxObjects, maxKeptBytes>>20)
)

func (in *Input) full() bool { return in.objects > maxObjects || in.kept > maxKeptBytes }

// checkAliases refuses a document whose aliases would make it huge. The YAML library's own guard counts nodes, and so lets a long
// text be repeated without end.
func checkAliases(document []byte) error {
	var root yamlv3.Node
	// A document that does not parse is reported by the parser that comes next.
	if !bytes.ContainsRune(document, '&') || !bytes.ContainsRune(document, '*') || yamlv3.Unmarshal(document, &root) != nil {
		return nil
	}
	limit, sizes := min(maxObjectBytes*2, maxAliasGrowth*len(document)), map[*yamlv3.Node]int{}
	var size func(*yamlv3.Node) int
	size = func(node *yamlv3.Node) int {
		if node.Alias != nil {
			// An anchor comes before its aliases, so one with no size yet contains itself.
			return cmp.Or(sizes[node.Alias], limit+1)
		}
		total := len(node.Value) + 2
		for _, child := range node.Content {
			total = min(total+size(child), limit+1)
		}
		if node.Anchor != "" {
			sizes[node] = total
		}
		return total
	}
	if size(&root) > limit {
		return fmt.Errorf("its YAML aliases would make it more than %d times as large, or larger than any Kubernetes object", maxAliasGrowth)
	}
	return nil
}
