package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// farFromMidnight returns a zone in which it is about noon, so that no period ends during a test.
func farFromMidnight(t *testing.T) *time.Location {
	location, err := time.LoadLocation(fmt.Sprintf("Etc/GMT%+d", time.Now().UTC().Hour()-12))
	testenv.Must(t, err)
	return location
}

func TestCalendarQuotas(t *testing.T) {
	t.Parallel()
	place := farFromMidnight(t)
	year, month, day := time.Now().In(place).Date()
	tomorrow, nextMonth := time.Date(year, month, day+1, 0, 0, 0, 0, place), time.Date(year, month+1, 1, 0, 0, 0, 0, place)
	monthSeconds := int(nextMonth.Sub(nextMonth.AddDate(0, -1, 0)).Seconds())
	refusedUntil := func(t *testing.T, n node, r request, end time.Time) answer {
		t.Helper()
		most := time.Until(end) + time.Second
		refusal := n.expect(t, r, "429 limited")
		if wait := time.Duration(refusal.problem().RetryAfter) * time.Second; wait < time.Until(end) || wait > most {
			t.Errorf("%s is refused for %v, want until %v", r.line, wait, end)
		}
		return refusal
	}

	for _, store := range []string{"local", "redis"} {
		t.Run(store, func(t *testing.T) {
			isShared := store == "redis"
			if isShared {
				store += " " + testenv.StartRedis(t).Addr + patient
			}
			common := fmt.Sprintf("; timezone %s; record off; type %s ]\n", place, store)
			config := "click_limit /month [ zone plan; limit 5 month; limit 100 1m" + common +
				"click_limit /day 2 day [ count_on 2xx" + common + "@fails query fail=*\nerror @fails 500\nrespond ok"
			a := start(t, config)
			b := a
			if isShared {
				b = start(t, config)
			}

			equal(t, "20 at once", tally(atOnce(20, func(i int) answer { return []node{a, b}[i%2].do(get("/month")) })), "5×200 15×429 limited")
			a.restart()
			header := refusedUntil(t, a, get("/month"), nextMonth).header
			equal(t, "the policy", header.Get("RateLimit-Policy"), fmt.Sprintf(`"plan-1m";q=100;w=60, "plan-month";q=5;w=%d`, monthSeconds))
			equal(t, "the state", header.Get("RateLimit"), `"plan-month";r=0;t=`+header.Get("Retry-After"))

			contains(t, "the API", b.admin("GET", "limits/plan?user=127.0.0.1").body,
				fmt.Sprintf(`{"limit":5,"window":"month","timezone":"%s","used":5,"remaining":0,"reset":`, place))
			contains(t, "zones", b.cli(t, "zones"), fmt.Sprintf("100 per 1m and 5 per month (%s)", place))
			contains(t, "get", b.cli(t, "get", "-z", "plan", "127.0.0.1"), fmt.Sprintf("5 per month (%s): 5 used, 0 left, more in ", place))
			a.cli(t, "override", "-z", "plan", "127.0.0.1", "--limit", "6/month")
			a.expect(t, get("/month"), "200")
			refusedUntil(t, a, get("/month"), nextMonth)
			a.cli(t, "override", "-z", "plan", "127.0.0.1", "--remove")
			a.cli(t, "reset", "-z", "plan", "127.0.0.1")
			contains(t, "after a reset", a.expect(t, get("/month"), "200").header.Get("RateLimit"), `"plan-month";r=4;`)

			a.expect(t, get("/day?fail=1"), "500", "500", "500")
			a.expect(t, get("/day"), "200", "200")
			refusedUntil(t, b, get("/day"), tomorrow)
		})
	}
}
