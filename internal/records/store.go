// Package records keeps count of who clicked what, and when.
//
// Requests add to a [Buffer] in memory, which writes to a [Store] each second, so
// no request waits for a database. A store has two kinds of records: a total for
// each user, and a row for each minute in which the user clicked. Old minutes are
// pruned, which leaves the totals as they are.
//
// A target names what was clicked. A request that has one counts in the records
// above, and again in the same two kinds of records of its target.
//
// A store that nears its cap is trimmed: minutes are pruned early, and small users
// are folded, which means that their counts go to the one user [Overflow].
package records

import "context"

// Batch is one write. It is sent again until the store confirms it, so a store
// ignores a batch whose Seq is not higher than the last it applied for that Writer.
type Batch struct {
	// Writer identifies a Buffer, and Seq numbers its batches from 1.
	Writer string
	Seq    int64
	// Rows are in the order of Sum, with none twice.
	Rows []Row
	// MaxRecords is the number of totals past which new users count under Overflow, and no request under its target.
	MaxRecords int64
}

// Result says what a Write or Merge did, and what it leaves to do.
type Result struct {
	// Overflowed is the number of requests that were counted under Overflow.
	Overflowed int64
	// NearlyFull says that a shard is above HighWater, and needs a trim.
	NearlyFull bool
	// Unmerged is the position in the journal from which a Merge goes on, or zero if none is due.
	Unmerged int64
}

// Everything is the position for a Merge of all that the journal now holds.
const Everything = -1

// Filter selects requests. Its zero value selects all.
type Filter struct {
	User, Target string
	// From and To select the minutes in [From, To). If To is zero, the totals are read instead.
	From, To Minute
}

// AllTime reports whether the filter is for the totals.
func (f Filter) AllTime() bool { return f.To == 0 }

// Summary is what one user did within a filter.
type Summary struct {
	Row
	// Peak is the number of requests in the user's busiest minute. It is zero for all time.
	Peak int64
}

// Store holds the records of one zone. It is safe for concurrent use.
type Store interface {
	// Write adds a batch. It may append a large one to a journal, a queue in the
	// store that is cheap to write. Of the reads, only Total sees the journal.
	Write(ctx context.Context, batch Batch) (Result, error)
	// Merge moves the part of the journal that follows a position into the records.
	Merge(ctx context.Context, position, maxRecords int64) (Result, error)
	// Shards returns the parts of the store.
	Shards() []Shard

	// Total returns a user's counts and, as of the same moment, the last Seq of
	// writer that could have added to them.
	Total(ctx context.Context, user, writer string) (Counts, int64, error)
	// Leaders returns the first q.N users of a ranking, without Overflow. A user's
	// count there is no lower than that within the filter, and a user who is not
	// in it has none. It reports false if the store has no such ranking.
	Leaders(ctx context.Context, q TopQuery) ([]Row, bool, error)
	// Summaries yields each user once who has a record within the filter: those given, or all if users is nil.
	Summaries(ctx context.Context, f Filter, users []string, yield func(Summary)) error
	// History yields counts by minute. The order is free, and a minute may come in parts.
	History(ctx context.Context, f Filter, yield func(Row)) error
	// Minutes yields each user's counts in each minute, and Totals each user's total. A target narrows both.
	Minutes(ctx context.Context, target string, yield func(Row) error) error
	Totals(ctx context.Context, target string, yield func(Row) error) error

	// Erase removes all records of a user.
	Erase(ctx context.Context, user string) error
}

// Bounded is a Store whose server has a limit of its own.
type Bounded interface {
	// MaxRecords returns the most records that the zone should have there, or 0 if it is not known.
	MaxRecords() int64
}

// File is a file of this node that holds the stores of several zones.
type File interface {
	// Path is the same for the same file.
	Path() string
	// Zones returns the store of each zone that has records there, whether a config has the zone or not.
	Zones(ctx context.Context) (map[string]Store, error)
	// Scrub leaves nothing of what was erased in the file's bytes.
	Scrub(ctx context.Context) error
}

// FileOf returns the file that holds a store, or nil if it is on a server.
func FileOf(store Store) File {
	if file, ok := store.(File); ok && file.Path() != "" {
		return file
	}
	return nil
}
