package limitertest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// model is the contract in its plainest form: a list of all that passed.
type model struct {
	now    time.Duration
	banEnd time.Duration
	passed []*passed
	// ledgers has one for each window with a calendar.
	ledgers []*ledger
}

func slidingWindows(r limiter.Request) []limiter.Window {
	return slices.DeleteFunc(slices.Clone(r.Windows), func(w limiter.Window) bool { return w.Calendar != nil })
}

// passed is a request that passed, with the time of its charge.
type passed struct {
	request                 limiter.Request
	at                      time.Duration
	chargedAt               int64
	slotEnd, provisionalEnd time.Duration
	settled, refunded       bool
}

func (p *passed) renew(now time.Duration) {
	if p.request.Policy.MaxConcurrent > 0 {
		p.slotEnd = now + limiter.Lease
	}
	if p.request.Policy.Provisional {
		p.provisionalEnd = now + limiter.Lease
	}
}

// used returns the sum of the charges in a window at time t. Each charge counts
// for slack longer than it should.
func (m *model) used(period, t, slack time.Duration) (sum int64) {
	for _, p := range m.passed {
		if !p.refunded && p.at+period+slack > t {
			sum += p.request.Cost
		}
	}
	return sum
}

// fits returns the first time at which r fits. Each charge counts for longer
// than it should, by slackShare of its window.
func (m *model) fits(r limiter.Request, slackShare float64) time.Duration {
	t := m.now
	for _, w := range slidingWindows(r) {
		slack := time.Duration(slackShare * float64(w.Period))
		for _, p := range m.passed {
			if m.used(w.Period, t, slack)+r.Cost <= w.Limit {
				break
			}
			if !p.refunded {
				t = max(t, p.at+w.Period+slack)
			}
		}
	}
	return t
}

// last returns the time of the latest charge that is still ahead, or else now.
func (m *model) last() time.Duration {
	t := m.now
	for _, p := range m.passed {
		if !p.refunded {
			t = max(t, p.at)
		}
	}
	return t
}

// count returns the number of passed requests whose end is still ahead.
func (m *model) count(end func(*passed) time.Duration) (n int64) {
	for _, p := range m.passed {
		if end(p) > m.now {
			n++
		}
	}
	return n
}

// take returns the verdict and the wait that a store must give.
func (m *model) take(r limiter.Request) (limiter.Verdict, time.Duration) {
	wait := m.fits(r, 0) - m.now
	over := wait > r.Policy.MaxDelay
	for _, l := range m.ledgers {
		over = over || l.wait(r) > 0
		wait = max(wait, l.wait(r))
	}
	inFlight := m.count(func(p *passed) time.Duration { return p.slotEnd })
	switch {
	case m.banEnd > m.now:
		return limiter.Banned, max(wait, m.banEnd-m.now)
	case over && m.count(func(p *passed) time.Duration { return p.provisionalEnd }) > 0:
		return limiter.Unsettled, wait
	case over && r.Policy.Ban > 0:
		m.banEnd = m.now + r.Policy.Ban
		return limiter.NewlyBanned, max(wait, r.Policy.Ban)
	case over:
		return limiter.OverLimit, wait
	case r.Policy.MaxConcurrent > 0 && inFlight >= r.Policy.MaxConcurrent:
		return limiter.Busy, 0
	}
	return limiter.Pass, min(max(wait, m.last()-m.now), r.Policy.MaxDelay)
}

func (m *model) add(r limiter.Request, d limiter.Decision) {
	p := &passed{request: r, at: max(m.now+d.Wait, m.last()), chargedAt: d.ChargedAt}
	p.renew(m.now)
	longest := limiter.Lease
	for _, w := range r.Windows {
		longest = max(longest, w.Period)
	}
	for _, l := range m.ledgers {
		l.charge(r)
	}
	m.passed = append(slices.DeleteFunc(m.passed, func(p *passed) bool { return p.at+2*longest < m.now }), p)
}

