package limiter

import (
	"context"
	"time"
)

// Adjuster is a PolicyLimiter that can correct a charge, for requests whose
// real cost is known only from their response.
type Adjuster interface {
	PolicyLimiter
	// Adjust replaces a passed request's charge of r.Cost by a.Cost, and that
	// charge stops being provisional. It frees no slot and begins no ban. It is
	// called at most once for a request, which is not refunded before or after.
	// None of the request's limits is zero.
	//
	// If a.Cost is less, the difference is refunded. If it is more, the
	// difference is an overrun, which is charged even if it does not fit. As much
	// as fits is charged now. The rest is carried: it is cut into pieces of the
	// smallest limit, and each is charged at the first time at which it fits, as
	// a delayed request is. So a user who spends three times the limit at once
	// waits for three windows. A store may merge whole pieces into the latest one.
	Adjust(ctx context.Context, r Request, a Adjustment) error
}

// MaxCarry is how far into the future an overrun is carried at most.
const MaxCarry = 366 * 24 * time.Hour

// Adjustment is the real cost of a passed request.
type Adjustment struct {
	// ChargedAt is that of the request's Decision.
	ChargedAt int64
	// Cost is zero or more, and may be over any limit.
	Cost int64
}
