package sqlrecords

import (
	"context"
	"database/sql"
	"slices"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

const pageRows = 5000

func (s *store) query(ctx context.Context, query string, args ...any) (rows []records.Row, err error) {
	err = s.conn.Read(ctx, schema, func(db sqlconn.Session) error {
		rows, err = queryRows(db, query, args...)
		return err
	})
	return rows, err
}

// Total is one statement, so that no merge can fall between its parts.
func (s *store) Total(ctx context.Context, user, writer string) (total records.Counts, seq int64, err error) {
	const query = "SELECT (" + lastSeq + "), COALESCE(MAX(click_count), 0), COALESCE(MAX(rejected_count), 0), NULL" +
		" FROM click_totals WHERE zone = ? AND user_id = ?" +
		" UNION ALL SELECT 0, 0, 0, entries FROM click_journal WHERE zone = ? AND first_user <= ? AND last_user >= ?"
	args := sqlconn.Args{s.zone, writer, s.zone, user, s.zone, []byte(user), []byte(user)}
	err = s.conn.Read(ctx, schema, func(db sqlconn.Session) error {
		return db.Each(query, args, func(row *sql.Rows) error {
			var applied int64
			var stored records.Counts
			var entries []byte
			if err := row.Scan(&applied, &stored.Clicks, &stored.Rejected, &entries); err != nil {
				return err
			}
			waiting, err := records.CountsInEntries(entries, user)
			seq += applied
			total.Add(stored)
			total.Add(waiting)
			return err
		})
	})
	return total, seq, err
}

// usersTable returns the table that has the counts of users within a filter.
func usersTable(f records.Filter) table {
	return tableLike(table{hasUser: true, hasTime: !f.AllTime(), hasTarget: f.Target != ""})
}

func (s *store) Summaries(ctx context.Context, f records.Filter, users []string, yield func(records.Summary)) error {
	return s.conn.Read(ctx, schema, func(db sqlconn.Session) error { return s.summaries(db, f, users, yield) })
}

func (s *store) summaries(db sqlconn.Session, f records.Filter, users []string, yield func(records.Summary)) error {
	t := usersTable(f)
	columns, grouping := "click_count, rejected_count, 0", ""
	if t.hasTime {
		columns, grouping = "SUM(click_count), SUM(rejected_count), MAX(click_count + rejected_count)", " GROUP BY user_id"
	}
	where, args := s.where(t, f)
	if users != nil {
		where, args = s.whereOfUsers(t, f)
	}
	read := func(rest string, more sqlconn.Args) error {
		query := "SELECT user_id, " + columns + " FROM " + t.name + rest + grouping
		return db.Each(query, slices.Concat(args, more), func(row *sql.Rows) error {
			var sum records.Summary
			if err := row.Scan(&sum.User, &sum.Clicks, &sum.Rejected, &sum.Peak); err != nil {
				return err
			}
			yield(sum)
			return nil
		})
	}
	switch {
	case users != nil:
		return inChunks(db, "user_id", users, func(condition string, more sqlconn.Args) error {
			return read(where+" AND "+condition, more)
		})
	case t == userTargetMinutes: // its index has the time first, so naming the minutes skips the other targets
		return read(where+" AND timestamp IN (SELECT timestamp FROM click_target_minutes"+where+")", args)
	}
	return read(where, nil)
}

func (s *store) History(ctx context.Context, f records.Filter, yield func(records.Row)) error {
	t := tableLike(table{hasUser: f.User != "", hasTime: true, hasTarget: f.Target != ""})
	where, args := s.where(t, f)
	rows, err := s.query(ctx, "SELECT "+t.columns()+" FROM "+t.name+where, args...)
	for _, r := range rows {
		yield(r)
	}
	return err
}

func (s *store) Minutes(ctx context.Context, target string, yield func(records.Row) error) error {
	return s.export(ctx, usersTable(records.Filter{Target: target, To: records.LastMinute}), target, yield)
}

func (s *store) Totals(ctx context.Context, target string, yield func(records.Row) error) error {
	return s.export(ctx, usersTable(records.Filter{Target: target}), target, yield)
}

// export reads page by page, so that it holds no connection while a slow reader takes the rows.
func (s *store) export(ctx context.Context, t table, target string, yield func(records.Row) error) error {
	where, args := s.where(table{}, records.Filter{Target: target})
	query := "SELECT " + t.columns() + " FROM " + t.name + where
	order := " ORDER BY user_id" + onlyIf(t.hasTime, ", timestamp") + " LIMIT ?"
	var after string
	var afterArgs sqlconn.Args
	for {
		rows, err := s.query(ctx, query+after+order, slices.Concat(args, afterArgs, sqlconn.Args{pageRows})...)
		for i := 0; err == nil && i < len(rows); i++ {
			err = yield(rows[i])
		}
		if err != nil || len(rows) < pageRows {
			return err
		}
		last := rows[len(rows)-1]
		after, afterArgs = " AND user_id > ?", sqlconn.Args{last.User}
		if t.hasTime {
			after = " AND user_id >= ? AND (user_id > ? OR timestamp > ?)"
			afterArgs = sqlconn.Args{last.User, last.User, s.conn.Dialect.Time(last.Minute.Time())}
		}
	}
}
