package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/declared"
	"github.com/capi-preflight/cluster-api-preflight/preflight/manifest"
	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// readSide reads one cluster on one side of a change. The result is zero, or Missing, for one that is not there.
type readSide func(context.Context, client.ObjectKey) (declared.Side, error)

func (a *app) declaredReader(snapshot *observe.Snapshot) (readSide, error) {
	reader, err := a.reader(snapshot)
	reader.Declared = true
	return func(ctx context.Context, key client.ObjectKey) (side declared.Side, err error) {
		if side.Cluster, err = reader.Cluster(ctx, key); err != nil || !side.Object.Spec.Topology.IsDefined() {
			return side, err
		}
		if class := (&clusterv1.ClusterClass{}); snapshot.Get(ctx, side.Object.GetClassKey(), class) == nil {
			side.Class = class
		}
		return side, nil
	}, err
}

// readBase returns nil if no base was asked for.
func (a *app) readBase(ctx context.Context, o checkOptions, input *manifest.Input, report *checkReport) (readSide, error) {
	paths, name := o.base, func(problem string) string { return "in the base: " + problem }
	switch {
	case o.live:
		report.Basis = "the step from the management cluster"
		return a.readLive(ctx, input)
	case slices.Contains(o.paths, "-") && (o.baseRef != "" || slices.Contains(o.base, "-")):
		return nil, errors.New("standard input has no base of its own; render the old state into a file, and give that with --base")
	case o.baseRef != "":
		dir, err := os.MkdirTemp("", "preflight-base-")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
		if paths, err = checkOut(ctx, o.baseRef, o.paths, dir); err != nil {
			return nil, err
		}
		name = func(problem string) string {
			return strings.ReplaceAll(problem, dir+string(filepath.Separator), o.baseRef+":")
		}
	case len(o.base) == 0:
		return nil, nil
	}
	report.Basis = "the step from " + cmp.Or(o.baseRef, strings.Join(o.base, ", "))
	base, err := a.load(paths, o.exclude)
	if err != nil {
		return nil, fmt.Errorf("reading the base: %w", err)
	}
	for _, problem := range base.Problems {
		report.Problems = append(report.Problems, name(problem))
	}
	return a.declaredReader(base.Snapshot)
}

// readLive also gives the input what it lacks and the management cluster has: policies, hooks, and all that its pools refer to.
func (a *app) readLive(ctx context.Context, input *manifest.Input) (readSide, error) {
	live, namespaces := map[client.ObjectKey]*observe.Cluster{}, map[string]bool{}
	for _, key := range input.Snapshot.Clusters() {
		namespaces[key.Namespace] = true
	}
	for namespace := range namespaces {
		clusters, listed, err := a.observeIn(ctx, namespace, "")
		if err != nil {
			return nil, err
		}
		for _, obj := range listed.context {
			input.Snapshot.Add(obj)
		}
		for _, c := range clusters {
			live[c.Key] = c
			if class := (&clusterv1.ClusterClass{}); c.Object.Spec.Topology.IsDefined() && input.Snapshot.Get(ctx, c.Object.GetClassKey(), class) != nil {
				if err := a.client.Get(ctx, c.Object.GetClassKey(), class); client.IgnoreNotFound(err) != nil {
					return nil, fmt.Errorf("reading the ClusterClass of %s: %w", c.Key, err)
				}
				input.Snapshot.Add(class)
			}
		}
	}
	return func(_ context.Context, key client.ObjectKey) (declared.Side, error) {
		return declared.Side{Cluster: live[key], Live: true}, nil
	}, nil
}

// checkOut writes some paths of a Git working tree, as they were at a commit, below a directory. It returns those that existed then.
func checkOut(ctx context.Context, ref string, paths []string, into string) (found []string, err error) {
	for _, path := range paths {
		dir, name := path, "."
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			dir, name = filepath.Split(path)
		}
		git := func(args ...string) string {
			if err != nil {
				return ""
			}
			var stderr strings.Builder
			cmd := exec.CommandContext(ctx, "git", append([]string{"--literal-pathspecs"}, args...)...)
			// An index of its own leaves the user's alone.
			cmd.Dir, cmd.Stderr, cmd.Env = dir, &stderr, append(os.Environ(), "GIT_INDEX_FILE="+filepath.Join(into, ".index"))
			out, failure := cmd.Output()
			if failure != nil {
				err = fmt.Errorf("reading %s at %s (has that commit been fetched?): %w: %s", path, ref, failure, strings.TrimSpace(stderr.String()))
			}
			return strings.TrimSpace(string(out))
		}
		commit, inTree := git("rev-parse", "--verify", "--end-of-options", ref+"^{commit}"), filepath.Join(git("rev-parse", "--show-prefix"), name)
		if git("ls-tree", "--full-tree", commit, "--", inTree) != "" {
			git("-C", git("rev-parse", "--show-toplevel"), "--work-tree", into, "restore", "--source", commit, "--", inTree)
			found = append(found, filepath.Join(into, inTree))
		}
	}
	return found, err
}