// Model compares a store with a plain model over seeded random histories of
// costs, refunds, bans, delays and slots, and of adjustments and calendars if
// the store has them. advance must move the store's clock exactly,
// and nothing else may move it.
func Model(t *testing.T, store limiter.PolicyLimiter, advance func(time.Duration)) {
	t.Helper()
	for seed := range uint64(32) {
		newHistory(t, store, advance, seed).exact(seed)
	}
	adjuster, _ := store.(limiter.Adjuster)
	_, hasCalendars := store.(limiter.CalendarLimiter)
	for seed := uint64(200); seed < 200+3*24; seed += 3 {
		h := newHistory(t, store, advance, seed)
		h.adjuster = adjuster
		if hasCalendars && seed%9 != 2 {
			h.addCalendars()
		}
		h.exact(seed)
	}
	for seed := range uint64(3) {
		newHistory(t, store, advance, 100+seed).merged(int(seed) + 1)
	}
}

// history sends the same random requests of one user to a store and to the model.
type history struct {
	*testing.T
	model
	store   limiter.PolicyLimiter
	random  *rand.Rand
	advance func(time.Duration)
	request limiter.Request
	// adjuster is nil in a history without adjustments.
	adjuster limiter.Adjuster
}

func newHistory(t *testing.T, store limiter.PolicyLimiter, advance func(time.Duration), seed uint64) *history {
	h := &history{T: t, store: store, random: rand.New(rand.NewPCG(seed, 0))}
	h.request = limiter.Request{Budget: "model", User: fmt.Sprint("seed ", seed)}
	h.advance = func(d time.Duration) {
		advance(d)
		h.now += d
	}
	return h
}

// addCalendars gives the history one to three windows with a calendar.
func (h *history) addCalendars() {
	h.request.Time = time.Date(2032, time.February, 15, 12, 0, 0, 0, time.UTC)
	units := 1 + h.random.IntN(7) // a bit for each
	for unit, limit := range []int64{limiter.Day: 9, limiter.Week: 30, limiter.Month: 50} {
		if units>>unit&1 == 1 {
			calendar := &limiter.Calendar{Unit: limiter.Unit(unit), Location: eastOfUTC}
			h.ledgers = append(h.ledgers, newLedger(limiter.Window{Limit: limit, Calendar: calendar}, h.request.Time))
		}
	}
}

// passTime moves the clock by a few seconds. The date now and then jumps further, so that weeks pass.
func (h *history) passTime() {
	d := time.Duration(h.random.IntN(4)*h.random.IntN(4)) * time.Second
	h.advance(d)
	if h.ledgers == nil {
		return
	}
	if d > 0 && h.random.IntN(3) == 0 {
		d += time.Duration(h.random.IntN(30)) * time.Hour
	}
	h.request.Time = h.request.Time.Add(d)
}

func (h *history) must(err error) {
	if err != nil {
		h.Fatal(err)
	}
}

func (h *history) ask(maxCost int64) (limiter.Request, limiter.Decision) {
	r := h.request
	r.Cost, r.Ticket = 1+h.random.Int64N(maxCost), h.random.Uint64()
	d, err := h.store.Take(h.Context(), r)
	h.must(err)
	return r, d
}

