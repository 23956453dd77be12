package sqlrecords

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// state is a zone's row of click_zones and that of click_states.
type state struct {
	// Size and journal are the numbers of its rows, since COUNT would scan.
	records.Size
	journal int64
	// sum is that of all its totals. Until isSummed, it lacks those that version 1 stored.
	sum      records.Counts
	isSummed bool
	ranking  ranking
}

const (
	zoneColumns  = "total_rows, minute_rows, journal_rows"
	stateColumns = "target_total_rows, target_minute_rows, target_rows, click_count, rejected_count, is_summed, " +
		"ranked_from, ranked_after_id, ranked_last_id, is_ranked, ranked_user"
)

// zoneFields and stateFields are in the order of the columns above. database/sql reads into them, and writes from them.
func (st *state) zoneFields() sqlconn.Args {
	return sqlconn.Args{&st.Users, &st.MinuteRows, &st.journal}
}

func (st *state) stateFields() sqlconn.Args {
	r := &st.ranking
	return sqlconn.Args{
		&st.TargetTotals, &st.TargetMinuteRows, &st.Targets, &st.sum.Clicks, &st.sum.Rejected, &st.isSummed,
		(*int64)(&r.from), &r.afterID, &r.lastID, &r.isComplete, &r.lastUser,
	}
}

// rowsOf returns the field that counts the rows of a table that has users.
func (st *state) rowsOf(t table) *int64 {
	switch t {
	case userMinutes:
		return &st.MinuteRows
	case userTargetMinutes:
		return &st.TargetMinuteRows
	case userTargetTotals:
		return &st.TargetTotals
	}
	return &st.Users
}

// loadState reports false if click_states has no row for the zone. The state is then the one to begin with.
func (s *store) loadState(db sqlconn.Session) (st state, isStored bool, err error) {
	err = db.QueryRow("SELECT "+zoneColumns+" FROM click_zones WHERE zone = ?", s.zone).Scan(st.zoneFields()...)
	if err == nil {
		err = db.QueryRow("SELECT "+stateColumns+" FROM click_states WHERE zone = ?", s.zone).Scan(st.stateFields()...)
	}
	if !errors.Is(err, sql.ErrNoRows) {
		return st, true, err
	}
	isEmpty := st.Users == 0
	st.isSummed = isEmpty
	st.ranking = ranking{from: records.RecentFrom(), isComplete: isEmpty}
	return st, false, nil
}

func (s *store) readState(ctx context.Context) (st state, err error) {
	err = s.conn.Read(ctx, schema, func(db sqlconn.Session) error {
		st, _, err = s.loadState(db)
		return err
	})
	return st, err
}

// change runs edit in a transaction, and saves the state that edit leaves. It
// locks the zone first, so that writers on several nodes cannot deadlock.
func (s *store) change(ctx context.Context, edit func(tx sqlconn.Session, st *state) error) error {
	return s.conn.Write(ctx, schema, func(tx sqlconn.Session) error {
		err := tx.Insert("click_zones", "zone, "+zoneColumns, sqlconn.Args{s.zone, 0, 0, 0}, tx.Dialect.Lock("zone"))
		if err != nil {
			return err
		}
		before, isStored, err := s.loadState(tx)
		if err != nil {
			return err
		}
		after := before
		if err := edit(tx, &after); err != nil || after == before && isStored {
			return err
		}
		if err := s.saveRow(tx, "click_zones", zoneColumns, after.zoneFields()); err != nil {
			return err
		}
		return s.saveRow(tx, "click_states", stateColumns, after.stateFields())
	})
}

func (s *store) saveRow(tx sqlconn.Session, table, columns string, fields sqlconn.Args) error {
	insert := "INSERT INTO " + table + " (zone, " + columns + ") VALUES (?" + strings.Repeat(", ?", len(fields)) + ")"
	overwrite := tx.Dialect.Overwrite("zone", strings.Split(columns, ", ")...)
	_, err := tx.Exec(insert+overwrite, append(sqlconn.Args{s.zone}, fields...)...)
	return err
}

// completeSum adds what version 1 stored to the zone's sum, once. No write changes
// by how much the sum falls short, so the slow part needs no lock.
func (s *store) completeSum(ctx context.Context) error {
	if st, err := s.readState(ctx); err != nil || st.isSummed {
		return err
	}
	const query = "SELECT '', NULL, '', COALESCE(SUM(click_count), 0), COALESCE(SUM(rejected_count), 0)" +
		" FROM click_totals WHERE zone = ?" +
		" UNION ALL SELECT '', NULL, '', -click_count, -rejected_count FROM click_states WHERE zone = ?"
	missing, err := s.query(ctx, query, s.zone, s.zone)
	if err != nil {
		return err
	}
	return s.change(ctx, func(_ sqlconn.Session, st *state) error {
		if !st.isSummed {
			st.addToSum(missing)
			st.isSummed = true
		}
		return nil
	})
}

func (st *state) addToSum(rows []records.Row) {
	for _, r := range rows {
		st.sum.Add(r.Counts)
	}
}
