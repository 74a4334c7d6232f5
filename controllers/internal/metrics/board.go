package metrics

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// Gauge is a metric whose series live on the board.
type Gauge struct{ desc *prometheus.Desc }

func newGauge(name, help string, of []string, labels ...string) Gauge {
	return Gauge{prometheus.NewDesc(prefix+name, help, slices.Concat(of, labels), nil)}
}

// Sample is one series of a Gauge.
type Sample struct {
	gauge  Gauge
	labels []string
	value  float64
	since  time.Time
}

// Is returns a sample with a value.
func (g Gauge) Is(value int, labels ...string) Sample {
	return Sample{gauge: g, labels: labels, value: float64(value)}
}

// Since returns a sample whose value is an age, which then grows with no further pass.
func (g Gauge) Since(t time.Time, labels ...string) Sample {
	return Sample{gauge: g, labels: labels, since: t}
}

type posting struct {
	job     string
	cluster types.NamespacedName
}

// board holds each job's latest samples for each cluster. Replacing them whole is what makes series
// go with their objects. A GaugeVec could do that only by searching the whole fleet's series.
type board struct {
	mu      sync.Mutex
	samples map[posting][]Sample
}

var theBoard = &board{samples: map[posting][]Sample{}}

func init() { metrics.Registry.MustRegister(theBoard) }

// Post replaces a job's samples for a cluster.
func Post(job string, cluster types.NamespacedName, samples []Sample) {
	theBoard.mu.Lock()
	defer theBoard.mu.Unlock()
	if theBoard.samples[posting{job, cluster}] = samples; len(samples) == 0 {
		delete(theBoard.samples, posting{job, cluster})
	}
}

// Describe sends nothing, as a collector whose series come and go may.
func (*board) Describe(chan<- *prometheus.Desc) {}

func (b *board) Collect(out chan<- prometheus.Metric) {
	b.mu.Lock()
	all := slices.Collect(maps.Values(b.samples))
	b.mu.Unlock()
	for _, samples := range all {
		for _, s := range samples {
			if !s.since.IsZero() {
				s.value = time.Since(s.since).Seconds()
			}
			out <- prometheus.MustNewConstMetric(s.gauge.desc, prometheus.GaugeValue, s.value, s.labels...)
		}
	}
}
