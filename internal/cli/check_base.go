package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/preflight/declared"
	"github.com/capi-preflight/cluster-api-preflight/preflight/manifest"
	"github.com/capi-preflight/cluster-api-preflight/preflight/rollout/schedule"
)

// readSide reads one cluster on one side of a change. The result is zero, or Missing, for one that is not there.
type readSide func(context.Context, client.ObjectKey) (declared.Side, error)

func (a *app) declaredReader(input *manifest.Input) (readSide, error) {
	reader, err := a.reader(input.Snapshot, a.manager)
	reader.Declared = true
	inventory := input.Inventory()
	return func(ctx context.Context, key client.ObjectKey) (side declared.Side, err error) {
		side.Contents, side.Inventory = input.Contents, inventory
		if side.Cluster, err = reader.Cluster(ctx, key); err != nil || !side.HasTopology() {
			return side, err
		}
		if class := (&clusterv1.ClusterClass{}); input.Snapshot.Get(ctx, side.Object.GetClassKey(), class) == nil {
			side.Class = class
		}
		return side, nil
	}, err
}

// A base is the state before a change.
type base struct {
	read readSide
	// files is nil for a management cluster. all has what its clusters share, and no cluster.
	files *manifest.Input
	all   declared.Side
	// objects has its policies.
	objects client.Reader
	// clusters are all that it declares. A management cluster has none here, since manifests need not mention all of its clusters.
	clusters []client.ObjectKey
	// touched are those of a management cluster that the input changes without declaring them.
	touched []client.ObjectKey
	// minors is set where the earlier stages are known as they run now.
	minors schedule.Minors
}

func sideOf(files *manifest.Input) declared.Side {
	return declared.Side{Contents: files.Contents, Inventory: files.Inventory()}
}

// addProblemsOfBase fails nothing, since the change may be the repair.
func (r *checkReport) addProblemsOfBase(problems []string) {
	for _, problem := range problems {
		r.Notes = append(r.Notes, "in the base, so no step from it is judged: "+problem)
	}
}

// addNew lists the pools of a cluster that the base lacks, unless that may be for a fault of the base.
func (r *checkReport) addNew(c declared.Side, from *base) {
	r.Notes = append(r.Notes, fmt.Sprintf("Cluster %s is not in the base, so it is judged as a new cluster, with no step", c.Key))
	if from.files == nil || len(from.files.Problems) == 0 {
		r.addStep(declared.New(c))
	}
}

// readBase returns nil if no base was asked for.
func (a *app) readBase(ctx context.Context, o checkOptions, input *manifest.Input, report *checkReport) (*base, error) {
	switch {
	case o.live:
		report.Basis = "the step from the management cluster"
		return a.readLive(ctx, input, report)
	case slices.Contains(o.paths, "-") && (o.baseRef != "" || slices.Contains(o.base, "-")):
		return nil, errors.New("standard input has no base of its own; render the old state into a file, and give that with --base")
	case o.baseRef != "":
		report.Basis = "the step from " + o.baseRef
		return a.readCommit(ctx, o, input, report)
	case len(o.base) == 0:
		return nil, nil
	}
	report.Basis = "the step from " + strings.Join(o.base, ", ")
	old, err := a.load(o.base, o.exclude, "")
	if err != nil {
		return nil, fmt.Errorf("reading the base: %w", err)
	}
	report.addProblemsOfBase(old.Problems)
	read, err := a.declaredReader(old)
	return &base{read: read, files: old, all: sideOf(old), objects: old.Snapshot, clusters: old.Snapshot.Clusters()}, err
}

// readCommit looks for a cluster at the same paths, and then in the files that have gone or changed since, from which it may have moved.
func (a *app) readCommit(ctx context.Context, o checkOptions, input *manifest.Input, report *checkReport) (*base, error) {
	dir, err := os.MkdirTemp("", "preflight-base-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	tree, err := checkOut(ctx, o.baseRef, o.paths, dir)
	if err != nil {
		return nil, err
	}
	old, err := a.load(tree.paths, o.exclude, dir)
	if err != nil {
		return nil, fmt.Errorf("reading the base: %w", err)
	}
	report.addProblemsOfBase(tree.named(old.Problems))
	wider := old
	if slices.ContainsFunc(input.Snapshot.Clusters(), func(key client.ObjectKey) bool { return old.Snapshot.Get(ctx, key, &clusterv1.Cluster{}) != nil }) {
		if wider, err = a.load(slices.Concat(tree.paths, tree.changed), o.exclude, dir); err != nil {
			return nil, fmt.Errorf("reading the files that have changed since the base: %w", err)
		}
	}
	read, errSame := a.declaredReader(old)
	readMoved, errMoved := a.declaredReader(wider)
	return &base{files: old, all: sideOf(old), objects: wider.Snapshot, clusters: old.Snapshot.Clusters(), read: func(ctx context.Context, key client.ObjectKey) (declared.Side, error) {
		if side, err := read(ctx, key); err != nil || !side.Missing {
			return side, err
		}
		return readMoved(ctx, key)
	}}, errors.Join(errSame, errMoved)
}
