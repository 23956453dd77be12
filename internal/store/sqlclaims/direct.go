package sqlclaims

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/entry"
)

// On PostgreSQL the two steps of an ordinary request take one statement each: the claim of
// an id that is new, and the outcome of a claim that runs. Their rows are sent with times
// that count from now, and the server adds its clock. Any other case takes the general way.

// claimStatement inserts the rows whose ids are new, and selects those and the ones that were there.
func claimStatement(given, isGiven string) string {
	return sqlconn.WithClock + `,
	found AS (SELECT ` + claimColumns + ` FROM repeat_submit_claims WHERE ` + isGiven + `),
	inserted AS (INSERT INTO repeat_submit_claims (` + claimColumns + `)
		SELECT id, state, owner, proof, has_response, client_share, lease_end + now, guard_end + now, kept_until + now
		FROM ` + given + `, clock WHERE id NOT IN (SELECT id FROM found)
		ON CONFLICT DO NOTHING RETURNING ` + claimColumns + `)
	SELECT *, (SELECT now FROM clock) FROM (TABLE found UNION ALL TABLE inserted) AS stored`
}

// settleStatement overwrites the rows that their owners still hold, and selects their ids.
func settleStatement(given, isGiven string) string {
	return sqlconn.WithClock + `,
	settled AS (UPDATE repeat_submit_claims c SET state = given.state, proof = given.proof,
		has_response = given.has_response, lease_end = given.lease_end + now,
		guard_end = given.guard_end + now, kept_until = given.kept_until + now
		FROM ` + given + `, clock WHERE c.` + isGiven + ` AND c.id = given.id AND c.owner = given.owner AND c.state = 1
		RETURNING c.id, c.owner, c.has_response, given.response),
	kept AS (INSERT INTO repeat_submit_responses (id, owner, response)
		SELECT id, owner, response FROM settled WHERE has_response` + sqlconn.Postgres.Overwrite("id", "owner", "response") + `)
	SELECT id FROM settled`
}

// tryDirectly answers errSkipped if the call is left to the general way.
func (s *Store) tryDirectly(c *call) answer {
	r := row{id: c.Claim.ID, label: c.Claim.Label, response: c.Outcome.Response}
	r.Apply(&c.Step, 0)
	a := answer{err: errSkipped}
	switch {
	case s.conn.Dialect != sqlconn.Postgres:
	case c.Verb == entry.Claim:
		a = s.claimDirectly(c, r)
	case c.Verb == entry.Settle && len(r.response) <= largeResponse:
		a = s.settleDirectly(c, r)
	}
	if errors.Is(a.err, sqlconn.ErrRefused) {
		a.err = errSkipped
	}
	return a
}

func (s *Store) claimDirectly(c *call, r row) answer {
	if s.admitClaim(&r.Entry, c.Claim.Client) != nil {
		return answer{err: errSkipped} // a duplicate needs no room
	}
	began := s.localTime()
	stored, err := s.directClaims.Do(r, 0)
	if stored.Record(stored.now).HeldBy(c.Claim) && err == nil {
		if c.inserted = s.tookTooLong(began, c); c.inserted {
			return answer{err: errSkipped}
		}
		return changed
	}
	s.giveBack(r.Share, holding{claims: claimBytes})
	if next := stored.Entry; err != nil || next.Apply(&c.Step, stored.now) {
		return answer{err: cmp.Or(err, errSkipped)}
	}
	return unchanged(&stored.row, &c.Step, stored.now)
}

func (s *Store) settleDirectly(c *call, r row) answer {
	share := quota.ShareOf(c.Claim.Client)
	if r.HasResponse && !s.admitResponse(share, r.response) {
		r.HasResponse, r.response, c.Outcome.Response = false, nil, nil
	}
	isSettled, err := s.directSettles.Do(r, len(r.response))
	if isSettled {
		return changed
	}
	if r.HasResponse {
		s.giveBack(share, holding{responses: sizeOf(r.response)})
	}
	return answer{err: cmp.Or(err, errSkipped)}
}

// claimAll returns what is stored for each row's id afterwards, or no row if another node has just inserted one.
func (s *Store) claimAll(ctx context.Context, offered []row) ([]snapshot, error) {
	rs := sorted(slices.Clone(offered))
	var values sqlconn.Args
	for i := range rs {
		values = rs[i].appendTo(values)
	}
	stored := emptyRows(offered, func(r row) checker.ID { return r.id })
	var now int64
	err := s.conn.TryStatement(ctx, schema, func(db sqlconn.Session) error {
		given, columns := sqlconn.Unnest(claimColumns, values)
		isGiven, ids := db.OneOf("id", rs.ids())
		return db.Each(claimStatement(given, isGiven), slices.Concat(s.testClock(), ids, columns), func(result *sql.Rows) error {
			r, err := scanRow(result, &now)
			if err == nil {
				*stored.find(r.id) = r
			}
			return err
		})
	})
	snapshots := make([]snapshot, len(offered))
	for i, r := range offered {
		snapshots[i] = snapshot{*stored.find(r.id), time.Duration(now) * time.Microsecond}
	}
	return snapshots, err
}

// settleAll reports for each row whether it was written.
func (s *Store) settleAll(ctx context.Context, offered []row) ([]bool, error) {
	rs := sorted(slices.Clone(offered))
	var values sqlconn.Args
	for i := range rs {
		values = append(rs[i].appendTo(values), rs[i].response)
	}
	err := s.conn.TryStatement(ctx, schema, func(db sqlconn.Session) error {
		given, columns := sqlconn.Unnest(claimColumns+", response", values)
		isGiven, ids := db.OneOf("id", rs.ids())
		settled, err := selectIDs(db, settleStatement(given, isGiven), slices.Concat(s.testClock(), columns, ids))
		for _, id := range settled {
			rs.find(checker.ID(id.([]byte))).changed = true
		}
		return err
	})
	written := make([]bool, len(offered))
	for i, r := range offered {
		sent := rs.find(r.id)
		written[i] = sent.changed && sent.Owner == r.Owner
	}
	return written, err
}

// testClock returns the argument of sqlconn.WithClock.
func (s *Store) testClock() sqlconn.Args {
	if s.Now == nil {
		return sqlconn.Args{nil}
	}
	return sqlconn.Args{s.Now().UnixMicro()}
}
