// Package limitertest checks a store against the contract of package limiter.
// Call Limiter from a test of your store, and Model too if it obeys policies.
// They start no subtests, so they can run in a synctest bubble.
package limitertest

import (
	"crypto/rand"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// Clock lets the suite move a store's time.
type Clock struct {
	// Advance moves the store's clock on. It may be time.Sleep.
	Advance func(time.Duration)
	// Unit is the suite's shortest window. With a real clock it must be far
	// longer than a call to the store.
	Unit time.Duration
}

// Limiter tests Take, and Inspect, Reset, Adjust and calendars if the store has them.
func Limiter(t *testing.T, store limiter.Limiter, clock Clock) {
	t.Helper()
	scenarios := []func(scenario){
		exactlyNAtOnce, noBurstAtABoundary, allWindowsOrNone, budgetsAreApart, costsAndHints, limitsCanChange,
	}
	if _, ok := store.(limiter.Inspector); ok {
		scenarios = append(scenarios, inspectAndReset)
	}
	_, adjusts := store.(limiter.Adjuster)
	_, hasCalendars := store.(limiter.CalendarLimiter)
	if adjusts {
		scenarios = append(scenarios, adjustScenarios...)
	}
	if hasCalendars {
		scenarios = append(scenarios, calendarScenarios...)
	}
	if adjusts && hasCalendars {
		scenarios = append(scenarios, anOverrunOpensTheNextPeriod)
	}
	for _, run := range scenarios {
		request := &limiter.Request{Budget: rand.Text(), User: "ann", Cost: 1, Client: "192.0.2.1"}
		s := scenario{t, store, clock, request}
		run(s)
		if s.lastsLong() {
			s.reset()
		}
	}
}

// scenario is one part of the suite. It has a budget to itself.
type scenario struct {
	*testing.T
	store   limiter.Limiter
	clock   Clock
	request *limiter.Request
}

// allow sets the windows, as pairs of a limit and a number of units.
func (s scenario) allow(pairs ...int64) {
	s.request.Windows = nil
	for ; len(pairs) > 0; pairs = pairs[2:] {
		window := limiter.Window{Limit: pairs[0], Period: time.Duration(pairs[1]) * s.clock.Unit}
		s.request.Windows = append(s.request.Windows, window)
	}
}

// lastsLong reports whether the budget would stay in the store for days.
func (s scenario) lastsLong() bool {
	return !s.request.Time.IsZero() || s.take().Wait >= limiter.MaxCarry
}

// reset forgets the budget, if the store can.
func (s scenario) reset() {
	if inspector, ok := s.store.(limiter.Inspector); ok {
		if err := inspector.Reset(s.Context(), *s.request); err != nil {
			s.Error(err)
		}
	}
}

func (s scenario) advance(units float64) {
	s.clock.Advance(time.Duration(units * float64(s.clock.Unit)))
}

func (s scenario) take() limiter.Decision {
	d, err := s.store.Take(s.Context(), *s.request)
	if err != nil {
		s.Error(err)
	}
	return d
}

// passes makes tries requests at once, and expects that want of them pass.
func (s scenario) passes(want int64, tries int) {
	s.Helper()
	var passed atomic.Int64
	var group sync.WaitGroup
	for range tries {
		group.Go(func() {
			if s.take().Verdict == limiter.Pass {
				passed.Add(1)
			}
		})
	}
	group.Wait()
	if passed.Load() != want {
		s.Errorf("%d of %d passed, want %d", passed.Load(), tries, want)
	}
}

func exactlyNAtOnce(s scenario) {
	s.allow(5, 4)
	s.passes(5, 64)
}

func noBurstAtABoundary(s scenario) {
	s.allow(5, 4)
	s.passes(1, 1)
	s.advance(3)
	s.passes(4, 10)
	s.advance(1.5)
	s.passes(1, 10)
	s.advance(3)
	s.passes(4, 10)
}

func allWindowsOrNone(s scenario) {
	s.allow(1, 1, 3, 20)
	for _, want := range []int64{1, 1, 1, 0} {
		s.passes(want, 10)
		s.advance(1.5)
	}
}

func budgetsAreApart(s scenario) {
	s.allow(1, 4)
	base := s.request.Budget
	for _, name := range [][2]string{{base, "ann"}, {base, "Ann"}, {base + "a", "nn"}, {base + "2", "ann"}} {
		s.request.Budget, s.request.User = name[0], name[1]
		s.passes(1, 2)
	}
}

func costsAndHints(s scenario) {
	s.allow(10, 4)
	s.request.Cost = 4
	if d := s.take(); d.Verdict != limiter.Pass || d.Remaining != 6 || d.Wait != 0 {
		s.Errorf("the first cost of 4 in 10 gave %+v", d)
	}
	s.advance(1)
	s.passes(1, 1)
	d := s.take()
	if d.Verdict != limiter.OverLimit || d.Remaining != 2 || d.Wait > 3*s.clock.Unit || d.Wait < 2*s.clock.Unit {
		s.Errorf("the third cost of 4 in 10 gave %+v, want a wait of %v", d, 3*s.clock.Unit)
	}
	s.clock.Advance(d.Wait)
	s.passes(1, 2)
}

func limitsCanChange(s scenario) {
	s.allow(3, 4)
	s.passes(3, 5)
	s.allow(5, 8)
	s.passes(2, 5)
}

func inspectAndReset(s scenario) {
	inspector := s.store.(limiter.Inspector)
	s.allow(2, 1, 3, 8)
	s.passes(2, 3)
	s.advance(1.5)
	s.passes(1, 3)
	status, err := inspector.Inspect(s.Context(), *s.request)
	if err != nil || len(status.Windows) != 2 || status.Windows[0].Used != 1 || status.Windows[1].Used != 3 {
		s.Errorf("Inspect = %+v, %v; want 1 and 3 used", status, err)
	}
	s.reset()
	s.passes(2, 3)
}
