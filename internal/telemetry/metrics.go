package telemetry

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

const metricPrefix = "caddy_request_guard_"

// Metrics belong to the process, and each config's registry shows them, so a
// reload resets none. No label value comes from a client.
type Metrics struct {
	submissions, outcomes, clicks *prometheus.CounterVec

	RecordsDropped   *prometheus.CounterVec
	RecordsOverflow  *prometheus.CounterVec
	RecordsFolded    *prometheus.CounterVec
	FilesLost        prometheus.Counter
	ClicksAllotted   prometheus.Counter
	StoreErrors      *prometheus.CounterVec
	ResponsesDropped *prometheus.CounterVec

	budgetsFileErrors prometheus.Counter

	all []prometheus.Collector
}

// NewMetrics returns counters at zero.
func NewMetrics() *Metrics {
	m := new(Metrics)
	m.submissions = m.counter("submissions_total", "Requests that repeat_submit decided on.", dryRunLabel, "result")
	m.outcomes = m.counter("outcomes_total", "How the requests that repeat_submit let run ended.", dryRunLabel, "outcome")
	m.clicks = m.counter("clicks_total", "Decisions of click_limit.", dryRunLabel, "zone", "result")
	m.ClicksAllotted = m.counter("clicks_allotted_total",
		"Requests that click_limit passed from an allotment, without a call to Redis.").WithLabelValues()
	m.RecordsDropped = m.counter("records_dropped_total",
		"Requests whose counts were lost because their store stayed away.", "zone")
	m.RecordsOverflow = m.counter("records_overflow_total",
		"Requests counted under the overflow user of a full zone.", "zone")
	m.RecordsFolded = m.counter("records_folded_users_total",
		"Users whose records were folded into the overflow user of a full zone.", "zone")
	m.FilesLost = m.counter("files_lost_total", "Files that were deleted or replaced while in use.").WithLabelValues()
	m.StoreErrors = m.counter("store_errors_total", "Calls to a store that failed.", "holds", "store")
	m.budgetsFileErrors = m.StoreErrors.WithLabelValues(string(Budgets), "file")
	m.ResponsesDropped = m.counter("responses_dropped_total",
		"Responses that a store dropped, or did not take, for lack of room.", "store")
	return m
}

func (m *Metrics) counter(name, help string, labels ...string) *prometheus.CounterVec {
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help}, labels)
	m.all = append(m.all, counter)
	return counter
}

// AddGauge adds a gauge that calls read at each scrape. It must come before any Register.
func (m *Metrics) AddGauge(name, help string, labels prometheus.Labels, read func() int64) {
	m.gauge(name, help, labels, func() float64 { return float64(read()) })
}

// Bound is something of which the whole process may use only so much.
type Bound interface {
	Used() int64
	Capacity() int64
}

// AddBound adds a series of bound_used_ratio, so that an alert need not know the
// capacity, which a config may change. It must come before any Register.
func (m *Metrics) AddBound(by string, bound Bound) {
	ratio := func() float64 { return float64(bound.Used()) / float64(bound.Capacity()) }
	m.gauge("bound_used_ratio", "How much of a bound is in use, from 0 to 1.", prometheus.Labels{"by": by}, ratio)
}

func (m *Metrics) gauge(name, help string, labels prometheus.Labels, read func() float64) {
	options := prometheus.GaugeOpts{Name: metricPrefix + name, Help: help, ConstLabels: labels}
	m.all = append(m.all, prometheus.NewGaugeFunc(options, read))
}

// Register shows the metrics in a config's registry.
func (m *Metrics) Register(registry prometheus.Registerer) (err error) {
	for _, collector := range m.all {
		err = errors.Join(err, registry.Register(collector))
	}
	return err
}
