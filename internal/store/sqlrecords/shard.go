package sqlrecords

import (
	"context"
	"slices"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// Shards returns the store itself, since the whole zone has one cap.
func (s *store) Shards() []records.Shard { return []records.Shard{s} }

func (s *store) Size(ctx context.Context) (records.Size, error) {
	st, err := s.readState(ctx)
	return st.Size, err
}

// Prune also forgets the writers that have long been gone.
func (s *store) Prune(ctx context.Context, before records.Minute, rows int64) (more bool, err error) {
	err = s.change(ctx, func(tx sqlconn.Session, st *state) error {
		oldest, ids, err := s.pruneTable(tx, st, userMinutes, before, rows)
		more = len(oldest) > 0
		var ranked []records.Row
		for i, r := range oldest {
			if st.ranking.includes(r.Minute, ids[i].(int64)) {
				ranked = append(ranked, r)
			}
		}
		if err == nil {
			err = s.rank(tx, st, records.Negate(ranked))
		}
		if err != nil {
			return err
		}
		expired := tx.Dialect.Time(time.Now().Add(-writerTTL))
		_, err = tx.Exec("DELETE FROM click_writers WHERE zone = ? AND written < ?", s.zone, expired)
		return err
	})
	return more, err
}

func (s *store) PruneTargets(ctx context.Context, before records.Minute, rows int64) (more bool, err error) {
	if st, err := s.readState(ctx); err != nil || st.TargetMinuteRows == 0 {
		return false, err
	}
	err = s.change(ctx, func(tx sqlconn.Session, st *state) error {
		oldest, _, err := s.pruneTable(tx, st, userTargetMinutes, before, rows)
		more = len(oldest) > 0
		return err
	})
	return more, err
}

// pruneTable deletes up to limit of the oldest rows of users' minutes, and returns them
// with their ids. The sums of a minute go once none of its rows is left.
func (s *store) pruneTable(
	tx sqlconn.Session, st *state, t table, before records.Minute, limit int64,
) (rows []records.Row, ids sqlconn.Args, err error) {
	const oldest = " WHERE zone = ? AND timestamp < ? ORDER BY timestamp LIMIT ?"
	rows, ids, err = queryWithIDs(tx, t, oldest, s.zone, tx.Dialect.Time(before.Time()), limit+1)
	if int64(len(rows)) > limit {
		before = rows[limit].Minute
		rows, ids = rows[:limit], ids[:limit]
	}
	if err == nil {
		err = deleteRows(tx, st, t, ids)
	}
	if err == nil {
		sums := tableLike(table{hasTime: true, hasTarget: t.hasTarget})
		_, err = tx.Exec("DELETE FROM "+sums.name+" WHERE zone = ? AND timestamp < ?", s.zone, tx.Dialect.Time(before.Time()))
	}
	return rows, ids, err
}

func deleteRows(tx sqlconn.Session, st *state, t table, ids sqlconn.Args) error {
	*st.rowsOf(t) -= int64(len(ids))
	for chunk := range slices.Chunk(ids, valuesAtOnce) {
		if err := tx.Delete(t.name, chunk); err != nil {
			return err
		}
	}
	return nil
}

// Smallest reads the index click_totals_by_count backwards. No one condition says
// "after the cursor" in a way that all databases can seek to, so it first asks for
// the users with as many clicks as the cursor's, and then for those with more.
func (s *store) Smallest(ctx context.Context, after records.Cursor, n int) ([]records.Row, error) {
	query := "SELECT user_id, (SELECT c.timestamp FROM clicks c" + s.useIndex(byUser) +
		" WHERE c.zone = t.zone AND c.user_id = t.user_id ORDER BY c.timestamp DESC LIMIT 1)," +
		" '', click_count, rejected_count FROM click_totals t" + s.useIndex("click_totals_by_count") + " WHERE zone = ? AND user_id <> ?"
	page := func(condition string, args ...any) ([]records.Row, error) {
		args = slices.Concat(sqlconn.Args{s.zone, records.Overflow}, args, sqlconn.Args{n})
		return s.query(ctx, query+condition+" ORDER BY click_count, user_id DESC LIMIT ?", args...)
	}
	if after.Skipped == 0 {
		return page("")
	}
	rows, err := page(" AND click_count = ? AND user_id < ?", after.Last.Clicks, after.Last.User)
	if err != nil || len(rows) > 0 {
		return rows, err
	}
	return page(" AND click_count > ?", after.Last.Clicks)
}

func (s *store) Fold(ctx context.Context, users []string) (folded int64, err error) {
	err = s.change(ctx, func(tx sqlconn.Session, st *state) error {
		removed, err := s.removeUsers(tx, st, users)
		folded = int64(len(removed[userTotals]))
		for _, t := range userTables {
			for i := range removed[t] {
				removed[t][i].User = records.Overflow
			}
			if err == nil {
				err = s.add(tx, st, t, removed[t])
			}
		}
		return err
	})
	return folded, err
}

// removeUsers deletes the rows of users from every table, and returns those with counts.
func (s *store) removeUsers(tx sqlconn.Session, st *state, users []string) (map[table][]records.Row, error) {
	removed := make(map[table][]records.Row)
	for _, t := range userTables {
		err := inChunks(tx, "user_id", users, func(condition string, args sqlconn.Args) error {
			rest := s.useIndex(byUser) + " WHERE zone = ? AND " + condition
			rows, ids, err := queryWithIDs(tx, t, rest, append(sqlconn.Args{s.zone}, args...)...)
			if err != nil {
				return err
			}
			removed[t] = append(removed[t], rows...)
			return deleteRows(tx, st, t, ids)
		})
		if err != nil {
			return nil, err
		}
	}
	return removed, s.unrank(tx, users)
}
