package sqlrecords

import (
	"context"
	"database/sql"
	"slices"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// rowsPerSlide bounds the work of one step.
const rowsPerSlide = 2048

// ranking says which rows of clicks the scores in click_ranks add up: those from a
// minute on. With from at 12:00, a score is the sum of a user's rows since 12:00. To get to
// 12:01, the rows of 12:00 are subtracted, a page of ids at a time. Meanwhile those with
// an id up to afterID are out already, and those up to lastID are to follow.
type ranking struct {
	from            records.Minute
	afterID, lastID int64
	// Until isComplete, the users after lastUser lack what version 1 stored.
	isComplete bool
	lastUser   string
}

// covers reports whether the scores include every minute within a filter.
func (r ranking) covers(f records.Filter) bool {
	return r.isComplete && !f.AllTime() && (f.From > r.from || f.From == r.from && r.afterID == 0)
}

// includes reports whether the scores include a row of clicks.
func (r ranking) includes(minute records.Minute, id int64) bool {
	return minute > r.from || minute == r.from && id > r.afterID
}

// rank adds rows to the scores of their users. A write to the minute that is being taken
// out may leave a score too high. That does no harm, since a score only bounds the count.
func (s *store) rank(tx sqlconn.Session, st *state, rows []records.Row) error {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r records.Row) bool {
		return r.Minute < st.ranking.from || r.User == records.Overflow
	})
	rows = records.Sum(rows, records.ByUser)
	for _, measure := range records.Measures {
		var args sqlconn.Args
		isLowered := false
		for _, r := range rows {
			if n := measure.Of(r.Counts); n != 0 {
				args = append(args, s.zone, int(measure), r.User, n)
				isLowered = isLowered || n < 0
			}
		}
		const key = "zone, measure, user_id"
		err := tx.Insert("click_ranks", key+", score", args, tx.Dialect.Accumulate("click_ranks", key, "score"))
		if err == nil && isLowered {
			_, err = tx.Exec("DELETE FROM click_ranks WHERE zone = ? AND measure = ? AND score = 0", s.zone, int(measure))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// unrank removes the scores of users.
func (s *store) unrank(tx sqlconn.Session, users []string) error {
	return inChunks(tx, "user_id", users, func(condition string, args sqlconn.Args) error {
		query := "DELETE FROM click_ranks WHERE zone = ? AND measure IN (?, ?) AND " + condition
		_, err := tx.Exec(query, append(sqlconn.Args{s.zone, int(records.Clicks), int(records.Rejections)}, args...)...)
		return err
	})
}

func (s *store) Slide(ctx context.Context, from records.Minute) (more bool, err error) {
	err = s.change(ctx, func(tx sqlconn.Session, st *state) error {
		r := &st.ranking
		more = !r.isComplete || r.from < from
		switch {
		case !r.isComplete:
			return s.rankNextUsers(tx, st)
		case r.lastID != 0:
			return s.takeOutNextRows(tx, st)
		case r.from < from:
			return s.beginNextMinute(tx, r, from)
		}
		return nil
	})
	return more, err
}

// beginNextMinute finds the next minute to take out, or moves the start to from if none is left before it.
func (s *store) beginNextMinute(tx sqlconn.Session, r *ranking, from records.Minute) error {
	where, args := s.where(userMinutes, records.Filter{From: r.from, To: from})
	oldest, err := queryRows(tx, "SELECT "+userMinutes.columns()+" FROM clicks"+where+" ORDER BY timestamp LIMIT 1", args...)
	if err != nil || len(oldest) == 0 {
		r.from = from
		return err
	}
	r.from = oldest[0].Minute
	// Adding zero keeps the databases from searching the whole table in the order of its ids.
	const ids = "SELECT MIN(id + 0) - 1, MAX(id + 0) FROM clicks WHERE zone = ? AND timestamp = ?"
	return tx.QueryRow(ids, s.zone, tx.Dialect.Time(r.from.Time())).Scan(&r.afterID, &r.lastID)
}

func (s *store) takeOutNextRows(tx sqlconn.Session, st *state) error {
	r := &st.ranking
	const next = " WHERE zone = ? AND timestamp = ? AND id > ? AND id <= ? ORDER BY id LIMIT ?"
	rows, ids, err := queryWithIDs(tx, userMinutes, next,
		s.zone, tx.Dialect.Time(r.from.Time()), r.afterID, r.lastID, rowsPerSlide)
	if err == nil {
		err = s.rank(tx, st, records.Negate(rows))
	}
	if len(ids) == rowsPerSlide {
		r.afterID = ids[len(ids)-1].(int64)
	} else {
		*r = ranking{from: r.from + 1, isComplete: true}
	}
	return err
}

// rankNextUsers works out the scores of some users from their rows.
func (s *store) rankNextUsers(tx sqlconn.Session, st *state) error {
	r := &st.ranking
	query := "SELECT " + userTotals.columns() + " FROM click_totals WHERE zone = ? AND user_id > ? ORDER BY user_id LIMIT ?"
	totals, err := queryRows(tx, query, s.zone, r.lastUser, valuesAtOnce)
	if err != nil || len(totals) == 0 {
		r.isComplete, r.lastUser = true, ""
		return err
	}
	users := records.UsersOf(totals)
	r.lastUser = users[len(users)-1]
	var sums []records.Row
	err = s.summaries(tx, records.Filter{From: r.from, To: records.LastMinute}, users, func(sum records.Summary) {
		sums = append(sums, records.Row{User: sum.User, Minute: r.from, Counts: sum.Counts})
	})
	if err == nil {
		err = s.unrank(tx, users)
	}
	if err != nil {
		return err
	}
	return s.rank(tx, st, sums)
}

// Leaders takes the recent ranking if that covers the filter, and else the totals. Those have
// an index by clicks. Sorting them otherwise is worth it only if that gives the answer.
func (s *store) Leaders(ctx context.Context, q records.TopQuery) (leaders []records.Row, isRanked bool, err error) {
	count := [...]string{records.Clicks: "click_count", records.Rejections: "rejected_count"}[q.By]
	err = s.conn.Read(ctx, schema, func(db sqlconn.Session) error {
		st, _, err := s.loadState(db)
		source, args := "click_totals WHERE zone = ?", sqlconn.Args{s.zone}
		switch {
		case err != nil:
			return err
		case q.Target != "" && !q.AllTime(): // a target's minutes have an index, and may outlast its totals
			return nil
		case st.ranking.covers(q.Filter):
			count, source, args = "score", "click_ranks WHERE zone = ? AND measure = ?", append(args, int(q.By))
		case q.Target != "":
			source, args = "click_target_totals WHERE zone = ? AND target = ?", append(args, q.Target)
		case q.By != records.Clicks && !q.AllTime():
			return nil
		}
		isRanked = true
		query := "SELECT user_id, " + count + " FROM " + source +
			" AND user_id <> ? ORDER BY " + count + " DESC, user_id LIMIT ?"
		return db.Each(query, append(args, records.Overflow, q.N), func(row *sql.Rows) error {
			var user string
			var n int64
			err := row.Scan(&user, &n)
			leaders = append(leaders, records.Row{User: user, Counts: q.By.Counts(n)})
			return err
		})
	})
	return leaders, isRanked, err
}
