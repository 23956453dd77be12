package telemetry

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
)

const (
	usagePause = time.Second
	// usageLogPause is the least time between two equal lines about one type of store.
	usageLogPause = time.Minute
	// nearlyFull lies above the level at which stores hold themselves by dropping responses.
	nearlyFull = 0.8
)

// Bounded is a store whose room is limited.
type Bounded interface {
	// Usage returns the bytes in use and the capacity, which is 0 if it is not known, and
	// how many responses the store has dropped for lack of room. It must not wait for a server.
	Usage() (used, capacity, dropped int64)
}

// usageWatch reports how full the stores of one type are, and the responses that they drop.
type usageWatch struct {
	log     *zap.Logger
	ratio   prometheus.Gauge
	dropped prometheus.Counter
	// stores holds each store's count of dropped responses, as last seen.
	stores map[Bounded]int64

	unlogged                    int64 // dropped responses
	dropsLoggedAt, fullLoggedAt time.Time
}

// Watch has a store's usage reported once Start is called. It is for provisioning,
// and not safe for concurrent use.
func (s *Stores) Watch(holds Holds, storeType string, store Bounded) {
	h := s.Health(holds, storeType)
	if s.watches[h] == nil {
		s.watches[h] = &usageWatch{
			log:     h.Log,
			ratio:   s.UsedRatio.WithLabelValues(string(holds), storeType),
			dropped: h.Metrics.ResponsesDropped.WithLabelValues(storeType),
			stores:  make(map[Bounded]int64),
		}
	}
	s.watches[h].stores[store] = 0
}

// Start looks at the watched stores each second, until the config is unloaded.
func (s *Stores) Start() {
	for _, w := range s.watches {
		for store := range w.stores { // an earlier config has reported what was dropped so far
			_, _, w.stores[store] = store.Usage()
		}
		go func() {
			for s.config.Err() == nil {
				select {
				case <-s.config.Done():
				case <-time.After(usagePause):
				}
				w.report()
			}
		}()
	}
}

func (w *usageWatch) report() {
	var fullest float64
	for store, seen := range w.stores {
		used, capacity, dropped := store.Usage()
		if capacity > 0 {
			fullest = max(fullest, float64(used)/float64(capacity))
		}
		w.stores[store] = dropped
		w.dropped.Add(float64(dropped - seen))
		w.unlogged += dropped - seen
	}
	w.ratio.Set(fullest)

	if w.unlogged > 0 && time.Since(w.dropsLoggedAt) >= usageLogPause {
		w.log.Warn("responses were dropped for lack of room; their keys stay guarded, but cannot be replayed",
			zap.Int64("responses", w.unlogged))
		w.unlogged, w.dropsLoggedAt = 0, time.Now()
	}
	if fullest >= nearlyFull && time.Since(w.fullLoggedAt) >= usageLogPause {
		w.log.Warn("the store is nearly full", zap.Int("percent", int(100*fullest)))
		w.fullLoggedAt = time.Now()
	}
}
