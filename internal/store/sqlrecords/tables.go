package sqlrecords

import (
	"database/sql"
	"slices"
	"strings"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// table is one that has counts. Its key is the zone, and then those of the user, minute and target that it has.
type table struct {
	name                        string
	hasUser, hasTime, hasTarget bool
}

// The tables with counts, which the schema explains.
var (
	userMinutes       = table{name: "clicks", hasUser: true, hasTime: true}
	userTotals        = table{name: "click_totals", hasUser: true}
	zoneMinutes       = table{name: "click_minutes", hasTime: true}
	userTargetMinutes = table{name: "click_target_details", hasUser: true, hasTime: true, hasTarget: true}
	userTargetTotals  = table{name: "click_target_totals", hasUser: true, hasTarget: true}
	targetMinutes     = table{name: "click_target_minutes", hasTime: true, hasTarget: true}
	targetTotals      = table{name: "click_targets", hasTarget: true}

	userTables = []table{userMinutes, userTotals, userTargetMinutes, userTargetTotals}
	zoneTables = []table{zoneMinutes, targetMinutes, targetTotals}
)

// tableLike returns the table with the columns of t. There is none for the zone's total, which its state has.
func tableLike(t table) table {
	for _, known := range slices.Concat(userTables, zoneTables) {
		if t.name = known.name; t == known {
			return known
		}
	}
	return table{name: "click_states"}
}

// group leaves a row what the table's key has.
func (t table) group(r records.Row) (key records.Row) {
	if t.hasUser {
		key.User = r.User
	}
	if t.hasTime {
		key.Minute = r.Minute
	}
	if t.hasTarget {
		key.Target = r.Target
	}
	return key
}

// key returns the columns of the table's key.
func (t table) key() string {
	return "zone" + onlyIf(t.hasUser, ", user_id") + onlyIf(t.hasTime, ", timestamp") + onlyIf(t.hasTarget, ", target")
}

func onlyIf(has bool, text string) string {
	if !has {
		return ""
	}
	return text
}

// columns returns those that scanRow reads, with blanks for those that the table lacks.
func (t table) columns() string {
	columns := []string{"''", "NULL", "''", "click_count", "rejected_count"}
	if t.hasUser {
		columns[0] = "user_id"
	}
	if t.hasTime {
		columns[1] = "timestamp"
	}
	if t.hasTarget {
		columns[2] = "target"
	}
	return strings.Join(columns, ", ")
}

// scanRow reads a table's columns, and then any further ones into rest.
func scanRow(row *sql.Rows, rest ...any) (r records.Row, err error) {
	var at sql.Null[time.Time]
	err = row.Scan(append([]any{&r.User, &at, &r.Target, &r.Clicks, &r.Rejected}, rest...)...)
	if at.Valid {
		r.Minute = records.MinuteOf(at.V)
	}
	return r, err
}

// queryRows runs a query whose columns are those of scanRow.
func queryRows(db sqlconn.Session, query string, args ...any) (rows []records.Row, err error) {
	err = db.Each(query, args, func(row *sql.Rows) error {
		r, err := scanRow(row)
		rows = append(rows, r)
		return err
	})
	return rows, err
}

// queryWithIDs returns rows of a table that has users, and their ids. rest follows the table's name in the query.
func queryWithIDs(db sqlconn.Session, t table, rest string, args ...any) (rows []records.Row, ids sqlconn.Args, err error) {
	err = db.Each("SELECT "+t.columns()+", id FROM "+t.name+rest, args, func(row *sql.Rows) error {
		var id int64
		r, err := scanRow(row, &id)
		rows, ids = append(rows, r), append(ids, id)
		return err
	})
	return rows, ids, err
}

// where returns what follows a table's name to select the zone's rows within a filter, and its arguments.
func (s *store) where(t table, f records.Filter) (string, sqlconn.Args) {
	if f.User == "" {
		return s.whereOfAll(t, f, "timestamp")
	}
	clause, args := s.whereOfUsers(t, f)
	return clause + " AND user_id = ?", append(args, f.User)
}

// whereOfUsers is where for a query that goes on to name some users, and so should use their index. PostgreSQL
// takes any period with two ends for a short one, and would read all its rows, so one end is hidden in a sum.
func (s *store) whereOfUsers(t table, f records.Filter) (string, sqlconn.Args) {
	clause, args := s.whereOfAll(t, f, "timestamp"+onlyIf(s.conn.Dialect == sqlconn.Postgres, " + INTERVAL '0'"))
	return s.useIndex(byUser) + clause, args
}

// whereOfAll leaves the filter's user out. end is what it compares with the end of the period.
func (s *store) whereOfAll(t table, f records.Filter, end string) (string, sqlconn.Args) {
	clause, args := " WHERE zone = ?", sqlconn.Args{s.zone}
	if t.hasTime {
		clause += " AND timestamp >= ? AND " + end + " < ?"
		args = append(args, s.conn.Dialect.Time(f.From.Time()), s.conn.Dialect.Time(f.To.Time()))
	}
	if f.Target != "" {
		clause, args = clause+" AND target = ?", append(args, f.Target)
	}
	return clause, args
}

// valuesAtOnce stays below the number of arguments that a statement can take.
const valuesAtOnce = 500

// inChunks calls do with conditions that a column holds one of some values, and their arguments.
func inChunks[T any](db sqlconn.Session, column string, values []T, do func(string, sqlconn.Args) error) error {
	for chunk := range slices.Chunk(values, valuesAtOnce) {
		args := make(sqlconn.Args, len(chunk))
		for i, value := range chunk {
			args[i] = value
		}
		if err := do(db.OneOf(column, args)); err != nil {
			return err
		}
	}
	return nil
}

// byUser is MySQL's name for the unique index of each table that has users.
const byUser = "zone"

// useIndex follows a table's name in a query. Without it, MySQL may read the whole
// zone for each user, when its statistics are behind a table that grows fast.
func (s *store) useIndex(index string) string {
	if s.conn.Dialect != sqlconn.MySQL {
		return ""
	}
	return " FORCE INDEX (" + index + ")"
}
