package telemetry

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

type fakeBounded struct{ used, dropped atomic.Int64 }

func (f *fakeBounded) Usage() (used, capacity, dropped int64) {
	return f.used.Load(), 100, f.dropped.Load()
}

func valueOf(t *testing.T, collector prometheus.Collector) float64 {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	metric := families[0].Metric[0]
	return metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
}

func TestUsageShowsInMetricsAndTheLogAcrossAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, lines := observer.New(zap.InfoLevel)
		reporter, store := Reporter{Log: zap.New(core), Metrics: NewMetrics()}, new(fakeBounded)
		load := func() (*Stores, context.CancelFunc) {
			config, unload := context.WithCancel(t.Context())
			stores := NewStores(config, reporter)
			stores.Watch(Claims, "redis", store)
			stores.Watch(Claims, "redis", store) // as a second directive does
			stores.Watch(Claims, "redis", new(fakeBounded))
			stores.Start()
			return stores, unload
		}
		expect := func(stores *Stores, ratio, dropped float64, lineCount int) {
			t.Helper()
			time.Sleep(5 * usagePause)
			synctest.Wait()
			got := [...]float64{valueOf(t, stores.UsedRatio), valueOf(t, reporter.Metrics.ResponsesDropped)}
			if got != [...]float64{ratio, dropped} || lines.Len() != lineCount {
				t.Errorf("the ratio and the drops are %v, want %v and %v; the log has %v", got, ratio, dropped, lines.All())
			}
		}

		first, unload := load()
		store.used.Store(75)
		expect(first, 0.75, 0, 0)
		store.dropped.Add(3)
		expect(first, 0.75, 3, 1)
		store.dropped.Add(4)
		store.used.Store(90)
		expect(first, 0.9, 7, 2)

		store.used.Store(10)
		second, _ := load()
		unload()
		expect(second, 0.1, 7, 2)
	})
}
