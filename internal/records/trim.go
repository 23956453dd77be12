package records

import (
	"context"
	"math"
	"time"
)

// Shard is the part of a Store that is kept within a cap by itself. A store with
// several gives each the same part of the zone's cap.
type Shard interface {
	Size(ctx context.Context) (Size, error)
	// Prune drops the oldest of the minutes before a time, about as many rows as
	// asked for, or fewer if that would take long. It reports whether there were any.
	Prune(ctx context.Context, before Minute, rows int64) (bool, error)
	// PruneTargets is Prune for the minutes of targets. It comes first, so that targets never have more than the whole.
	PruneTargets(ctx context.Context, before Minute, rows int64) (bool, error)
	// Smallest returns the totals of up to n users that follow a cursor, fewest
	// clicks first, and none only at the end. A row's Minute is the last in which
	// the user was seen, or zero if the store no longer knows. Overflow is left out.
	Smallest(ctx context.Context, after Cursor, n int) ([]Row, error)
	// Fold gives the totals and minutes of users to Overflow in one atomic step,
	// so that the zone's sums stay the same. It returns the number of users that it folded.
	Fold(ctx context.Context, users []string) (int64, error)
	// Slide moves the start of the recent ranking one step towards a minute. It reports whether it needs another.
	Slide(ctx context.Context, from Minute) (bool, error)

	// Targets returns the counts of each target within a filter and, as of the same moment, those of all requests.
	Targets(ctx context.Context, f Filter) ([]Row, Counts, error)
	// DropTargets removes the totals of targets, and frees their places. Their minutes stay until they are pruned.
	DropTargets(ctx context.Context, targets []string) error
}

// Size is a shard's number of records of each kind.
type Size struct {
	Users, MinuteRows int64
	// TargetTotals and TargetMinuteRows are the same two kinds of records, for each of a user's targets.
	TargetTotals, TargetMinuteRows int64
	// Targets has a cap of its own.
	Targets int64
}

// Totals returns the number of records that only folding removes.
func (s Size) Totals() int64 { return s.Users + s.TargetTotals }

// Records returns the number that the cap applies to.
func (s Size) Records() int64 { return s.Totals() + s.MinuteRows + s.TargetMinuteRows }

// Cursor is a place in the order of Shard.Smallest, given in two ways. Its zero value is the start.
type Cursor struct {
	// Skipped is the number of users before the place, and Last the last of them.
	Skipped int64
	Last    Row
}

// ShardCap returns the part of a zone's cap that each of its shards has.
func ShardCap(maxRecords int64, shards int) int64 {
	return (maxRecords + int64(shards) - 1) / int64(shards)
}

// HighWater returns the number of records above which a shard is trimmed.
func HighWater(maxRecords int64) int64 { return maxRecords - maxRecords/10 }

// lowWater is where a trim ends. The gap to HighWater makes trims rare, so their
// search for idle users costs a few reads for each new record, however large the zone.
func lowWater(maxRecords int64) int64 { return maxRecords - maxRecords/5 }

// stage is one way to make a shard smaller.
type stage struct {
	// age is how long a user must have been idle, or how old a minute must be.
	age time.Duration
	// spare is the part of the cap that the largest users may keep. A stage that
	// has it folds the other users, and one without it prunes minutes.
	spare float64
}

// maxTargetMinutes is the part of the cap past which the minutes of targets go before all else.
// One user can add thousands of them each minute, and must not cost the others their history.
const maxTargetMinutes = 0.4

// prune drops some of the oldest minutes before a time, and reports whether there were any.
func prune(ctx context.Context, shard Shard, before Minute, rows int64) (bool, error) {
	if more, err := shard.PruneTargets(ctx, before, rows); more || err != nil {
		return more, err
	}
	return shard.Prune(ctx, before, rows)
}

// before returns the first minute that is too recent for the stage.
func (s stage) before() Minute { return MinuteOf(time.Now().Add(-s.age)) }

