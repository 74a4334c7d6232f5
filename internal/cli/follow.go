package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// follow prints a report on one cluster, or on all for "". For as long as describe asks for more, it prints it again on every change.
func (a *app) follow(ctx context.Context, name string, describe func([]*observe.Cluster, *listing) (r report, more bool, err error)) error {
	for last := ""; ; {
		clusters, listed, err := a.observe(ctx, name)
		switch {
		case ctx.Err() != nil && last != "":
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("stopped before the clusters had been read, so their state is unknown: %w", cmp.Or(err, ctx.Err()))
		case err != nil:
			return err
		}
		r, more, err := describe(clusters, listed)
		if err != nil {
			return err
		}
		text, err := a.render(r)
		if err != nil {
			return err
		}
		if text != last {
			if last != "" && a.output != "json" {
				a.printf("--- # %s\n", time.Now().Format(time.TimeOnly))
			}
			a.printf("%s", text)
		}
		last = text
		if !more {
			return nil
		}
		if err := listed.changed(ctx); err != nil {
			return err
		}
	}
}
