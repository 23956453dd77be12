package limitertest

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// Nodes compares stores that share their budgets with the model, while one budget is busy on all
// of them. It is for stores that decide some requests by themselves. No window may be exceeded,
// and no request may be refused while there is room. A store may answer Unsettled for up to a
// second while it finds out.
//
// advance must move the stores' clock by at least the given time, and now must read that clock.
// Nothing else may move it.
func Nodes(t *testing.T, nodes []limiter.PolicyLimiter, advance func(time.Duration), now func() time.Time) {
	t.Helper()
	_, hasCalendars := nodes[0].(limiter.CalendarLimiter)
	daily := limiter.Window{Limit: 3000, Calendar: &limiter.Calendar{Unit: limiter.Day, Location: eastOfUTC}}
	for seed, windows := range [][]limiter.Window{
		{{Limit: 2000, Period: 2 * time.Second}},
		{{Limit: 3000, Period: time.Minute}},
		{{Limit: 2000, Period: 3 * time.Second}, {Limit: 3500, Period: 8500 * time.Millisecond}},
		{daily},
		{{Limit: 2000, Period: 2 * time.Second}, daily},
	} {
		h, start := newHistory(t, nodes[0], advance, 300+uint64(seed)), now()
		h.request.Windows = windows
		if slices.Contains(windows, daily) {
			if !hasCalendars {
				continue
			}
			h.request.Time = time.Date(2032, time.February, 15, 12, 0, 0, 0, time.UTC)
			h.ledgers = []*ledger{newLedger(daily, h.request.Time)}
		}
		h.advance = func(d time.Duration) {
			advance(d)
			h.now = now().Sub(start)
		}
		h.busy(nodes)
	}
}

// busy sends bursts of requests that fill the budget, and then comes back just as there is room again.
func (h *history) busy(nodes []limiter.PolicyLimiter) {
	for range 5000 {
		h.advance(time.Duration(h.random.IntN(300)) * time.Microsecond)
		if h.random.IntN(20) == 0 {
			h.store = nodes[h.random.IntN(len(nodes))]
		}
		r := h.request
		r.Cost = 1 + h.random.Int64N(3)
		isRefunded := h.random.IntN(50) == 0
		if h.random.IntN(600) == 0 { // it needs all the room that there is, on any node
			r.Cost, isRefunded = max(1, h.room(r, 1.0/64)), true
		}
		d := h.awaitVerdict(r)
		switch {
		case d.Verdict == limiter.Pass && h.room(r, 0) < r.Cost:
			h.Fatalf("%s: passed over the limit at %v", r.User, h.now)
		case d.Verdict != limiter.Pass && h.room(r, 1.0/64) >= r.Cost:
			h.Fatalf("%s: refused with %+v at %v, though there is room", r.User, d, h.now)
		case d.Verdict != limiter.Pass && (d.Wait > time.Hour || h.random.IntN(40) == 0):
			h.startAfresh()
		case d.Verdict != limiter.Pass:
			h.advance(d.Wait)
		case isRefunded:
			h.must(h.store.Settle(h.Context(), r, limiter.Settlement{Refund: true, ChargedAt: d.ChargedAt}))
		default:
			h.passed = append(h.passed, &passed{request: r, at: h.now})
			for _, l := range h.ledgers {
				l.charge(r)
			}
		}
	}
}

// startAfresh lets all charges expire.
func (h *history) startAfresh() {
	h.advance(2 * time.Minute)
	h.passed = nil
	if h.ledgers != nil {
		h.request.Time = h.request.Time.AddDate(0, 0, 1)
	}
}

// awaitVerdict asks until the answer is not Unsettled.
func (h *history) awaitVerdict(r limiter.Request) limiter.Decision {
	for start := h.now; h.now-start < time.Second; h.advance(4 * time.Millisecond) {
		d, err := h.store.Take(h.Context(), r)
		h.must(err)
		if d.Verdict != limiter.Unsettled {
			return d
		}
	}
	h.Fatalf("%s: a request is still unsettled after a second", r.User)
	return limiter.Decision{}
}

// room returns the largest cost that fits now. Each charge counts for longer than it should, by
// slackShare of its window.
func (m *model) room(r limiter.Request, slackShare float64) int64 {
	least := int64(math.MaxInt64)
	for _, w := range slidingWindows(r) {
		slack := time.Duration(slackShare * float64(w.Period))
		least = min(least, w.Limit-m.used(w.Period, m.now, slack))
	}
	for _, l := range m.ledgers {
		least = min(least, l.Limit-l.used(l.Calendar.Period(r.Time)))
	}
	return least
}
