package inspector

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/api"
	prometheus "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/transport"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/inspect"
)

// alerts compares what fires now with what fired, or was about to, when the rollout began. It goes by Prometheus's own record of that, since
// the time that an alert gives for its start is lost in a restart.
func (in *inspection) alerts(ctx context.Context) error {
	query, err := in.prometheus(ctx)
	if err != nil {
		return err
	}
	firing, err := query(`ALERTS{alertstate="firing",`+in.Alerts.Selector+`}`, time.Time{})
	if err != nil || len(firing) == 0 {
		return err
	}
	before, anything := firing, firing
	if !in.Since.IsZero() {
		if before, err = query(`ALERTS{`+in.Alerts.Selector+`}`, in.Since); err != nil {
			return err
		}
		if anything, err = query(`count({__name__=~"up|ALERTS"})`, in.Since); err != nil {
			return err
		}
	}
	if len(anything) == 0 {
		return errors.New("alerts are firing, and it has no data from before the rollout to show whether they are new")
	}
	for _, alert := range firing {
		f := inspect.Finding{
			Check: v1alpha1.AlertsInspection, Result: inspect.Fail, Object: "alert " + alert.String(), Reason: "began after the rollout did",
			Fix: "Follow its runbook, or leave it out in the selector",
		}
		if slices.ContainsFunc(before, alert.Equal) {
			f.Result, f.Reason, f.Fix = inspect.Warn, "was firing already", "That does not count against the rollout"
		}
		in.Add(f)
	}
	return nil
}

// prometheus returns a function that gives the labels of a query's result, without the alert's state. A zero time is the server's present.
func (in *inspection) prometheus(ctx context.Context) (func(query string, at time.Time) ([]model.LabelSet, error), error) {
	authorized, err := transport.New(&transport.Config{BearerToken: in.access.AlertsToken, TLS: transport.TLSConfig{CAData: in.access.AlertsCA}})
	if err != nil {
		return nil, err
	}
	server, err := api.NewClient(api.Config{Address: in.Alerts.URL, Client: &http.Client{
		Transport: authorized, Timeout: requestTimeout,
		// The token would go along.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}})
	return func(query string, at time.Time) (found []model.LabelSet, err error) {
		value, warnings, err := prometheus.NewAPI(server).Query(ctx, query, at)
		if err == nil && len(warnings) > 0 {
			err = fmt.Errorf("its answer may be partial: %v", warnings)
		}
		samples, _ := value.(model.Vector)
		for _, sample := range samples {
			delete(sample.Metric, "alertstate")
			delete(sample.Metric, model.MetricNameLabel)
			found = append(found, model.LabelSet(sample.Metric))
		}
		return found, err
	}, err
}
