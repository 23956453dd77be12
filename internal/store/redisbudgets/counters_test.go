package redisbudgets_test

import (
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisbudgets"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

func spend(t *testing.T, store *redisbudgets.Store, r limiter.Request, cost int64) {
	t.Helper()
	d, err := store.Take(t.Context(), r)
	if d.Verdict != limiter.Pass || err != nil {
		t.Fatalf("got %+v, %v", d, err)
	}
	testenv.Must(t, store.Adjust(t.Context(), r, limiter.Adjustment{ChargedAt: d.ChargedAt, Cost: cost}))
}

var tenADay = limiter.Window{Limit: 10, Calendar: &limiter.Calendar{Unit: limiter.Day, Location: time.UTC}}

func TestAKeyLastsUntilItsOverrunIsPaidOff(t *testing.T) {
	const day = 24 * time.Hour
	var clock testenv.Clock
	server := testenv.StartRedis(t)
	store := open(t, redisconn.Config{URL: server.Addr}, &clock)
	for _, window := range []limiter.Window{tenADay, {Limit: 10, Period: day}} {
		server.Do("flushall")
		spend(t, store, limiter.Request{Cost: 1, Windows: []limiter.Window{window}, Time: clock.Now()}, 25)
		if left := server.Client.PTTL(t.Context(), server.Do("randomkey")).Val(); left < 3*day-time.Minute || left > 4*day {
			t.Errorf("after two and a half days' worth in %+v, the key lasts %v", window, left)
		}
	}
}

func TestOverrunsKeepTheLogShort(t *testing.T) {
	var clock testenv.Clock
	server := testenv.StartRedis(t)
	store := open(t, redisconn.Config{URL: server.Addr}, &clock)
	r := limiter.Request{Cost: 1, Windows: []limiter.Window{{Limit: 1e4, Period: time.Second}, {Limit: 1e9, Period: time.Hour}}}
	for range 1000 {
		clock.Advance(20 * time.Millisecond)
		spend(t, store, r, 5)
	}
	status, err := store.Inspect(t.Context(), r)
	testenv.Must(t, err)
	if size := server.Client.StrLen(t.Context(), server.Do("randomkey")).Val(); size > 6000 || status.Windows[1].Used != 5000 {
		t.Errorf("the log has %d bytes, and %+v", size, status)
	}
}
