package clicklimit

import (
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

func TestTheHeadersFollowTheCalendar(t *testing.T) {
	story(t, func(r *rig) { // it begins at midnight in UTC, on 1 January 2000
		config := limit("a", 5, time.Minute)
		calendar := &limiter.Calendar{Unit: limiter.Month, Location: time.FixedZone("UTC-1", -3600)}
		config.Limits = append(config.Limits, Limit{N: Amount{Fixed: 2}, Calendar: calendar, Name: "month"})
		r.add(config)
		expectHeaders := func(want string) {
			h := r.get().Header()
			if got := h.Get("RateLimit") + " of " + h.Get("RateLimit-Policy"); got != want {
				r.t.Errorf("got %s, want %s", got, want)
			}
		}
		expectHeaders(`"a-month";r=1;t=3600 of "a-w";q=5;w=60, "a-month";q=2;w=2678400`)
		r.expect("200, 429 limited")
		time.Sleep(time.Hour)
		expectHeaders(`"a-month";r=1;t=2678400 of "a-w";q=5;w=60, "a-month";q=2;w=2678400`)
	})
}
