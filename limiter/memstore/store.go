// Package memstore keeps budgets in bounded memory. It is the store behind
// click_limit's "type local". [New] returns a store in memory alone, and [Open]
// adds a file to it, so that budgets outlive the process.
package memstore

import (
	"context"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/expiring"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/flat"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/periods"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// Store implements all interfaces of package limiter. When it is full it
// refuses new users and forgets none. It needs no closing.
type Store struct {
	budgets *expiring.Table[budget]
	memory  *quota.Quota
	unsaved unsaved
}

// New returns a store that uses at most about maxBytes.
func New(maxBytes int64) *Store {
	s := &Store{memory: quota.New(maxBytes)}
	s.budgets = expiring.New(func(b *budget, now time.Duration) bool {
		if !b.expired(now) {
			return false
		}
		s.memory.Release(b.share(), b.bytes())
		return true
	})
	return s
}

// Resize sets the memory cap.
func (s *Store) Resize(maxBytes int64) { s.memory.Resize(maxBytes) }

// Used returns the bytes that count against the cap.
func (s *Store) Used() int64 { return s.memory.Used() }

// ServesCalendars implements limiter.CalendarLimiter.
func (*Store) ServesCalendars() {}

// longest returns the period of the longest of some sliding windows, or zero if there is none.
func longest(sliding []limiter.Window) time.Duration {
	if len(sliding) == 0 {
		return 0
	}
	return sliding[len(sliding)-1].Period
}

func hasCalendar(windows []limiter.Window) bool { return windows[len(windows)-1].Calendar != nil }

// Take implements limiter.Limiter.
func (s *Store) Take(_ context.Context, r limiter.Request) (limiter.Decision, error) {
	return s.take(&r, 0)
}

// take decides on a request. persistence is the flag persistent if the budget is to be saved, or else zero.
func (s *Store) take(r *limiter.Request, persistence tags) (d limiter.Decision, err error) {
	k := flat.StableKeyOf(r.Budget, r.User)
	shard := s.budgets.Lock(k)
	defer shard.Unlock()
	now := s.budgets.Now()
	b := s.open(shard, k, r, persistence)
	if b == nil {
		return d, limiter.ErrFull
	}
	sliding, calendar := periods.Split(r.Windows)
	b.expire(now-longest(sliding), s.memory)

	at := b.decide(r, &d, now)
	switch d.Verdict {
	case limiter.NewlyBanned:
		s.saveSoon(k, b)
	case limiter.Pass:
		b.charge(sliding, r.Cost, at, now, s.memory)
		if len(calendar) > 0 {
			b.policy.counters.Charge(calendar, r.Cost, r.Time)
			b.keepUntil(now + b.policy.counters.Lifetime(calendar, r.Time))
		}
		b.issueTickets(r, now)
		s.changed(k, b, r.Windows)
		now += d.Wait
	}
	l := b.log()
	b.keepUntil(l.last() + longest(sliding))
	l.report(&d, sliding, r.Cost, now)
	if len(calendar) > 0 {
		b.policy.counters.Report(&d, r)
	}
	return d, nil
}

// open returns a request's budget with all the parts that the request needs, or
// nil if there is no memory for them. The caller holds the shard's lock.
func (s *Store) open(shard *expiring.Shard[budget], k flat.Key, r *limiter.Request, persistence tags) *budget {
	b := shard.Find(k)
	if b == nil {
		share := quota.ShareOf(r.Client)
		if !s.memory.Acquire(share, budgetBytes) {
			return nil
		}
		b = s.budgets.Insert(shard, k)
		b.tags = tags(share)
	}
	needsCounters := hasCalendar(r.Windows)
	if b.policy == nil && (r.Policy.Ban > 0 || r.Policy.MaxConcurrent > 0 || r.Policy.Provisional || needsCounters) {
		if !s.memory.Acquire(b.share(), policyBytes) {
			return nil
		}
		b.policy = new(policyState)
	}
	if needsCounters && b.policy.counters == nil {
		if !s.memory.Acquire(b.share(), countersBytes) {
			return nil
		}
		b.policy.counters = new(periods.Counters)
	}
	b.tags = b.tags&^persistent | persistence
	return b
}

// edit runs change on the request's budget, under its lock. It does nothing if
// there is no such budget.
func (s *Store) edit(r *limiter.Request, change func(k flat.Key, b *budget, now time.Duration)) {
	k := flat.StableKeyOf(r.Budget, r.User)
	shard := s.budgets.Lock(k)
	defer shard.Unlock()
	if b := shard.Find(k); b != nil {
		change(k, b, s.budgets.Now())
	}
}

// Settle implements limiter.PolicyLimiter.
func (s *Store) Settle(_ context.Context, r limiter.Request, settlement limiter.Settlement) error {
	s.edit(&r, func(k flat.Key, b *budget, now time.Duration) {
		if settlement.Refund {
			b.refund(&r, time.Duration(settlement.ChargedAt), now)
			s.changed(k, b, r.Windows)
		}
		if b.policy != nil {
			delete(b.policy.provisional, r.Ticket)
			if settlement.Leave {
				delete(b.policy.slots, r.Ticket)
			}
		}
	})
	return nil
}

// Renew implements limiter.PolicyLimiter.
func (s *Store) Renew(_ context.Context, r limiter.Request) error {
	s.edit(&r, func(_ flat.Key, b *budget, now time.Duration) {
		if b.policy == nil {
			return
		}
		for _, held := range []tickets{b.policy.slots, b.policy.provisional} {
			if held[r.Ticket] > 0 {
				held[r.Ticket] = now + limiter.Lease
				b.keepUntil(now + limiter.Lease)
			}
		}
	})
	return nil
}

// Inspect implements limiter.Inspector.
func (s *Store) Inspect(_ context.Context, r limiter.Request) (limiter.Status, error) {
	status := limiter.Status{Windows: make([]limiter.Usage, len(r.Windows))}
	s.edit(&r, func(_ flat.Key, b *budget, now time.Duration) {
		for i, w := range r.Windows {
			status.Windows[i] = b.usage(w, r.Time, now)
		}
		if b.policy != nil {
			status.BanLeft = max(0, b.policy.banEnd-now)
			status.InFlight = b.policy.slots.count(now)
		}
	})
	return status, nil
}

// Reset implements limiter.Inspector.
func (s *Store) Reset(_ context.Context, r limiter.Request) error {
	s.edit(&r, func(k flat.Key, b *budget, now time.Duration) {
		b.dropOldest(len(b.log().charges))
		b.expiry = 0
		b.keepUntil(now + limiter.Lease)
		if b.policy != nil {
			b.policy.banEnd = 0
		}
		if counters := b.counters(); counters != nil {
			clear(counters[:])
		}
		s.saveSoon(k, b)
	})
	return nil
}
