// Package limiter is the contract of the stores behind click_limit.
//
// A budget is what one user may spend, such as 10 a second and 1,000 an hour.
// Each of those limits is a [Window]. A request that passes leaves a charge in
// the budget: its cost and its time. The charge counts in each window until it
// is as old as that window is long. A window may instead follow a [Calendar].
//
// A store implements [Limiter], and if it can also [PolicyLimiter], [Adjuster],
// [CalendarLimiter] and [Inspector].
// It must be safe for concurrent use. Package limitertest checks a store against
// this contract, and package memstore is a complete store in memory.
package limiter

import (
	"context"
	"errors"
	"math/bits"
	"time"
)

// Limiter is the smallest store. Of a Request it needs only Budget, User, Windows and Cost.
type Limiter interface {
	// Take charges r.Cost to all windows if it fits in each, and to none
	// otherwise, in one atomic step.
	Take(ctx context.Context, r Request) (Decision, error)
}

// PolicyLimiter is a Limiter whose Take also obeys Request.Policy.
type PolicyLimiter interface {
	Limiter
	// Settle reports how a passed request went. Its charge stops being
	// provisional, and s says whether to refund it and to free its slot.
	Settle(ctx context.Context, r Request, s Settlement) error
	// Renew says that a request still runs. It keeps its slot, and its charge
	// stays provisional, for another Lease.
	Renew(ctx context.Context, r Request) error
}

// Inspector lets operators see and reset a budget.
type Inspector interface {
	// Inspect returns the state of the budget. It charges nothing. The limits
	// of r.Windows are zero where they differ between requests.
	Inspect(ctx context.Context, r Request) (Status, error)
	// Reset forgets the user's charges and ban. Requests in flight keep their slots.
	Reset(ctx context.Context, r Request) error
}

const (
	// ExactLimit is the largest limit for which a store must keep the exact time
	// of each charge. For larger limits, see Window.Grain.
	ExactLimit = 128
	// Lease is how long a slot is held, and a charge stays provisional, without a
	// renewal. It frees what the requests of a dead node held.
	Lease = 10 * time.Second
)

// ErrFull is the answer of a store that has no space for another budget.
var ErrFull = errors.New("the store of budgets is full")

// Window allows at most Limit in any stretch of Period.
type Window struct {
	Limit  int64
	Period time.Duration
	// Calendar takes the place of Period, if it is set. See CalendarLimiter.
	Calendar *Calendar
}

// Grain returns how coarsely a store may keep the times of charges. To save
// memory under a large limit, it may cut time into slices of this width, and
// merge the charges of a slice into the latest one. That never lets more pass,
// and holds a charge for at most 1/64 of the window too long. The width is a
// power of two of microseconds, so that the slices of all windows line up.
func (w Window) Grain() time.Duration {
	micros := uint64(w.Period.Microseconds() / 64)
	if w.Limit <= ExactLimit || micros == 0 {
		return time.Microsecond
	}
	return time.Microsecond << (bits.Len64(micros) - 1)
}

// Request asks for a part of one user's budget.
type Request struct {
	// Budget names a set of limits, and User who spends them. Each pair has
	// charges of its own. User is never a secret.
	Budget, User string
	// Windows run from the shortest to the longest, and then come those with a
	// Calendar, at most one of each unit. They may differ from those of the
	// previous call, and must not be changed or kept.
	Windows []Window
	// Time is when the request arrived. It is set only if a window has a Calendar.
	Time time.Time
	// Cost is what the request takes from each window. It is at most the smallest limit.
	Cost   int64
	Policy Policy
	// Ticket identifies the request to Settle and Renew. It is a random number
	// for each request that is provisional or takes a slot.
	Ticket uint64
	// Client is the caller's IP address. A store of bounded size may use it to
	// keep one client from filling the store.
	Client string
}

// Policy is what a request asks for beyond the windows.
type Policy struct {
	// Ban refuses the user for this long once a request does not fit.
	Ban time.Duration
	// MaxDelay passes a request that does not fit now but will within this
	// time. It is charged at that later time, and Decision.Wait says when.
	MaxDelay time.Duration
	// MaxConcurrent is the number of slots. A passed request holds one until
	// it is settled with Leave. Zero means that it needs none.
	MaxConcurrent int64
	// Provisional marks a charge that may be refunded once the response is known.
	Provisional bool
}

// Verdict says whether a request may pass.
type Verdict uint8

// The verdicts. Only Pass charges anything.
const (
	OverLimit   Verdict = iota // the cost does not fit in some window
	Pass                       // the request may run, after Decision.Wait
	NewlyBanned                // over the limit, which began a ban
	Banned                     // an earlier request began a ban that still lasts
	Busy                       // no slot is free
	Unsettled                  // over the limit, but some charges may yet be refunded, such as provisional ones
)

// Decision is the answer to a Request.
type Decision struct {
	Verdict Verdict
	// Wait is how long a passed request must be held, or how long until a
	// refused one would fit.
	Wait time.Duration
	// Window is the index of the window that is closest to refusing.
	Window int
	// Remaining is what is left of that window, and Reset the time until there
	// is more: enough for the same cost, if Remaining is not.
	Remaining int64
	Reset     time.Duration
	// ChargedAt identifies the charge, in any way that the store likes. It comes
	// back in the Settlement that asks for a refund.
	ChargedAt int64
}

// Settlement says what becomes of a passed request's charge and slot.
type Settlement struct {
	// Refund takes back the charge that ChargedAt names. It is sent only once.
	Refund    bool
	ChargedAt int64
	// Leave frees the request's slot.
	Leave bool
}

// Status is the state of one user's budget.
type Status struct {
	// Windows has an entry for each of Request.Windows.
	Windows []Usage
	// BanLeft is how much longer the user is banned.
	BanLeft time.Duration
	// InFlight is the number of slots that are held.
	InFlight int64
}

// Usage is the sum of the charges in a window, and the time until its oldest
// charge expires. If the sum is over the limit, Reset is the time until it is below.
type Usage struct {
	Used  int64
	Reset time.Duration
}
