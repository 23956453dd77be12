package telemetry

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
)

// dryRunLabel tells what a dry run would have done from what was done, in metrics and logs.
const dryRunLabel = "dry_run"

// Directive is what tells one directive's series and log lines from another's.
type Directive struct {
	// Zone is empty for repeat_submit.
	Zone   string
	DryRun bool
}

// For returns a reporter whose log lines say whether the directive is a dry run.
func (r Reporter) For(d Directive) Reporter {
	r.Log = r.Log.With(zap.Bool(dryRunLabel, d.DryRun))
	return r
}

// Results is one directive's part of a counter, with a series for each result.
type Results struct {
	series *prometheus.CounterVec
	// known spares requests the look-up by labels. It does not change.
	known map[string]prometheus.Counter
}

// Clicks returns the series of clicks_total for a click_limit.
func (m *Metrics) Clicks(d Directive, results []string) Results {
	return newResults(m.clicks.MustCurryWith(prometheus.Labels{"zone": d.Zone}), d, results)
}

// Submissions returns the series of submissions_total for a repeat_submit.
func (m *Metrics) Submissions(d Directive, results []string) Results {
	return newResults(m.submissions, d, results)
}

// Outcome returns a series of outcomes_total for a repeat_submit.
func (m *Metrics) Outcome(d Directive, outcome checker.State) prometheus.Counter {
	return m.outcomes.WithLabelValues(strconv.FormatBool(d.DryRun), outcome.String())
}

// newResults shows each result at zero, since Prometheus sees no rise in a series that begins at 1.
func newResults(counter *prometheus.CounterVec, d Directive, results []string) Results {
	r := Results{
		series: counter.MustCurryWith(prometheus.Labels{dryRunLabel: strconv.FormatBool(d.DryRun)}),
		known:  make(map[string]prometheus.Counter, len(results)),
	}
	for _, result := range results {
		r.known[result] = r.series.WithLabelValues(result)
	}
	return r
}

// Of returns the series of a result.
func (r Results) Of(result string) prometheus.Counter {
	if counter, ok := r.known[result]; ok {
		return counter
	}
	return r.series.WithLabelValues(result)
}
