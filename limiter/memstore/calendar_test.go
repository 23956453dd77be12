package memstore_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
	"github.com/caddyrequestguard/caddy-requestguard/limiter/memstore"
)

func spend(t *testing.T, store limiter.Adjuster, r limiter.Request, cost int64) {
	t.Helper()
	d := expect(t, store, r, limiter.Pass)
	if err := store.Adjust(t.Context(), r, limiter.Adjustment{ChargedAt: d.ChargedAt, Cost: cost}); err != nil {
		t.Fatal(err)
	}
}

func daily(limit int64) limiter.Request {
	window := limiter.Window{Limit: limit, Calendar: &limiter.Calendar{Unit: limiter.Day, Location: time.UTC}}
	return limiter.Request{User: "daily", Cost: 1, Windows: []limiter.Window{window}, Time: time.Now()}
}

func TestCalendarsAndOverrunsSurviveACrash(t *testing.T) {
	inBubble(t, func(t *testing.T, store *memstore.Persistent, path string) {
		defer store.Close()
		sliding, calendar := request("ann", 2, time.Second), daily(3)
		spend(t, store, sliding, 100)
		spend(t, store, calendar, 5)
		awaitSave()

		restarted := load(t, path)
		expect(t, restarted, sliding, limiter.OverLimit)
		expect(t, restarted, calendar, limiter.OverLimit)
		calendar.Time = calendar.Time.AddDate(0, 0, 1)
		expect(t, restarted, calendar, limiter.Pass, limiter.OverLimit)
	})
}

func TestCountersStayUntilTheyArePaidOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // it begins at midnight
		store := memstore.New(1 << 20)
		spend(t, store, daily(3), 6)
		time.Sleep(48*time.Hour - time.Second)
		expect(t, store, daily(3), limiter.OverLimit)
		time.Sleep(time.Minute)
		if store.Used() != 0 {
			t.Errorf("%d bytes are still counted", store.Used())
		}
	})
}

func TestOverrunsKeepTheLogShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New(1 << 30)
		r := limiter.Request{Cost: 1, Windows: []limiter.Window{{Limit: 1e4, Period: time.Second}, {Limit: 1e9, Period: time.Hour}}}
		for range 5000 {
			time.Sleep(20 * time.Millisecond)
			spend(t, store, r, 5)
		}
		if store.Used() > 16<<10 {
			t.Errorf("%d bytes for one user", store.Used())
		}
	})
}
