package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// TryAPIServer starts the API server of another Kubernetes with some arguments, and stops it once it is healthy. The error has its log.
func TryAPIServer(ctx context.Context, version string, arguments ...string) (err error) {
	s := &Sandbox{}
	defer func() { err = errors.Join(err, s.Stop()) }()
	if err := s.prepare(ctx); err != nil {
		return err
	}
	var log bytes.Buffer
	plane := &envtest.ControlPlane{Etcd: &envtest.Etcd{StartTimeout: time.Minute}}
	server := plane.GetAPIServer()
	server.Err, server.StartTimeout, server.StopTimeout = &log, 2*time.Minute, time.Minute
	for _, argument := range arguments {
		name, value, _ := strings.Cut(strings.TrimPrefix(argument, "--"), "=")
		server.Configure().Set(name, value)
	}
	var errEtcd, errServer error
	plane.Etcd.Path, errEtcd = s.tethered(s.Paths.Server("etcd"))
	server.Path, errServer = s.tethered(filepath.Join(s.Paths.Bin("kubernetes-"+version), "kube-apiserver"))
	if err := errors.Join(errEtcd, errServer); err != nil {
		return err
	}
	if err := plane.Start(); err != nil {
		return fmt.Errorf("%w: %s", err, &log)
	}
	return plane.Stop()
}
