package limitertest

import (
	"slices"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

var adjustScenarios = []func(scenario){anEstimateIsCorrected, anOverrunIsCarried, anOverrunOutlastsItsCharge, aCarryEnds}

// spend makes a request that passes, and returns the function that reports its real cost.
func (s scenario) spend() (report func(cost int64)) {
	s.Helper()
	r, d := *s.request, s.take()
	if d.Verdict != limiter.Pass {
		s.Errorf("got %+v, want a pass", d)
	}
	return func(cost int64) {
		err := s.store.(limiter.Adjuster).Adjust(s.Context(), r, limiter.Adjustment{ChargedAt: d.ChargedAt, Cost: cost})
		if err != nil {
			s.Error(err)
		}
	}
}

func anEstimateIsCorrected(s scenario) {
	s.allow(10, 4)
	s.request.Cost = 3
	lower, none, higher := s.spend(), s.spend(), s.spend()
	lower(1)
	none(0)
	higher(5)
	s.request.Cost = 1
	s.passes(4, 10)
}

func anOverrunIsCarried(s scenario) {
	s.allow(10, 2)
	s.spend()(47)
	if inspector, ok := s.store.(limiter.Inspector); ok {
		status, err := inspector.Inspect(s.Context(), *s.request)
		if err != nil || status.Windows[0].Used != 47 || status.Windows[0].Reset < 7*s.clock.Unit {
			s.Errorf("Inspect = %+v, %v; want 47 used, and more in %v", status, err, 8*s.clock.Unit)
		}
	}
	s.advance(7)
	s.passes(0, 10)
	s.advance(1.5)
	s.passes(3, 10)
}

func anOverrunOutlastsItsCharge(s scenario) {
	s.allow(10, 2)
	report := s.spend()
	s.advance(4)
	report(9)
	s.passes(2, 10)
}

func aCarryEnds(s scenario) {
	s.allow(1, 4)
	s.spend()(1e12)
	if wait := s.take().Wait; wait < limiter.MaxCarry || wait > limiter.MaxCarry+4*s.clock.Unit {
		s.Errorf("after a huge overrun, the wait is %v", wait)
	}
}

func anOverrunOpensTheNextPeriod(s scenario) {
	s.allowPer(10, limiter.Month)
	s.setDate(time.January, 31, 0)
	s.spend()(27)
	s.refusedFor(0, (1+29)*24*time.Hour)
	s.setDate(time.March, 1, 0)
	s.passes(3, 10)

	s.setDate(time.June, 1, 0)
	s.spend()(1e12)
	s.refusedFor(0, (365+30)*24*time.Hour) // this month and twelve more
}

// adjust is the model's Adjust.
func (m *model) adjust(p *passed, cost int64) {
	r, overrun := p.request, cost-p.request.Cost
	p.provisionalEnd = 0
	for _, l := range m.ledgers {
		l.correct(r, overrun)
	}
	if overrun <= 0 {
		p.request.Cost, p.refunded = cost, cost == 0
		return
	}
	windows := slidingWindows(r)
	if len(windows) == 0 {
		return
	}
	r.Cost = overrun
	for _, w := range windows {
		r.Cost = min(r.Cost, max(0, w.Limit-m.used(w.Period, m.now, 0)))
	}
	smallest := slices.MinFunc(windows, func(a, b limiter.Window) int { return int(a.Limit - b.Limit) })
	for overrun > 0 {
		if r.Cost > 0 {
			m.passed = append(m.passed, &passed{request: r, at: max(m.fits(r, 0), m.last()), settled: true})
		}
		overrun -= r.Cost
		r.Cost = min(overrun, smallest.Limit)
	}
}
