package sqlrecords

import (
	"context"
	"database/sql"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

func (s *store) Erase(ctx context.Context, user string) error {
	return s.change(ctx, func(tx sqlconn.Session, st *state) error {
		removed, err := s.removeUsers(tx, st, []string{user})
		if err != nil {
			return err
		}
		st.addToSum(records.Negate(removed[userTotals]))
		if st.ranking.lastUser == user { // the name must go from there too, so the upgrade's ranking starts over
			st.ranking.lastUser = ""
		}
		for _, t := range zoneTables {
			ofUser := tableLike(table{hasUser: true, hasTime: t.hasTime, hasTarget: t.hasTarget})
			if err := s.add(tx, st, t, records.Negate(removed[ofUser])); err != nil {
				return err
			}
		}
		if len(removed[userTargetTotals])+len(removed[userTargetMinutes]) == 0 {
			return nil
		}
		// A target that no one else has clicked may name the user, as /profile/ann does.
		const unused = " WHERE zone = ? AND click_count = 0 AND rejected_count = 0"
		dropped, err := tx.Exec("DELETE FROM click_targets"+unused, s.zone)
		st.Targets -= dropped
		if err == nil {
			_, err = tx.Exec("DELETE FROM click_target_minutes"+unused, s.zone)
		}
		return err
	})
}

// Path implements records.File. It is empty for a server.
func (s *store) Path() string { return s.conn.Path() }

// Zones implements records.File.
func (s *store) Zones(ctx context.Context) (map[string]records.Store, error) {
	zones := make(map[string]records.Store)
	err := s.conn.Read(ctx, schema, func(db sqlconn.Session) error {
		return db.Each("SELECT zone FROM click_zones", nil, func(row *sql.Rows) error {
			var zone string
			err := row.Scan(&zone)
			zones[zone] = New(s.conn, zone)
			return err
		})
	})
	return zones, err
}

// Scrub implements records.File.
func (s *store) Scrub(ctx context.Context) error { return s.conn.Scrub(ctx, schema) }
