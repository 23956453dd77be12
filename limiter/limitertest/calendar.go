package limitertest

import (
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// A window with a calendar goes by Request.Time, so these scenarios set that and need no clock.
var calendarScenarios = []func(scenario){aMonthBeginsAtMidnight, calendarsAndWindowsOrNone, clocksDisagree}

var eastOfUTC = time.FixedZone("UTC+8", 8*60*60)

// allowPer adds a window with a calendar.
func (s scenario) allowPer(limit int64, unit limiter.Unit) {
	window := limiter.Window{Limit: limit, Calendar: &limiter.Calendar{Unit: unit, Location: eastOfUTC}}
	s.request.Windows = append(s.request.Windows, window)
}

// setDate sets the time of the requests to a day of 2032, a leap year.
func (s scenario) setDate(month time.Month, day int, timeOfDay time.Duration) {
	s.request.Time = time.Date(2032, month, day, 0, 0, 0, 0, eastOfUTC).Add(timeOfDay).UTC()
	s.advance(0.5) // a store may remember a refusal for a moment
}

// refusedFor expects a refusal that names a window, and a wait.
func (s scenario) refusedFor(window int, wait time.Duration) {
	s.Helper()
	d := s.take()
	isAbout := func(got time.Duration) bool { return got <= wait && got > wait-time.Second }
	if d.Verdict != limiter.OverLimit || d.Window != window || d.Remaining != 0 || !isAbout(d.Wait) || !isAbout(d.Reset) {
		s.Errorf("got %+v, want a refusal by window %d for %v", d, window, wait)
	}
}

func aMonthBeginsAtMidnight(s scenario) {
	s.allowPer(5, limiter.Month)
	s.setDate(time.February, 1, 0)
	if d := s.take(); d.Verdict != limiter.Pass || d.Remaining != 4 || d.Reset != 29*24*time.Hour {
		s.Errorf("the first of 5 in February gave %+v", d)
	}
	s.passes(4, 64)
	s.setDate(time.February, 29, 23*time.Hour)
	s.request.Policy.MaxDelay = 2 * time.Hour
	s.refusedFor(0, time.Hour)
	s.setDate(time.March, 1, 0)
	s.passes(5, 10)

	s.request.Windows[0].Limit = 7
	s.passes(2, 10)
	s.request.Windows[0].Limit = 2 // a smaller plan owes nothing for the larger one
	s.refusedFor(0, 31*24*time.Hour)
	s.setDate(time.April, 1, 0)
	s.passes(2, 10)
}

func calendarsAndWindowsOrNone(s scenario) {
	s.allow(2, 4)
	s.allowPer(3, limiter.Day)
	s.allowPer(5, limiter.Week)
	s.setDate(time.March, 5, 0) // a Friday
	s.passes(2, 10)
	s.advance(4.5)
	s.passes(1, 10)
	s.refusedFor(1, 24*time.Hour)
	s.setDate(time.March, 6, 0)
	s.passes(1, 10)
	s.advance(4.5)
	s.passes(1, 10)
	s.refusedFor(2, 48*time.Hour)

	inspector, ok := s.store.(limiter.Inspector)
	if !ok {
		return
	}
	status, err := inspector.Inspect(s.Context(), *s.request)
	day, week := limiter.Usage{Used: 2, Reset: 24 * time.Hour}, limiter.Usage{Used: 5, Reset: 48 * time.Hour}
	if err != nil || len(status.Windows) != 3 || status.Windows[0].Used != 1 || status.Windows[1] != day || status.Windows[2] != week {
		s.Errorf("Inspect = %+v, %v; want 1, 2 and 5 used", status, err)
	}
	s.reset()
	s.passes(2, 10)
}

func clocksDisagree(s scenario) {
	s.allowPer(3, limiter.Day)
	s.setDate(time.May, 2, 0)
	s.passes(2, 2)
	s.setDate(time.May, 2, -time.Second)
	s.passes(1, 10)
	s.setDate(time.May, 2, time.Second)
	s.passes(0, 10)

	// A clock that was months ahead must not hold the budget there.
	s.setDate(time.December, 1, 0)
	s.passes(1, 1)
	s.setDate(time.May, 3, 0)
	s.passes(2, 10)
	s.setDate(time.May, 4, 0)
	s.passes(3, 10)
}

// ledger is the model of a window with a calendar: what was spent in each period.
type ledger struct {
	limiter.Window
	spent map[int64]int64
	// first is the period in which the history began, and latest the last one in which a request passed.
	first, latest int64
}

func newLedger(w limiter.Window, start time.Time) *ledger {
	return &ledger{Window: w, spent: make(map[int64]int64), first: w.Calendar.Period(start)}
}

// used returns what was spent in a period, and carried into it.
func (l *ledger) used(period int64) int64 {
	if period < l.first {
		return 0
	}
	return l.spent[period] + max(0, l.used(period-1)-l.Limit)
}

func (l *ledger) wait(r limiter.Request) time.Duration {
	period := l.Calendar.Period(r.Time)
	for l.used(period)+r.Cost > l.Limit {
		period++
	}
	return max(0, l.Calendar.Start(period).Sub(r.Time))
}

func (l *ledger) charge(r limiter.Request) {
	l.latest = l.Calendar.Period(r.Time)
	l.spent[l.latest] += r.Cost
}

// correct adds an overrun to the charge of r, or a refund, which is negative.
func (l *ledger) correct(r limiter.Request, amount int64) {
	if amount > 0 || l.Calendar.Period(r.Time) == l.latest {
		l.spent[l.latest] += amount
	}
}
