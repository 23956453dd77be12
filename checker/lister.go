package checker

import (
	"bytes"
	"cmp"
	"context"
)

// Lister is a Leaser whose stuck claims an operator can list and resolve. A
// claim is stuck while it is Unknown and still guards its ID.
type Lister interface {
	Leaser
	// ListStuck returns the first n stuck claims behind a position, in the order of
	// their positions. It returns fewer only at the end of the list. Its time must
	// not grow with the number of finished claims.
	ListStuck(ctx context.Context, after Position, n int) (Page, error)
	// Confirm turns the stuck claim of an owner into Done, without a response, and
	// leaves the time that it guards as it is. It reports whether there was such a claim.
	Confirm(ctx context.Context, id ID, owner uint64) (bool, error)
}

// MaxLabel is the most bytes in a Claim's Label.
const MaxLabel = 200

// IsStuck reports whether the record blocks the retries of a request whose outcome nobody knows.
func (r Record) IsStuck() bool { return r.State == Unknown && r.Left > 0 }

// Position is a claim's place in the list. The zero value comes before all others.
type Position struct {
	// Rank is a positive number of the store's choice, which stays the same while the claim is stuck.
	Rank int64
	ID   ID
}

// Compare orders positions by rank, and then by ID.
func (p Position) Compare(other Position) int {
	if p.Rank != other.Rank {
		return cmp.Compare(p.Rank, other.Rank)
	}
	return bytes.Compare(p.ID[:], other.ID[:])
}

// StuckClaim is an item of the list.
type StuckClaim struct {
	Position
	Record
}

// Page is a part of the list.
type Page struct {
	Claims []StuckClaim
	// Incomplete means that the store is still looking for claims that belong in the list.
	Incomplete bool
}
