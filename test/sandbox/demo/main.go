// Command demo starts the sandbox, and either tells the add-on's story in it or leaves it running.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/onsi/gomega"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

func main() {
	flags := flag.NewFlagSet("demo", flag.ExitOnError)
	stay := flags.Bool("stay", false, "Leave the sandbox running for kubectl, until interrupted.")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.
	ctrl.SetLogger(logr.Discard())

	// SIGPIPE too, or `make demo | head` would leave the servers running.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, *stay)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

// failure carries a failed expectation out of the story.
type failure string

func run(ctx context.Context, stay bool) (err error) {
	began := time.Now()
	progress := func(step string) { fmt.Printf("[%3.0fs] %s\n", time.Since(began).Seconds(), step) }
	s, err := sandbox.Start(ctx, sandbox.Options{CoreGates: sandbox.Instead, Progress: progress})
	if err != nil {
		return err
	}
	defer func() {
		progress("cleaning up")
		err = errors.Join(err, s.Stop())
	}()
	progress("starting the add-on, in place of Cluster API's built-in checks")
	manager, err := s.StartManager(ctx, sandbox.ManagerOptions{Gates: sandbox.AllGates})
	if err != nil {
		return err
	}
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = errors.New(string(r))
		default:
			err = fmt.Errorf("panic: %v", r)
		}
		err = errors.Join(err, manager.Stop())
	}()

	g := gomega.NewGomega(func(message string, _ ...int) { panic(failure(message)) })
	n := narrator{drive.New(ctx, g, s, "default")}
	if stay {
		n.playground()
		<-ctx.Done()
		return nil
	}
	for _, chapter := range story {
		chapter(n)
	}
	fmt.Println("\nThat is all. `make sandbox` leaves such a cluster running for you.")
	return nil
}
