package metrics

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// Gauge is a metric whose series a controller reports anew in each pass.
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

type source struct {
	controller string
	cluster    types.NamespacedName
}

// collector holds each controller's latest samples for each cluster. Replacing them whole is what makes series
// go with their objects. A GaugeVec could do that only by searching the whole fleet's series.
type collector struct {
	mu      sync.Mutex
	samples map[source][]Sample
}

var latest = &collector{samples: map[source][]Sample{}}

func init() { metrics.Registry.MustRegister(latest) }

// Publish replaces a controller's samples for a cluster.
func Publish(controller string, cluster types.NamespacedName, samples []Sample) {
	latest.mu.Lock()
	defer latest.mu.Unlock()
	latest.samples[source{controller, cluster}] = samples
	if len(samples) == 0 {
		delete(latest.samples, source{controller, cluster})
	}
}

// Describe sends nothing, as a collector whose series come and go may.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (b *collector) Collect(out chan<- prometheus.Metric) {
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

// PoolLabels returns the values of the labels that name a pool, and then more.
func PoolLabels(pool *observe.Pool, more ...string) []string {
	return append([]string{pool.Cluster.Key.Namespace, pool.Cluster.Key.Name, pool.Ref().Kind, pool.Ref().Name}, more...)
}
