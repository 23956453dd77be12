package sqlrecords

import (
	"context"
	"slices"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

const (
	// writerTTL is how long a writer's last batch number is kept. It is far longer
	// than a node goes on repeating a write.
	writerTTL = 30 * 24 * time.Hour
	lastSeq   = "SELECT COALESCE(MAX(seq), 0) FROM click_writers WHERE zone = ? AND writer = ?"
)

func (s *store) Write(ctx context.Context, batch records.Batch) (result records.Result, err error) {
	err = s.change(ctx, func(tx sqlconn.Session, st *state) error {
		var applied int64
		if err := tx.QueryRow(lastSeq, s.zone, batch.Writer).Scan(&applied); err != nil || applied >= batch.Seq {
			return err
		}
		if len(batch.Rows) > records.DirectRows && st.journal < maxJournal {
			result.Unmerged = records.Everything
			err = s.appendToJournal(tx, st, batch.Rows)
		} else {
			result, err = s.apply(tx, st, batch.Rows, batch.MaxRecords)
		}
		if err != nil {
			return err
		}
		args := sqlconn.Args{s.zone, batch.Writer, batch.Seq, tx.Dialect.Time(time.Now())}
		overwrite := tx.Dialect.Overwrite("zone, writer", "seq", "written")
		return tx.Insert("click_writers", "zone, writer, seq, written", args, overwrite)
	})
	return result, err
}

// apply adds rows to the tables, for no more than maxRecords users.
func (s *store) apply(
	tx sqlconn.Session, st *state, rows []records.Row, maxRecords int64,
) (result records.Result, err error) {
	rows, err = s.admitTargets(tx, st, rows, maxRecords)
	if err == nil {
		rows, result.Overflowed, err = s.overflow(tx, rows, maxRecords-st.Users)
	}
	for _, t := range slices.Concat(userTables, zoneTables) {
		if err == nil {
			err = s.add(tx, st, t, rows)
		}
	}
	if err != nil {
		return result, err
	}
	st.addToSum(rows)
	result.NearlyFull = st.Records() > records.HighWater(maxRecords)
	return result, s.rank(tx, st, rows)
}

// overflow admits as many new users as there are free places, and gives the rows
// of the others to records.Overflow. It also returns their number of requests.
func (s *store) overflow(tx sqlconn.Session, rows []records.Row, free int64) ([]records.Row, int64, error) {
	if free >= int64(len(rows)) {
		return rows, 0, nil
	}
	known := make(map[string]bool)
	err := s.summaries(tx, records.Filter{}, slices.Compact(records.UsersOf(rows)), func(total records.Summary) {
		known[total.User] = true
	})
	if err != nil {
		return nil, 0, err
	}
	var requests int64
	moved := records.Sum(rows, func(r records.Row) records.Row {
		if !known[r.User] && free > 0 {
			known[r.User] = true
			free--
		}
		if !known[r.User] {
			r.User = records.Overflow
			requests += r.Requests()
		}
		return r
	})
	return moved, requests, nil
}

// add adds rows to one table, and keeps count of its size if it has users. As the
// zone is locked, the new rows are those with a higher id than any before.
func (s *store) add(tx sqlconn.Session, st *state, t table, rows []records.Row) error {
	if t.hasTarget {
		rows = withTarget(rows)
	}
	if len(rows) == 0 || !t.hasUser {
		return s.accumulate(tx, t, rows)
	}
	var lastID, added int64
	if err := tx.QueryRow("SELECT COALESCE(MAX(id), 0) FROM " + t.name).Scan(&lastID); err != nil {
		return err
	}
	if err := s.accumulate(tx, t, rows); err != nil {
		return err
	}
	// The upper bound keeps PostgreSQL's plan on the primary key.
	newRows := t.name + " WHERE id > ? AND id <= (SELECT MAX(id) FROM " + t.name + ")"
	err := tx.QueryRow("SELECT COUNT(CASE WHEN zone = ? THEN 1 END) FROM "+newRows, s.zone, lastID).Scan(&added)
	*st.rowsOf(t) += added
	return err
}

// accumulate inserts rows, or adds their counts where the key exists.
func (s *store) accumulate(tx sqlconn.Session, t table, rows []records.Row) error {
	var args sqlconn.Args
	for _, r := range records.Sum(rows, t.group) {
		args = append(args, s.zone)
		if t.hasUser {
			args = append(args, r.User)
		}
		if t.hasTime {
			args = append(args, tx.Dialect.Time(r.Minute.Time()))
		}
		if t.hasTarget {
			args = append(args, r.Target)
		}
		args = append(args, r.Clicks, r.Rejected)
	}
	onConflict := tx.Dialect.Accumulate(t.name, t.key(), "click_count", "rejected_count")
	return tx.Insert(t.name, t.key()+", click_count, rejected_count", args, onConflict)
}
