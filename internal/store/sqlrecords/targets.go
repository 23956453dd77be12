package sqlrecords

import (
	"context"
	"database/sql"
	"slices"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// admitTargets gives new targets their row in click_targets, as far as there is
// room. It returns the rows, without the targets that found none.
func (s *store) admitTargets(tx sqlconn.Session, st *state, rows []records.Row, maxRecords int64) ([]records.Row, error) {
	var targets []string
	for _, r := range records.Sum(withTarget(rows), records.ByTarget) {
		targets = append(targets, r.Target)
	}
	if len(targets) == 0 {
		return rows, nil
	}
	isKnown := make(map[string]bool)
	if st.Totals() < maxRecords {
		err := inChunks(tx, "target", targets, func(condition string, args sqlconn.Args) error {
			query := "SELECT " + targetTotals.columns() + " FROM click_targets WHERE zone = ? AND " + condition
			known, err := queryRows(tx, query, append(sqlconn.Args{s.zone}, args...)...)
			for _, r := range known {
				isKnown[r.Target] = true
			}
			return err
		})
		if err == nil && len(isKnown) < len(targets) {
			err = s.addTargets(tx, st, rows, isKnown)
		}
		if err != nil {
			return nil, err
		}
	}
	return records.Sum(rows, func(r records.Row) records.Row {
		if !isKnown[r.Target] {
			r.Target = ""
		}
		return r
	}), nil
}

func withTarget(rows []records.Row) (kept []records.Row) {
	for _, r := range rows {
		if r.Target != "" {
			kept = append(kept, r)
		}
	}
	return kept
}

// addTargets adds those of the rows that are admitted to the table and to isKnown.
func (s *store) addTargets(tx sqlconn.Session, st *state, rows []records.Row, isKnown map[string]bool) error {
	origins := new(records.Origins)
	const query = "SELECT user_share, address_share FROM click_targets WHERE zone = ?"
	err := tx.Each(query, sqlconn.Args{s.zone}, func(row *sql.Rows) error {
		var origin records.Origin
		err := row.Scan(&origin.User, &origin.Address)
		origins.Add(origin)
		return err
	})
	if err != nil {
		return err
	}
	var args sqlconn.Args
	for _, r := range withTarget(rows) {
		if origin := records.OriginOf(r); !isKnown[r.Target] && origins.Admits(origin) {
			origins.Add(origin)
			isKnown[r.Target] = true
			st.Targets++
			args = append(args, s.zone, r.Target, int(origin.User), int(origin.Address), 0, 0)
		}
	}
	return tx.Insert("click_targets", "zone, target, user_share, address_share, click_count, rejected_count", args, "")
}

// Targets is one statement, so that no write can fall between its parts.
func (s *store) Targets(ctx context.Context, f records.Filter) (targets []records.Row, whole records.Counts, err error) {
	if f == (records.Filter{}) {
		if err := s.completeSum(ctx); err != nil {
			return nil, whole, err
		}
	}
	all := tableLike(table{hasUser: f.User != "", hasTime: !f.AllTime()})
	each := tableLike(table{hasUser: all.hasUser, hasTime: all.hasTime, hasTarget: true})
	const sums = "COALESCE(SUM(click_count), 0), COALESCE(SUM(rejected_count), 0) FROM "
	where, args := s.where(all, f)
	query := "SELECT '', NULL, target, " + sums + each.name + where + " GROUP BY target" +
		" UNION ALL SELECT '', NULL, '', " + sums + all.name + where
	rows, err := s.query(ctx, query, slices.Concat(args, args)...)
	for _, r := range rows {
		if r.Target == "" {
			whole = r.Counts
		}
	}
	return withTarget(rows), whole, err
}

func (s *store) DropTargets(ctx context.Context, targets []string) error {
	return s.change(ctx, func(tx sqlconn.Session, st *state) error {
		return inChunks(tx, "target", targets, func(condition string, args sqlconn.Args) error {
			args = append(sqlconn.Args{s.zone}, args...)
			totals, err := tx.Exec("DELETE FROM click_target_totals WHERE zone = ? AND "+condition, args...)
			if err != nil {
				return err
			}
			dropped, err := tx.Exec("DELETE FROM click_targets WHERE zone = ? AND "+condition, args...)
			st.TargetTotals -= totals
			st.Targets -= dropped
			return err
		})
	})
}
