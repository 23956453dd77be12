// Package rules keeps what operators have decided about the users of a zone, and
// the index of who is banned.
//
// A rule is an operator's ban, or an override: limits that one user has in place
// of the directive's. Each node copies a zone's rules into memory and polls for
// changes, so that no request asks the store for them.
//
// An automatic ban is one that the option ban began. It lives in the user's budget,
// which cannot be listed. So the index notes each such ban as it begins.
package rules

import (
	"cmp"
	"context"
	"time"
)

// Moment is a time in microseconds since 1970, by the clock of the node that wrote it.
type Moment int64

// Never is the end of a rule that has none. It is exact as a Redis score.
const Never Moment = 1 << 53

// After returns the moment that is d from now.
func After(d time.Duration) Moment { return Moment(time.Now().Add(d).UnixMicro()) }

// Now returns the present moment.
func Now() Moment { return After(0) }

// Left returns the time until a moment other than Never, or zero if it has passed.
func (m Moment) Left() time.Duration { return time.Duration(max(0, m-Now())) * time.Microsecond }

// Store holds one zone's rules and its index of bans. All methods are safe to repeat.
type Store interface {
	// Put writes an entry under the next version. A removal of an ID that is not stored does nothing.
	Put(ctx context.Context, entry Entry) error
	// Changes returns up to n entries whose version is above after, oldest first.
	Changes(ctx context.Context, after int64, n int) (Changes, error)

	// Index adds bans to the index. Each user keeps the latest end.
	Index(ctx context.Context, bans []Item) error
	// Unindex removes a user from the index.
	Unindex(ctx context.Context, user string) error
	// Indexed returns the first n bans that come after a given one and end after now, in the order of Compare.
	Indexed(ctx context.Context, after Item, now Moment, n int) ([]Item, error)

	// Prune deletes up to n entries and n bans that ended before a moment. It reports whether more may be left.
	Prune(ctx context.Context, before Moment, n int) (more bool, err error)
}

// Entry is a rule as a store sees it.
type Entry struct {
	ID string
	// Value is empty for a removal, which stays for a while to tell the other nodes.
	Value string
	// End is for Put only, and Version comes only from Changes.
	End     Moment
	Version int64
}

// Changes is a page of a store's entries.
type Changes struct {
	// Generation is another one after the store has lost its data.
	Generation string
	// Latest is the version of the store's last change.
	Latest  int64
	Entries []Entry
}

// Item is a user in a list, and the end of their ban or override.
type Item struct {
	User string
	End  Moment
}

// Top comes before every item.
var Top = Item{End: Never + 1}

// Compare orders lists: the latest end comes first, so that a page never has to skip what has ended.
func Compare(a, b Item) int { return cmp.Or(cmp.Compare(b.End, a.End), cmp.Compare(b.User, a.User)) }