// exact expects the same answers as the model gives. The seed's bits choose the policies.
func (h *history) exact(seed uint64) {
	has := func(bit uint64) int64 { return int64(seed >> bit & 1) }
	short := limiter.Window{Limit: 3 + h.random.Int64N(4), Period: 20 * time.Second}
	h.request.Windows = []limiter.Window{short, {Limit: 12, Period: 90 * time.Second}}[:1+has(0)]
	if h.ledgers != nil && h.random.IntN(3) == 0 {
		h.request.Windows = nil
	}
	for _, l := range h.ledgers {
		h.request.Windows = append(h.request.Windows, l.Window)
	}
	h.request.Policy = limiter.Policy{
		Ban: time.Duration(has(1)) * 30 * time.Second, MaxDelay: time.Duration(has(2)) * 15 * time.Second,
		MaxConcurrent: 2 * has(3), Provisional: has(4) == 1,
	}
	for step := range 250 {
		h.passTime()
		if len(h.passed) > 0 && h.random.IntN(3) == 0 {
			h.finish(h.passed[max(0, len(h.passed)-1-h.random.IntN(3))])
			continue
		}
		r, d := h.ask(3)
		verdict, wait := h.take(r)
		if d.Verdict != verdict || d.Wait != wait {
			h.Fatalf("%s, step %d: verdict %d after %v, want %d after %v", r.User, step, d.Verdict, d.Wait, verdict, wait)
		}
		then := h.now
		if verdict == limiter.Pass {
			h.add(r, d)
			then += wait
		}
		w := r.Windows[d.Window]
		used := h.used(w.Period, then, 0)
		if w.Calendar != nil {
			used = h.ledgers[d.Window-len(slidingWindows(r))].used(w.Calendar.Period(r.Time))
		}
		if want := max(0, w.Limit-used); d.Remaining != want {
			h.Fatalf("%s, step %d: %d remaining, want %d", r.User, step, d.Remaining, want)
		}
	}
	if inspector, ok := h.store.(limiter.Inspector); ok && h.ledgers != nil { // or the budget would stay for weeks
		h.must(inspector.Reset(h.Context(), h.request))
	}
}

// finish renews, adjusts or settles a passed request.
func (h *history) finish(p *passed) {
	if p.settled {
		return
	}
	if max(p.slotEnd, p.provisionalEnd) > h.now && h.random.IntN(3) == 0 {
		h.must(h.store.Renew(h.Context(), p.request))
		p.renew(h.now)
		return
	}
	p.settled = true
	if h.adjuster != nil && h.random.IntN(4) > 0 {
		// An overrun of less than two pieces leaves a store none to merge.
		cost := h.random.Int64N(p.request.Cost + 2*min(p.request.Windows[0].Limit, 9))
		h.must(h.adjuster.Adjust(h.Context(), p.request, limiter.Adjustment{ChargedAt: p.chargedAt, Cost: cost}))
		h.adjust(p, cost)
		return
	}
	settlement := limiter.Settlement{Refund: h.random.IntN(2) == 0, ChargedAt: p.chargedAt, Leave: true}
	h.must(h.store.Settle(h.Context(), p.request, settlement))
	p.slotEnd, p.provisionalEnd = 0, 0
	if settlement.Refund {
		h.adjust(p, 0)
	}
}

// merged tests large limits, under which a store may merge charges. No window
// may be exceeded, and no refusal may last over 1/64 of a window too long.
func (h *history) merged(windows int) {
	h.request.Windows = []limiter.Window{
		{Limit: 200, Period: time.Minute}, {Limit: 500, Period: 5 * time.Minute}, {Limit: 1500, Period: 20 * time.Minute},
	}[:windows]
	for step := range 1500 {
		h.advance(time.Duration(h.random.IntN(1200/(4-windows))) * time.Millisecond)
		if len(h.passed) > 0 && h.random.IntN(20) == 0 {
			h.finish(h.passed[len(h.passed)-1])
		}
		r, d := h.ask(2)
		earliest, latest := h.fits(r, 0), h.fits(r, 1.0/64)
		if d.Verdict == limiter.Pass {
			if earliest > h.now {
				h.Fatalf("%s, step %d: passed over the limit", r.User, step)
			}
			h.add(r, d)
		} else if at := h.now + d.Wait; d.Wait <= 0 || at < earliest || at > latest {
			h.Fatalf("%s, step %d: refused until %v, want between %v and %v", r.User, step, at, earliest, latest)
		}
	}
}
