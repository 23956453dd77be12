// Package periods counts what a user spends in the days, weeks and months of a
// calendar. The memory store keeps these counters itself. The Redis store changes
// them in counters.lua, by the same rules, and describes them with this package.
package periods

import (
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// MinLifetime is how long counters are kept even if their periods end sooner, so
// that the overrun of a request that runs past midnight finds them.
const MinLifetime = 24 * time.Hour

// Split returns a request's sliding windows, and its windows with a calendar.
func Split(windows []limiter.Window) (sliding, calendar []limiter.Window) {
	n := len(windows)
	for n > 0 && windows[n-1].Calendar != nil {
		n--
	}
	return windows[:n], windows[n:]
}

// Longest returns the most that a period of a unit can last.
func Longest(unit limiter.Unit) time.Duration {
	days := [...]time.Duration{limiter.Day: 1, limiter.Week: 7, limiter.Month: 31}[unit]
	return days*24*time.Hour + 2*time.Hour // clocks may be set back
}

// MaxCarried returns the number of later periods that an overrun can fill.
func MaxCarried(unit limiter.Unit) int64 {
	return [...]int64{limiter.Day: 366, limiter.Week: 52, limiter.Month: 12}[unit]
}

// Counter is what was spent in one period.
type Counter struct {
	Period, Used int64
	// Limit is the one under which it was spent. Only what is over this one is
	// carried, so a user who moves to a smaller plan owes nothing for it.
	Limit int64
}

// advance returns the counter as of a period. Each period that has ended pays off one limit.
func (c Counter) advance(period int64) Counter {
	ended := period - c.Period
	switch {
	case ended <= 0:
		return c
	case c.Used == 0 || ended > c.Used/c.Limit:
		return Counter{Period: period}
	}
	return Counter{Period: period, Used: c.Used - ended*c.Limit, Limit: c.Limit}
}

// periodsToPay returns how many periods must end before an amount is paid off.
func (c Counter) periodsToPay(amount int64) int64 { return (amount-1)/c.Limit + 1 }

// Counters are those of one budget, by their units.
type Counters [limiter.Month + 1]Counter

// current returns a window's counter for a request at t.
func (cs *Counters) current(w limiter.Window, t time.Time) Counter {
	period := w.Calendar.Period(t)
	c := cs[w.Calendar.Unit].advance(period)
	if c.Period > period+1 { // a wrong clock has put it there
		c.Period = period
	}
	return c
}

// wait returns the time from t until cost fits in a window.
func (cs *Counters) wait(w limiter.Window, cost int64, t time.Time) time.Duration {
	c := cs.current(w, t)
	excess := c.Used + cost - w.Limit
	if excess <= 0 || c.Used == 0 {
		return 0
	}
	return w.Calendar.Start(c.Period + c.periodsToPay(min(excess, c.Used))).Sub(t)
}

// Fits reports whether a cost fits in each of the windows at t.
func (cs *Counters) Fits(windows []limiter.Window, cost int64, t time.Time) bool {
	for _, w := range windows {
		if cs.current(w, t).Used+cost > w.Limit {
			return false
		}
	}
	return true
}

// Charge adds a cost that fits.
func (cs *Counters) Charge(windows []limiter.Window, cost int64, t time.Time) {
	for _, w := range windows {
		c := cs.current(w, t)
		cs[w.Calendar.Unit] = Counter{Period: c.Period, Used: c.Used + cost, Limit: w.Limit}
	}
}

// Refund takes back a part of the charge of a request at t.
func (cs *Counters) Refund(windows []limiter.Window, amount int64, t time.Time) {
	for _, w := range windows {
		if c := &cs[w.Calendar.Unit]; c.Period == w.Calendar.Period(t) {
			c.Used = max(0, c.Used-amount)
		}
	}
}

// Overrun adds to the charge of a request at t, whether that fits or not.
func (cs *Counters) Overrun(windows []limiter.Window, amount int64, t time.Time) {
	for _, w := range windows {
		c := cs[w.Calendar.Unit].advance(w.Calendar.Period(t))
		c.Used, c.Limit = c.Used+amount, max(c.Limit, w.Limit)
		if most := 1 + MaxCarried(w.Calendar.Unit); c.Used/c.Limit >= most {
			c.Used = most * c.Limit
		}
		cs[w.Calendar.Unit] = c
	}
}

// Lifetime returns how long from t the counters must be kept.
func (cs *Counters) Lifetime(windows []limiter.Window, t time.Time) time.Duration {
	lifetime := MinLifetime
	for _, w := range windows {
		if c := cs[w.Calendar.Unit]; c.Used > 0 {
			lifetime = max(lifetime, w.Calendar.Start(c.Period+c.periodsToPay(c.Used)).Sub(t))
		}
	}
	return lifetime
}

// Usage returns what is spent in a window at t, and the time until there is more.
func (cs *Counters) Usage(w limiter.Window, t time.Time) limiter.Usage {
	c := cs.current(w, t)
	if c.Used == 0 {
		return limiter.Usage{}
	}
	if w.Limit == 0 { // the caller does not know it
		w.Limit = c.Limit
	}
	return limiter.Usage{Used: c.Used, Reset: max(w.Calendar.Start(c.Period+1).Sub(t), cs.wait(w, 1, t))}
}

// Report completes a decision that so far describes only the request's sliding windows.
func (cs *Counters) Report(d *limiter.Decision, r *limiter.Request) {
	sliding, calendar := Split(r.Windows)
	cost := max(r.Cost, 1)
	var held, longest time.Duration
	if d.Verdict == limiter.Pass {
		held = d.Wait
	}
	if d.Remaining < cost {
		longest = d.Reset
	}
	for i, w := range calendar {
		if d.Verdict != limiter.Pass {
			d.Wait = max(d.Wait, cs.wait(w, r.Cost, r.Time))
		}
		usage, wait := cs.Usage(w, r.Time), max(0, cs.wait(w, cost, r.Time)-held)
		remaining := max(0, w.Limit-usage.Used)
		if index := len(sliding) + i; index == 0 || wait > longest || longest == 0 && remaining < d.Remaining {
			d.Window, d.Remaining, d.Reset = index, remaining, max(wait, usage.Reset-held)
			longest = wait
		}
	}
}
