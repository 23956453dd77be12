package memstore

import (
	"cmp"
	"maps"
	"math"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/periods"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// These are the sizes that count against the memory cap. Tickets do not count:
// there are only as many as requests in flight.
const (
	budgetBytes   = 128 // with its part of the table's empty slots
	chargeBytes   = 16
	policyBytes   = 32
	countersBytes = 80
)

// budget is the state of one user. It takes 64 bytes, and a user with one
// charge needs no more.
type budget struct {
	// array[head:] are the charges of the log. Old ones are dropped by moving
	// head, and the array is reused, since allocating costs more than a decision.
	array []charge
	// total is that of the log.
	total int64
	// inline[:head] are the charges while there is no array. With or without
	// one, inline[0].at is the time of the latest charge.
	inline [1]charge
	// policy is nil until a request has a ban, a slot, a provisional charge or a calendar.
	policy *policyState
	// expiry is when the budget can be forgotten, in seconds of the table's time.
	expiry uint32
	tags   tags
	head   uint16
}

// maxCharges is the most charges that head can count.
const maxCharges = math.MaxUint16

// tags hold a quota.Share in the low bits and three flags above it, which keeps a budget small.
type tags uint16

const (
	persistent tags = quota.ShareCount << iota // it is saved to a file
	listed                                     // it is in the list of unsaved budgets
	restored                                   // it came from a file, and has not changed since
)

// share returns the client that the budget's memory is counted against.
func (b *budget) share() quota.Share { return quota.Share(b.tags % quota.ShareCount) }

func (b *budget) log() log {
	if b.array == nil {
		return log{b.inline[:b.head], b.total}
	}
	return log{b.array[b.head:], b.total}
}

// dropOldest forgets the n oldest charges.
func (b *budget) dropOldest(n int) {
	if b.array == nil {
		n = -n // head is the length of the inline log, not its start
	}
	b.head += uint16(n)
}

// expire forgets the charges up to t. If that is all of them, it frees the
// array without reading it, which saves a cache miss for a returning user.
func (b *budget) expire(t time.Duration, memory *quota.Quota) {
	if b.inline[0].at > t {
		b.dropOldest(b.log().firstAfter(t))
		return
	}
	if b.array != nil {
		memory.Release(b.share(), chargeBytes*int64(cap(b.array)))
		b.array = nil
	}
	b.head = 0
}

// setLog stores a log that came from b.log and was changed in place.
func (b *budget) setLog(l log) {
	b.total = l.total
	if b.array == nil {
		b.head = uint16(len(l.charges))
	} else {
		b.array = b.array[:int(b.head)+len(l.charges)]
	}
}

// policyState is the part of a budget that only a limiter.Policy or a calendar needs.
type policyState struct {
	banEnd      time.Duration
	slots       tickets
	provisional tickets
	// counters are nil until a request has a calendar.
	counters *periods.Counters
}

// tickets maps the ticket of a request in flight to the end of its lease.
type tickets map[uint64]time.Duration

func (t *tickets) put(ticket uint64, expiry time.Duration) {
	if *t == nil {
		*t = make(tickets)
	}
	(*t)[ticket] = expiry
}

// atLeast reports whether n tickets are still valid.
func (t tickets) atLeast(n int64, now time.Duration) bool {
	return int64(len(t)) >= n && t.count(now) >= n
}

// count drops the expired tickets, and returns the number of the others.
func (t tickets) count(now time.Duration) int64 {
	maps.DeleteFunc(t, func(_ uint64, expiry time.Duration) bool { return expiry <= now })
	return int64(len(t))
}

// bytes returns what the budget counts against the memory cap.
func (b *budget) bytes() int64 {
	n := budgetBytes + chargeBytes*int64(cap(b.array))
	if b.policy != nil {
		n += policyBytes
	}
	if b.counters() != nil {
		n += countersBytes
	}
	return n
}

// counters returns nil if the budget has none.
func (b *budget) counters() *periods.Counters {
	if b.policy == nil {
		return nil
	}
	return b.policy.counters
}

// keepUntil makes sure that the budget is not forgotten before t.
func (b *budget) keepUntil(t time.Duration) { b.expiry = max(b.expiry, uint32(t/time.Second)+1) }

func (b *budget) expired(now time.Duration) bool { return now >= time.Duration(b.expiry)*time.Second }

// decide sets the verdict, and for a Pass returns the time of its charge.
func (b *budget) decide(r *limiter.Request, d *limiter.Decision, now time.Duration) (at time.Duration) {
	l, fits := b.log(), now
	sliding, calendar := periods.Split(r.Windows)
	for _, w := range sliding {
		fits = max(fits, l.fits(w, r.Cost))
	}
	d.Wait = fits - now
	over := d.Wait > r.Policy.MaxDelay || len(calendar) > 0 && !b.policy.counters.Fits(calendar, r.Cost, r.Time)
	switch p := b.policy; {
	case p != nil && p.banEnd > now:
		d.Verdict, d.Wait = limiter.Banned, max(d.Wait, p.banEnd-now)
	case over && p != nil && p.provisional.atLeast(1, now):
		d.Verdict = limiter.Unsettled
	case over && r.Policy.Ban > 0:
		p.banEnd = now + r.Policy.Ban
		b.keepUntil(p.banEnd)
		d.Verdict, d.Wait = limiter.NewlyBanned, max(d.Wait, r.Policy.Ban)
	case over:
		d.Verdict = limiter.OverLimit
	case r.Policy.MaxConcurrent > 0 && p.slots.atLeast(r.Policy.MaxConcurrent, now):
		d.Verdict, d.Wait = limiter.Busy, 0
	default:
		at = max(fits, l.last()) // never ahead of a request that is already held
		d.Verdict, d.Wait, d.ChargedAt = limiter.Pass, min(at-now, r.Policy.MaxDelay), int64(at)
	}
	return at
}

// charge adds a cost to the log, at the time at. If there is no
// memory for another entry, it merges the cost into the newest one. So a full
// store still serves the users it knows, only a little more strictly.
func (b *budget) charge(windows []limiter.Window, cost int64, at, now time.Duration, memory *quota.Quota) {
	if cost == 0 || len(windows) == 0 {
		return
	}
	l := b.log()
	merges := len(l.charges) > 0 && sameGrain(l.last(), at, windows[0])
	if !merges && len(l.charges) == cap(l.charges) {
		if len(l.charges) >= compactAt*len(windows) {
			l.compact(windows, now)
			b.setLog(l)
		}
		b.reallocate(memory)
		l = b.log()
		merges = len(l.charges) == cap(l.charges)
	}
	if merges {
		l.charges[len(l.charges)-1].at = at
	} else {
		l.charges = append(l.charges, charge{at, l.total})
	}
	l.total += cost
	b.setLog(l)
	b.inline[0].at = at
}

// refund takes back the request's cost, which was charged at the time at.
func (b *budget) refund(r *limiter.Request, at, now time.Duration) {
	sliding, calendar := periods.Split(r.Windows)
	if len(sliding) > 0 && at > now-longest(sliding) {
		l := b.log()
		l.refund(at, r.Cost, longest(sliding))
		b.setLog(l)
	}
	if counters := b.counters(); counters != nil {
		counters.Refund(calendar, r.Cost, r.Time)
	}
}

// usage describes a window for an operator. date is the time on the calendar.
func (b *budget) usage(w limiter.Window, date time.Time, now time.Duration) limiter.Usage {
	if w.Calendar != nil {
		return cmp.Or(b.counters(), new(periods.Counters)).Usage(w, date)
	}
	usage := b.log().usage(w.Period, now)
	if w.Limit > 0 && usage.Used > w.Limit {
		usage.Reset = b.log().fits(w, 1) - now
	}
	return usage
}

// reallocate moves the charges to the start of an array that suits their number,
// as far as there is memory for it.
func (b *budget) reallocate(memory *quota.Quota) {
	charges, array := b.log().charges, b.array[:0]
	if n, capacity := len(charges), cap(array); n > capacity*3/4 || n < capacity/8 {
		size := min(2*n+2, maxCharges)
		more := chargeBytes * int64(size-capacity)
		if more <= 0 {
			memory.Release(b.share(), -more)
		}
		if more <= 0 || memory.Acquire(b.share(), more) {
			array = make([]charge, 0, size)
		}
	}
	if array != nil {
		b.array = append(array, charges...) //nolint:gocritic // array is b.array or its successor
		b.head = 0
	}
}

// issueTickets notes that a passed request holds a slot, or that its charge is provisional.
func (b *budget) issueTickets(r *limiter.Request, now time.Duration) {
	if r.Policy.MaxConcurrent > 0 {
		b.policy.slots.put(r.Ticket, now+limiter.Lease)
		b.keepUntil(now + limiter.Lease)
	}
	if r.Policy.Provisional {
		b.policy.provisional.put(r.Ticket, now+limiter.Lease)
		b.keepUntil(now + limiter.Lease)
	}
}
