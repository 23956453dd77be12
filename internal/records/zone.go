package records

import (
	"context"
	"errors"
	"slices"
)

// ErrOff is the answer about a zone that records nothing.
var ErrOff = errors.New("the zone has record off")

// Zone reads the records of one zone, whose directives may write to several stores.
type Zone struct {
	// Buffers has one buffer for each store.
	Buffers []*Buffer
}

// Add adds a buffer, and reports whether the zone did not have it yet.
func (z *Zone) Add(buffer *Buffer) bool {
	if slices.Contains(z.Buffers, buffer) {
		return false
	}
	z.Buffers = append(z.Buffers, buffer)
	return true
}

// Total returns a user's counts in all stores.
func (z *Zone) Total(ctx context.Context, user string) (sum Counts, err error) {
	if len(z.Buffers) == 0 {
		return sum, ErrOff
	}
	for _, buffer := range z.Buffers {
		total, err := buffer.Total(ctx, user)
		if err != nil {
			return sum, err
		}
		sum.Add(total)
	}
	return sum, nil
}

// EachStore first writes what this node has counted, so that use sees it.
func (z *Zone) EachStore(ctx context.Context, use func(Store) error) error {
	if len(z.Buffers) == 0 {
		return ErrOff
	}
	for _, buffer := range z.Buffers {
		if err := buffer.Sync(ctx); err != nil {
			return err
		}
		if err := use(buffer.Store()); err != nil {
			return err
		}
	}
	return nil
}

// Top returns the top users of all stores.
func (z *Zone) Top(ctx context.Context, q TopQuery) (rows []Row, err error) {
	err = z.EachStore(ctx, func(store Store) error {
		top, err := Top(ctx, store, q)
		rows = append(rows, top...)
		return err
	})
	if err != nil || len(z.Buffers) == 1 || len(rows) == 0 {
		return rows, err
	}
	// A top user of one store may have clicks in another.
	users := UsersOf(Sum(rows, ByUser))
	rows = nil
	err = z.EachStore(ctx, func(store Store) error {
		return store.Summaries(ctx, q.Filter, users, func(s Summary) { rows = append(rows, s.Row) })
	})
	return q.Rank(Sum(rows, ByUser)), err
}