const (
	day = 24 * time.Hour
	// anyAge lets in even what a node with a fast clock has written.
	anyAge = -365 * day
)

// stages are tried in order, from the least loss to the greatest.
var stages = [...]stage{
	{age: day, spare: 0.5},
	{age: day},
	{age: time.Hour, spare: 0.25},
	{age: anyAge, spare: 0.25},
	{age: anyAge},
}

const (
	// lastFold is the stage past which a trim never stays, since new users keep
	// coming, and they are folded before any recent minute is pruned.
	lastFold = len(stages) - 2
	// These two bound the work of one step: the users that it reads, and the
	// minute rows that it moves.
	usersPerStep = 500
	rowsPerStep  = 2048
	// maxSkippedOverCap ends a search for idle users early once the cap itself is passed.
	maxSkippedOverCap = 50_000
)

// trim brings one shard from above HighWater down to lowWater, in short steps
// between which the writes go on.
type trim struct {
	running bool
	stage   int
	cursor  Cursor
}

// step reports whether the trim needs another, and how many users this one folded.
func (t *trim) step(ctx context.Context, shard Shard, maxRecords int64) (more bool, folded int64, err error) {
	size, err := shard.Size(ctx)
	if err != nil {
		return true, 0, err
	}
	excess := size.Records() - lowWater(maxRecords)
	t.running = excess > 0 && (t.running || size.Records() > HighWater(maxRecords))
	if t.running && size.TargetMinuteRows > int64(maxTargetMinutes*float64(maxRecords)) {
		more, err = shard.PruneTargets(ctx, LastMinute, min(excess, rowsPerStep))
		if more || err != nil {
			return true, 0, err
		}
	}
	for i := t.stage; t.running && i < len(stages); i++ {
		if stages[i].spare == 0 {
			more, err = prune(ctx, shard, stages[i].before(), min(excess, rowsPerStep))
		} else {
			more, folded, err = t.fold(ctx, shard, size, maxRecords, stages[i])
		}
		if more || err != nil {
			return true, folded, err
		}
		t.stage, t.cursor = min(i+1, lastFold), Cursor{}
	}
	*t = trim{}
	return false, 0, nil
}

// fold reads the next page of the users that a stage does not spare, and folds
// those that are idle for long enough. It reports whether there was a page.
func (t *trim) fold(ctx context.Context, shard Shard, size Size, maxRecords int64, s stage) (bool, int64, error) {
	totalsOfUser := float64(max(1, size.Totals())) / float64(max(1, size.Users))
	left := size.Users - int64(s.spare*float64(maxRecords)/totalsOfUser) - t.cursor.Skipped
	if left <= 0 || size.Records() > maxRecords && t.cursor.Skipped > maxSkippedOverCap {
		return false, 0, nil
	}
	page, err := shard.Smallest(ctx, t.cursor, int(min(left, usersPerStep)))
	if err != nil || len(page) == 0 {
		return false, 0, err
	}
	// If another node has just folded, the page may reach into the users to spare.
	if now, err := shard.Size(ctx); err != nil || now.Users < size.Users {
		return true, 0, err
	}
	before := s.before()
	// With each total, a user most often frees a minute row.
	wanted := int64(math.Ceil(float64(size.Records()-lowWater(maxRecords)) / (2 * totalsOfUser)))
	var users []string
	var rows int64 // no user has more rows than requests
	for _, user := range page {
		if user.Minute >= before {
			t.cursor = Cursor{Skipped: t.cursor.Skipped + 1, Last: user}
			continue
		}
		users = append(users, user.User)
		rows += user.Requests()
		if int64(len(users)) == wanted || rows >= rowsPerStep {
			break
		}
	}
	if len(users) == 0 {
		return true, 0, nil
	}
	folded, err := shard.Fold(ctx, users)
	return true, folded, err
}
