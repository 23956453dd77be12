package telemetry

import (
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// RecordsObserver reports what a zone's buffer does. It implements records.Observer.
type RecordsObserver struct {
	Zone string
	// health is that of the newest config, since a buffer outlives reloads.
	health atomic.Pointer[Health]
}

// ReportTo names the health of the zone's store, and shows the zone's counters at zero.
func (o *RecordsObserver) ReportTo(h *Health) {
	o.health.Store(h)
	h.Metrics.RecordsDropped.WithLabelValues(o.Zone)
	h.Metrics.RecordsOverflow.WithLabelValues(o.Zone)
	h.Metrics.RecordsFolded.WithLabelValues(o.Zone)
}

// Wrote implements records.Observer.
func (o *RecordsObserver) Wrote(err error) { o.health.Load().Observe(err) }

// Dropped implements records.Observer.
func (o *RecordsObserver) Dropped(n int64) {
	h := o.health.Load()
	h.Metrics.RecordsDropped.WithLabelValues(o.Zone).Add(float64(n))
	h.Log.Error("click counts are dropped: the store has not taken them, and they can wait no longer", zap.String("zone", o.Zone))
}

// Overflowed implements records.Observer.
func (o *RecordsObserver) Overflowed(n int64) {
	h := o.health.Load()
	h.Metrics.RecordsOverflow.WithLabelValues(o.Zone).Add(float64(n))
	h.Log.Error("the zone has reached max_records, so new users count under "+records.Overflow, zap.String("zone", o.Zone))
}

// Folded implements records.Observer.
func (o *RecordsObserver) Folded(n int64) {
	h := o.health.Load()
	h.Metrics.RecordsFolded.WithLabelValues(o.Zone).Add(float64(n))
	h.Log.Warn("the zone is near max_records, so its smallest users are folded into "+records.Overflow,
		zap.String("zone", o.Zone), zap.Int64("users", n))
}
