// Command removed writes the table of what each minor of Kubernetes has removed, by asking the real programs.
//
// Its arguments are directories of programs, oldest first, each with its minor: 1.29=DIR. A program's help leaves out what is
// deprecated or stable, so the help only supplies names. Something counts as removed when a program that took it refuses it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// failsEarly has the arguments with which a program checks its options, and then ends before it listens anywhere.
var failsEarly = map[string][]string{
	"kube-apiserver":          {"--cert-dir=.", "--advertise-address=192.0.2.1", "--bind-address=127.0.0.1"},
	"kube-controller-manager": {"--secure-port=0", "--kubeconfig=absent"},
	"kube-scheduler":          {"--secure-port=0", "--config=absent"},
	"kubelet":                 {"--config=absent"},
}

// A kind of name can be found in a program's help, and tried.
type kind struct {
	name   string
	inHelp func(help string) []string
	// refused returns those of some names that a program does not know.
	refused func(p program, names []string) []string
}

var kinds = []kind{
	{"flag", matches(`(?m)^\s{2,6}(?:-\w, )?--([a-z][a-z0-9-]+)`), refusedFlags},
	{"feature gate", matches(`(\w+)=true\|false`), refusedGates},
	{"admission plugin", admissionPlugins, refusedPlugins},
}

func matches(pattern string) func(string) []string {
	return func(text string) (names []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			names = append(names, match[1])
		}
		return names
	}
}

func admissionPlugins(help string) []string {
	list := matches(`--enable-admission-plugins .*Comma-delimited list of admission plugins: ([^.]+)\.`)(help)
	return matches(`(\w+)`)(strings.Join(list, " "))
}

type program struct{ path, scratch string }

func (p program) run(args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	cmd := exec.CommandContext(ctx, p.path, slices.Concat(failsEarly[filepath.Base(p.path)], args)...)
	cmd.Dir = p.scratch
	out, err := cmd.CombinedOutput()
	timedOut := ctx.Err() != nil
	cancel()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited || timedOut {
		log.Fatalf("running %s: %v", p.path, err)
	}
	return string(out)
}

func refusedFlags(p program, names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		return !strings.Contains(p.run("--"+name+"=0", "--help"), "unknown flag: --"+name)
	})
}

// refusedGates needs a run for each complaint, since a program stops at its first.
func refusedGates(p program, names []string) (refused []string) {
	for len(names) > 0 {
		out := p.run("--feature-gates=" + strings.Join(names, "=true,") + "=true")
		unknown := matches(`unrecognized feature gate: (\w+)`)(out)
		named := append(matches(`cannot set feature gate (\w+)`)(out), unknown...)
		if len(named) == 0 {
			break
		}
		refused, names = append(refused, unknown...), slices.DeleteFunc(names, func(name string) bool { return slices.Contains(named, name) })
	}
	return refused
}

func refusedPlugins(p program, names []string) []string {
	return matches(`plugin \\?"(\w+)\\?" is unknown`)(p.run("--enable-admission-plugins=" + strings.Join(names, ",")))
}

// madeUp is tried along with the real names. A program that does not refuse it was not asked properly.
const madeUp = "nosuchname"

func main() {
	scratch, err := os.MkdirTemp("", "removed-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(scratch)
	type key struct{ kind, name, minor string }
	components := map[key][]string{}
	for _, component := range slices.Sorted(maps.Keys(failsEarly)) {
		for _, k := range kinds {
			for name, minor := range removals(k, component, scratch) {
				components[key{k.name, name, minor}] = append(components[key{k.name, name, minor}], component)
			}
		}
	}
	var lines []string
	for k, list := range components {
		lines = append(lines, fmt.Sprintf("%s,%s,%s,%s", k.minor, k.kind, k.name, strings.Join(list, " ")))
	}
	slices.Sort(lines)
	fmt.Println("# Generated from the real programs by make removed. Do not edit.\n# The first minor known to refuse it, its kind, its name, and the programs that took it before.")
	fmt.Println(strings.Join(lines, "\n"))
}

// removals returns the minor in which each name went, leaving out those that came back.
func removals(k kind, component, scratch string) map[string]string {
	taken, gone := map[string]bool{}, map[string]string{}
	for _, arg := range os.Args[1:] {
		minor, dir, _ := strings.Cut(arg, "=")
		p := program{filepath.Join(dir, component), scratch}
		listed := k.inHelp(p.run("--help"))
		unlisted := slices.DeleteFunc(slices.Sorted(maps.Keys(taken)), func(name string) bool { return slices.Contains(listed, name) })
		if len(unlisted) > 0 {
			refused := k.refused(p, append(unlisted, madeUp))
			if !slices.Contains(refused, madeUp) {
				log.Fatalf("%s does not refuse a %s that is made up", p.path, k.name)
			}
			for _, name := range refused {
				gone[name] = minor
				delete(taken, name)
			}
		}
		for _, name := range listed {
			taken[name] = true
			delete(gone, name)
		}
	}
	delete(gone, madeUp)
	return gone
}
