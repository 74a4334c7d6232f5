package sandbox

import (
	"context"
	"io"
	"net"
)

// service stands in for a Kubernetes Service: it hands each connection to a replica that is ready.
type service struct {
	listener net.Listener
	replicas []*Process
	ports    []int
}

func startService(port int, replicas []*Process, ports []int) (*service, error) {
	listener, err := net.Listen("tcp", address(port))
	if err != nil {
		return nil, err
	}
	s := &service{listener: listener, replicas: replicas, ports: ports}
	go func() {
		for turn := 0; ; turn++ {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.forward(conn, turn)
		}
	}()
	return s, nil
}

func (s *service) stop() { _ = s.listener.Close() }

func (s *service) forward(conn net.Conn, turn int) {
	defer conn.Close()
	for i := range s.replicas {
		i = (i + turn) % len(s.replicas)
		if !s.replicas[i].Ready(context.Background()) {
			continue
		}
		backend, err := net.Dial("tcp", address(s.ports[i]))
		if err != nil {
			continue
		}
		go func() {
			_, _ = io.Copy(backend, conn)
			_ = backend.Close()
		}()
		_, _ = io.Copy(conn, backend)
		return
	}
}
