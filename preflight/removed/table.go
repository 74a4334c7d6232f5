// Package removed knows the flags, feature gates and admission plugins that each minor of Kubernetes no longer takes, and finds them
// in a kubeadm configuration.
package removed

import (
	_ "embed"
	"encoding/csv"
	"strconv"
	"strings"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Last is the last minor that the table covers.
const Last = 37

// Kind is what a Setting is.
type Kind string

// The kinds.
const (
	Flag            Kind = "flag"
	FeatureGate     Kind = "feature gate"
	AdmissionPlugin Kind = "admission plugin"
)

// Setting is something that is passed to one of Kubernetes' programs.
type Setting struct {
	Program string
	Kind    Kind
	Name    string
}

var (
	//go:embed programs.csv
	fromPrograms string
	//go:embed changelogs.csv
	fromChangelogs string
)

// table panics only if what is embedded is broken.
var table = sync.OnceValue(func() map[Setting]int {
	reader := csv.NewReader(strings.NewReader(fromPrograms + fromChangelogs))
	reader.Comment = '#'
	rows, err := reader.ReadAll()
	utilruntime.Must(err)
	minors := map[Setting]int{}
	for _, row := range rows {
		minor, err := strconv.Atoi(strings.TrimPrefix(row[0], "1."))
		utilruntime.Must(err)
		for program := range strings.FieldsSeq(row[3]) {
			minors[Setting{program, Kind(row[1]), row[2]}] = minor
		}
	}
	return minors
})

// Since returns the first minor that is known to refuse a setting, or 0.
func Since(s Setting) int { return table()[s] }
