package memstore_test

import (
	"errors"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
	"github.com/caddyrequestguard/caddy-requestguard/limiter/limitertest"
	"github.com/caddyrequestguard/caddy-requestguard/limiter/memstore"
)

func TestConformance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New(64 << 20)
		limitertest.Limiter(t, store, limitertest.Clock{Advance: time.Sleep, Unit: time.Second})
		limitertest.Model(t, store, time.Sleep)
		time.Sleep(time.Hour)
		if store.Used() != 0 {
			t.Errorf("%d bytes are still counted after all budgets expired", store.Used())
		}
	})
}

func heap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func click(t *testing.T, s limiter.Limiter, client string, user int, w ...limiter.Window) (limiter.Verdict, error) {
	d, err := s.Take(t.Context(), limiter.Request{User: client + strconv.Itoa(user), Cost: 1, Client: client, Windows: w})
	return d.Verdict, err
}

func TestMemoryFollowsUseAndComesBack(t *testing.T) {
	const users = 100_000
	for _, limit := range []int64{10, 1_000_000} {
		synctest.Test(t, func(t *testing.T) {
			store, before := memstore.New(1<<30), heap()
			for user := range users {
				verdict, err := click(t, store, "a", user, limiter.Window{Limit: limit, Period: time.Minute})
				if verdict != limiter.Pass {
					t.Fatal(verdict, err)
				}
			}
			if each := (heap() - before) / users; each > 128 {
				t.Errorf("limit %d: %d bytes for each user", limit, each)
			}
			time.Sleep(2 * time.Minute)
			if left := heap() - before; left > 256<<10 {
				t.Errorf("limit %d: %d bytes are left after the silence", limit, left)
			}
			runtime.KeepAlive(store)
		})
	}
}

func TestAHotUserNeedsLittleMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New(1 << 30)
		windows := []limiter.Window{{Limit: 1000, Period: time.Second}, {Limit: 1e6, Period: time.Hour}}
		for range 50_000 {
			time.Sleep(10 * time.Millisecond)
			if verdict, err := click(t, store, "a", 0, windows...); verdict != limiter.Pass {
				t.Fatal(verdict, err)
			}
		}
		if store.Used() > 16<<10 {
			t.Errorf("%d bytes for one user", store.Used())
		}
	})
}

func TestAFullStoreRefusesTheHogAndForgetsNoOne(t *testing.T) {
	store, window := memstore.New(1<<20), limiter.Window{Limit: 1, Period: time.Hour}
	var err error
	for user := 0; err == nil; user++ {
		_, err = click(t, store, "hog", user, window)
	}
	if !errors.Is(err, limiter.ErrFull) || store.Used() > 1<<20 {
		t.Fatalf("%v at %d bytes", err, store.Used())
	}
	if verdict, err := click(t, store, "hog", 0, window); verdict != limiter.OverLimit || err != nil {
		t.Errorf("the first user got verdict %d, %v", verdict, err)
	}
	if verdict, err := click(t, store, "other", 0, window); verdict != limiter.Pass {
		t.Errorf("one client used up another's memory: %v", err)
	}
}
