package records

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
)

// Measure is the count by which users are ranked. Its values are part of the stored format.
type Measure int

// The measures.
const (
	Clicks Measure = iota
	Rejections
)

// Measures lists them all.
var Measures = [...]Measure{Clicks, Rejections}

// Of returns the count that m measures.
func (m Measure) Of(c Counts) int64 {
	if m == Rejections {
		return c.Rejected
	}
	return c.Clicks
}

// Counts returns counts in which m measures n.
func (m Measure) Counts(n int64) Counts {
	if m == Rejections {
		return Counts{Rejected: n}
	}
	return Counts{Clicks: n}
}

// TopQuery asks for the N users with the highest count within a filter.
type TopQuery struct {
	Filter
	By Measure
	N  int
}

// compare puts the higher count first, and then the earlier name.
func (q TopQuery) compare(a, b Row) int {
	return cmp.Or(cmp.Compare(q.By.Of(b.Counts), q.By.Of(a.Counts)), strings.Compare(a.User, b.User))
}

// Rank sorts rows, and returns the first N.
func (q TopQuery) Rank(rows []Row) []Row {
	slices.SortFunc(rows, q.compare)
	return rows[:min(q.N, len(rows))]
}

// Gather appends a row for a later Rank, and drops those that can no longer be among the first N.
func (q TopQuery) Gather(rows []Row, row Row) []Row {
	if len(rows) > 4*q.N {
		rows = q.Rank(rows)
	}
	return append(rows, row)
}

// RecentFrom returns the first minute that the recent ranking should cover. Each shard
// keeps that ranking of its users by their counts since then: a write adds to it, and
// Shard.Slide takes out the minutes that have grown old. It spans a little over a day,
// so that it also covers the last 24 hours by another node's clock.
func RecentFrom() Minute { return MinuteOf(time.Now().Add(-day)) - 2 }

const (
	// spareLeaders are read beyond the N that are asked for, since a ranking only bounds the counts.
	spareLeaders = 10
	// maxLeaders is the number past which it is no longer worth reading more of them.
	maxLeaders = 1000
)

// Top returns a store's top users. It works out the counts of a ranking's first few,
// and of more until no later one can beat those. Failing that, it reads all users.
func Top(ctx context.Context, store Store, q TopQuery) ([]Row, error) {
	asked := q
	for asked.N += spareLeaders; ; asked.N *= 8 {
		leaders, isRanked, err := store.Leaders(ctx, asked)
		if err != nil {
			return nil, err
		}
		if !isRanked {
			break
		}
		top, err := topAmong(ctx, store, q, append(UsersOf(leaders), Overflow))
		if err != nil || len(leaders) < asked.N || q.isSettled(top, leaders[len(leaders)-1]) {
			return top, err
		}
		if asked.N > maxLeaders {
			break
		}
	}
	return topAmong(ctx, store, q, nil)
}

// isSettled reports whether no user who follows last in a ranking can belong to top.
func (q TopQuery) isSettled(top []Row, last Row) bool {
	return q.By.Of(last.Counts) <= 0 || len(top) == q.N && q.compare(top[q.N-1], last) <= 0
}

// topAmong ranks some users, or all if users is nil, in memory that does not grow with their number.
func topAmong(ctx context.Context, store Store, q TopQuery, users []string) ([]Row, error) {
	// The ranking by all clicks lists every user, also one who was only ever refused.
	listsAll := q.Filter == Filter{} && q.By == Clicks
	var rows []Row
	err := store.Summaries(ctx, q.Filter, users, func(s Summary) {
		if listsAll || q.By.Of(s.Counts) > 0 {
			rows = q.Gather(rows, s.Row)
		}
	})
	return q.Rank(rows), err
}
