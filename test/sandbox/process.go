package sandbox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/apimachinery/pkg/util/wait"
)

const loopback = "127.0.0.1"

// Process is a program that can be killed and started again.
type Process struct {
	Path string
	Args []string
	// Log is the path of its output, over all its lives.
	Log string

	// health and metrics are addresses, or empty.
	health, metrics string
	sandbox         *Sandbox
	cmd             *exec.Cmd
	exited          chan struct{}
}

func (s *Sandbox) newProcess(name, path string, args ...string) *Process {
	return &Process{Path: path, Args: args, Log: filepath.Join(s.Dir, name+".log"), sandbox: s}
}

// newManagerProcess passes the flags that Cluster API's manager and ours share.
func (s *Sandbox) newManagerProcess(name, path, kubeconfig string, webhookPort int, certDir string, args ...string) *Process {
	health, metrics := address(freePort()), address(freePort())
	p := s.newProcess(name, path, append([]string{
		"--kubeconfig=" + kubeconfig, "--webhook-port=" + strconv.Itoa(webhookPort), "--webhook-cert-dir=" + certDir,
		"--health-addr=" + health, "--diagnostics-address=" + metrics, "--insecure-diagnostics",
	}, args...)...)
	p.health, p.metrics = health, metrics
	return p
}

// Start returns once the process is ready.
func (p *Process) Start(ctx context.Context) error {
	log, err := os.OpenFile(p.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	script, err := p.sandbox.tethered(p.Path)
	if err != nil {
		return err
	}
	cmd := exec.Command(script, p.Args...)
	cmd.Stdout, cmd.Stderr = log, log
	// Its own group keeps Ctrl-C from it, so that Stop can end things in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // Being killed is its usual end.
		close(exited)
	}()
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 3*time.Minute, true, func(ctx context.Context) (bool, error) {
		if !p.Running() {
			return false, fmt.Errorf("%s exited:\n%s", filepath.Base(p.Path), p.Tail())
		}
		return p.Ready(ctx), nil
	})
}

// Running reports whether the process is alive.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// Ready asks the process's readiness probe, if it has one.
func (p *Process) Ready(ctx context.Context) bool {
	return p.health == "" || get(ctx, "http://"+p.health+"/readyz", func(*http.Response) error { return nil }) == nil
}

// Kill ends the process with no chance to clean up.
func (p *Process) Kill() error {
	if p.Running() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL) // It can only have exited by itself.
		<-p.exited
	}
	return nil
}

// PID returns the id of the running process.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Tail returns the end of the process's log.
func (p *Process) Tail() string {
	log, _ := os.ReadFile(p.Log)
	return string(log[max(0, len(log)-4000):])
}

// Metrics is one scrape.
type Metrics map[string]*dto.MetricFamily

// MetricsAddress returns where the process serves them.
func (p *Process) MetricsAddress() string { return p.metrics }

// Metrics scrapes the process.
func (p *Process) Metrics(ctx context.Context) (metrics Metrics, err error) {
	err = get(ctx, "http://"+p.metrics+"/metrics", func(r *http.Response) (err error) {
		parser := expfmt.NewTextParser(model.UTF8Validation)
		metrics, err = parser.TextToMetricFamilies(r.Body)
		return err
	})
	return metrics, err
}

// Series returns the series of a metric that have the labels, given as name, value, name, value.
func (m Metrics) Series(name string, labels ...string) []*dto.Metric {
	var matching []*dto.Metric
	for _, series := range m[name].GetMetric() {
		matched := 0
		for _, label := range series.GetLabel() {
			for i := 0; i < len(labels); i += 2 {
				if label.GetName() == labels[i] && label.GetValue() == labels[i+1] {
					matched += 2
				}
			}
		}
		if matched == len(labels) {
			matching = append(matching, series)
		}
	}
	return matching
}

// Sum adds up the values, or a histogram's counts, of the series that Series returns.
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
	for _, s := range m.Series(name, labels...) {
		sum += s.GetCounter().GetValue() + s.GetGauge().GetValue() + float64(s.GetHistogram().GetSampleCount())
	}
	return sum
}

func get(ctx context.Context, url string, read func(*http.Response) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	return read(response)
}

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

var (
	firstPort  = rand.IntN(portCount)
	portsGiven atomic.Int32
)

const lowestPort, portCount = 12000, 20000

// FreeAddress returns one on loopback, for a server that a test starts.
func FreeAddress() string { return address(freePort()) }

// freePort picks from below the kernel's ephemeral range. A port from that range could be given to
// an outgoing connection before its process listens, or while it is down.
func freePort() int {
	for {
		port := lowestPort + (firstPort+int(portsGiven.Add(1)))%portCount
		if listener, err := net.Listen("tcp", address(port)); err == nil {
			_ = listener.Close()
			return port
		}
	}
}
