package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/capi-preflight/cluster-api-preflight/preflight/manifest"
)

// oldTree is a commit, written out whole, since an overlay may take its files from anywhere in it.
type oldTree struct {
	ref string
	// roots has the copy of each repository.
	roots []string
	// paths are the copies of those that were given and existed then, and changed those of the manifests that have changed or gone since.
	paths, changed []string
}

// checkOut leaves the user's index and files alone.
func checkOut(ctx context.Context, ref string, paths []string, into string) (*oldTree, error) {
	tree, copies := &oldTree{ref: ref}, map[string]string{}
	for _, path := range paths {
		dir, name := path, "."
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			dir, name = filepath.Split(path)
		}
		g := &git{dir: dir}
		inTree := filepath.Join(g.run(ctx, "rev-parse", "--show-prefix"), name)
		g.dir = g.run(ctx, "rev-parse", "--show-toplevel")
		if copies[g.dir] == "" {
			copies[g.dir] = filepath.Join(into, strconv.Itoa(len(copies)))
			tree.copy(ctx, g, copies[g.dir])
		}
		if g.err != nil {
			return nil, fmt.Errorf("reading %s at %s (has that commit been fetched?): %w", path, ref, g.err)
		}
		if _, err := os.Stat(filepath.Join(copies[g.dir], inTree)); err == nil {
			tree.paths = append(tree.paths, filepath.Join(copies[g.dir], inTree))
		}
	}
	return tree, nil
}

func (t *oldTree) copy(ctx context.Context, g *git, root string) {
	t.roots = append(t.roots, root)
	commit := g.run(ctx, "rev-parse", "--verify", "--end-of-options", t.ref+"^{commit}")
	changed := strings.Split(g.run(ctx, "--no-optional-locks", "diff", "--name-only", "--no-renames", "--diff-filter=DM", "-z", commit, "--"), "\x00")
	g.env = []string{"GIT_INDEX_FILE=" + root + ".index", "GIT_LFS_SKIP_SMUDGE=1"}
	g.run(ctx, "read-tree", commit)
	g.run(ctx, "checkout-index", "--all", "--prefix="+root+string(filepath.Separator))
	for _, file := range slices.DeleteFunc(changed, func(file string) bool { return !manifest.IsManifest(file) }) {
		if info, err := os.Lstat(filepath.Join(root, file)); err == nil && info.Mode().IsRegular() {
			t.changed = append(t.changed, filepath.Join(root, file))
		}
	}
}

// named has messages call a file as Git does: main:clusters/a.yaml.
func (t *oldTree) named(messages []string) (named []string) {
	for _, message := range messages {
		for _, root := range t.roots {
			message = strings.ReplaceAll(message, root+string(filepath.Separator), t.ref+":")
		}
		named = append(named, message)
	}
	return named
}

// git runs commands until one fails.
type git struct {
	dir string
	env []string
	err error
}

func (g *git) run(ctx context.Context, args ...string) string {
	if g.err != nil {
		return ""
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir, cmd.Stderr, cmd.Env = g.dir, &stderr, append(os.Environ(), g.env...)
	out, err := cmd.Output()
	if err != nil {
		g.err = fmt.Errorf("%w: %s", err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSuffix(string(out), "\n")
}
