package memstore

import (
	"context"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/flat"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/periods"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// Adjust implements limiter.Adjuster.
func (s *Store) Adjust(ctx context.Context, r limiter.Request, a limiter.Adjustment) error {
	return s.adjust(ctx, r, a, 0)
}

// Adjust implements limiter.Adjuster.
func (p *Persistent) Adjust(ctx context.Context, r limiter.Request, a limiter.Adjustment) error {
	return p.adjust(ctx, r, a, persistent)
}

func (s *Store) adjust(ctx context.Context, r limiter.Request, a limiter.Adjustment, persistence tags) error {
	overrun := a.Cost - r.Cost
	if overrun <= 0 {
		r.Cost = -overrun
		return s.Settle(ctx, r, limiter.Settlement{Refund: overrun < 0, ChargedAt: a.ChargedAt})
	}

	k := flat.StableKeyOf(r.Budget, r.User)
	shard := s.budgets.Lock(k)
	defer shard.Unlock()
	now := s.budgets.Now()
	b := s.open(shard, k, &r, persistence) // it may have expired while the request ran
	if b == nil {
		return limiter.ErrFull
	}
	if b.policy != nil {
		delete(b.policy.provisional, r.Ticket)
	}
	sliding, calendar := periods.Split(r.Windows)
	if len(calendar) > 0 {
		b.policy.counters.Overrun(calendar, overrun, r.Time)
		b.keepUntil(now + b.policy.counters.Lifetime(calendar, r.Time))
	}
	if len(sliding) > 0 {
		b.expire(now-longest(sliding), s.memory)
		b.chargeOverrun(sliding, overrun, now, s.memory)
		b.keepUntil(b.log().last() + longest(sliding))
	}
	s.changed(k, b, r.Windows)
	if b.log().last() > now { // what is carried outlasts even a short window
		s.saveSoon(k, b)
	}
	return nil
}

// chargeOverrun makes up to three charges: what fits now, the whole pieces of the rest, and what is then left.
func (b *budget) chargeOverrun(windows []limiter.Window, overrun int64, now time.Duration, memory *quota.Quota) {
	fitsNow, piece := overrun, windows[0].Limit
	for _, w := range windows {
		fitsNow = min(fitsNow, max(0, w.Limit-b.log().usage(w.Period, now).Used))
		piece = min(piece, w.Limit)
	}
	rest := overrun - fitsNow
	for _, cost := range [...]int64{fitsNow, rest - rest%piece, rest % piece} {
		if cost > 0 {
			b.charge(windows, cost, b.log().carriedTo(windows, cost, now), now, memory)
		}
	}
}

// carriedTo returns when the last of a cost fits, if each window takes up to its limit at a time.
func (l log) carriedTo(windows []limiter.Window, cost int64, now time.Duration) time.Duration {
	earliest := max(now, l.last())
	at := earliest
	for _, w := range windows {
		wholeWindows := (cost - 1) / w.Limit
		start := max(earliest, l.fits(w, cost-wholeWindows*w.Limit))
		wholeWindows = min(wholeWindows, int64(limiter.MaxCarry/w.Period)+1) // so that the time cannot overflow
		at = max(at, start+time.Duration(wholeWindows)*w.Period)
	}
	return max(earliest, min(at, now+limiter.MaxCarry))
}
