package telemetry

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// Holds is what a store holds.
type Holds string

// The values of the label "holds".
const (
	Claims  Holds = "claims"
	Budgets Holds = "budgets"
	Records Holds = "records"
)

// recoveryTime without a failure makes a store count as up again, so that a
// cluster with one node down does not flap.
const recoveryTime = time.Second

// Stores holds the Health of each store of one config. Each config has its own,
// so that the stores of an earlier one raise no alarm.
type Stores struct {
	// Up is the gauge store_up.
	Up *prometheus.GaugeVec
	// UsedRatio is the gauge store_used_ratio.
	UsedRatio *prometheus.GaugeVec

	config   context.Context
	reporter Reporter
	known    map[[2]string]*Health
	watches  map[*Health]*usageWatch
}

// NewStores returns an empty set. config ends when the config is unloaded.
func NewStores(config context.Context, reporter Reporter) *Stores {
	options := prometheus.GaugeOpts{Name: metricPrefix + "store_up", Help: "Whether a store's last calls succeeded."}
	ratio := prometheus.GaugeOpts{Name: metricPrefix + "store_used_ratio", Help: "How full a store is, from 0 to 1."}
	return &Stores{
		UsedRatio: prometheus.NewGaugeVec(ratio, []string{"holds", "store"}),
		watches:   make(map[*Health]*usageWatch),
		Up:        prometheus.NewGaugeVec(options, []string{"holds", "store"}),
		config:    config,
		reporter:  reporter,
		known:     make(map[[2]string]*Health),
	}
}

// Health returns that of a type of store. It is for provisioning, and not safe for concurrent use.
func (s *Stores) Health(holds Holds, store string) *Health {
	labels := [2]string{string(holds), store}
	if s.known[labels] == nil {
		h := &Health{Reporter: s.reporter, config: s.config, holds: holds, store: store}
		h.Log = h.Log.With(zap.String("holds", string(holds)), zap.String("store", store))
		h.errors = h.Metrics.StoreErrors.WithLabelValues(labels[:]...)
		h.up = s.Up.WithLabelValues(labels[:]...)
		h.up.Set(1)
		s.known[labels] = h
	}
	return s.known[labels]
}

// Health turns the results of a store's calls into logs, metrics and events.
type Health struct {
	// Reporter's log lines name the store.
	Reporter

	config context.Context
	holds  Holds
	store  string
	errors prometheus.Counter
	up     prometheus.Gauge

	down atomic.Bool
	mu   sync.Mutex
	// recovery runs from a success until recoveryTime is over or a call fails.
	recovery *time.Timer
}

// IsFull reports whether a store refused a call for lack of room.
func IsFull(err error) bool {
	return errors.Is(err, checker.ErrFull) || errors.Is(err, limiter.ErrFull)
}

// Observe takes the result of a call to the store.
func (h *Health) Observe(err error) {
	if err != nil {
		h.failed(err)
	} else if h.down.Load() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.recovery == nil {
			h.recovery = time.AfterFunc(recoveryTime, h.recovered)
		}
	}
}

// Probe makes a call, and repeats it in the background until it succeeds. So a
// store that has never worked is reported before the first request, and its recovery too.
func (h *Health) Probe(call func() error) {
	if h.config.Err() != nil {
		return
	}
	err := call()
	h.Observe(err)
	if err != nil {
		time.AfterFunc(recoveryTime, func() { h.Probe(call) })
	}
}

func (h *Health) failed(err error) {
	h.errors.Inc()
	switch {
	case IsFull(err):
		h.Log.Error("the store is full; raise max_memory or max_disk, or Redis's maxmemory", zap.Error(err))
	case h.config.Err() != nil:
		h.Log.Warn("a store of an earlier config is down", zap.Error(err))
	case h.markDown():
		h.Log.Error("store is down", zap.Error(err))
		h.emit("request_guard_store_down")
	default:
		h.Log.Warn("store is still down", zap.Error(err))
	}
}

// markDown reports whether the store was up until now.
func (h *Health) markDown() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.recovery != nil {
		h.recovery.Stop()
		h.recovery = nil
	}
	h.up.Set(0)
	return !h.down.Swap(true)
}

func (h *Health) recovered() {
	h.mu.Lock()
	isNews := h.recovery != nil && h.down.Swap(false)
	h.recovery = nil
	if isNews {
		h.up.Set(1)
	}
	h.mu.Unlock()
	if isNews {
		h.Log.Info("store is up")
		h.emit("request_guard_store_up")
	}
}

func (h *Health) emit(event string) {
	h.Events.Emit(event, func() EventData { return EventData{"holds": string(h.holds), "store": h.store} })
}
