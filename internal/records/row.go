package records

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

// Counts are passed and refused requests.
type Counts struct {
	Clicks   int64 `json:"clicks"`
	Rejected int64 `json:"rejected"`
}

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	c.Clicks += other.Clicks
	c.Rejected += other.Rejected
}

// Negated returns the counts whose addition takes c back.
func (c Counts) Negated() Counts { return Counts{Clicks: -c.Clicks, Rejected: -c.Rejected} }

// Requests returns the clicks and rejections together.
func (c Counts) Requests() int64 { return c.Clicks + c.Rejected }

// Minute is a time, as the number of minutes since 1970.
type Minute int64

// LastMinute comes after every minute that has a record. It is in the year 5772, which every database can name.
const LastMinute Minute = 2_000_000_000

// MinuteOf returns the minute that holds t.
func MinuteOf(t time.Time) Minute { return Minute(t.Unix() / 60) }

// Time returns the start of the minute, in UTC.
func (m Minute) Time() time.Time { return time.Unix(int64(m)*60, 0).UTC() }

// Row holds the counts of a user, a minute, a target, or several of these.
type Row struct {
	User   string `json:"user"`
	Minute Minute `json:"-"`
	Target string `json:"-"`
	// Share is the bucket that the sender's address is hashed into. Only a write with a Target has one.
	Share quota.Share `json:"-"`
	Counts
}

// ByUser groups rows for Sum by their user.
func ByUser(r Row) Row { return Row{User: r.User} }

// ByMinute groups rows for Sum by their minute.
func ByMinute(r Row) Row { return Row{Minute: r.Minute} }

// ByTarget groups rows for Sum by their target.
func ByTarget(r Row) Row { return Row{Target: r.Target} }

// ByAll groups rows for Sum by their user, minute and target.
func ByAll(r Row) Row { return r }

// Sum adds up the rows to which group gives the same user, minute and target. It
// returns the sums sorted in that order.
func Sum(rows []Row, group func(Row) Row) []Row {
	sums := make([]Row, len(rows))
	for i, r := range rows {
		sums[i] = group(r)
		sums[i].Counts = r.Counts
	}
	slices.SortFunc(sums, compareRows)
	kept := sums[:0]
	for _, r := range sums {
		if n := len(kept); n > 0 && compareRows(kept[n-1], r) == 0 {
			kept[n-1].Add(r.Counts)
		} else {
			kept = append(kept, r)
		}
	}
	return kept
}

func compareRows(a, b Row) int {
	if a.User != b.User {
		return strings.Compare(a.User, b.User)
	}
	return cmp.Or(cmp.Compare(a.Minute, b.Minute), strings.Compare(a.Target, b.Target))
}

// Negate returns the rows whose addition takes these back.
func Negate(rows []Row) []Row {
	negated := slices.Clone(rows)
	for i, r := range rows {
		negated[i].Counts = r.Negated()
	}
	return negated
}

// UsersOf returns the user of each row.
func UsersOf(rows []Row) []string {
	users := make([]string, len(rows))
	for i, r := range rows {
		users[i] = r.User
	}
	return users
}
