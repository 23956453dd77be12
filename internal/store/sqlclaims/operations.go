package sqlclaims

import (
	"context"
	"slices"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/entry"
)

// snapshot is a row as a read has found it, and the database's time just afterwards.
type snapshot struct {
	row
	now time.Duration
}

// read returns the rows of some ids. It takes no lock and waits for none.
func (s *Store) read(ctx context.Context, ids []checker.ID) ([]snapshot, error) {
	rs := emptyRows(ids, func(id checker.ID) checker.ID { return id })
	var now time.Duration
	err := s.conn.Read(ctx, schema, func(db sqlconn.Session) (err error) {
		if err := rs.read(db); err != nil {
			return err
		}
		now, err = s.now(db)
		return err
	})
	snapshots := make([]snapshot, len(ids))
	for i, id := range ids {
		snapshots[i] = snapshot{*rs.find(id), now}
	}
	return snapshots, err
}

// insert adds rows whose ids are new, and reports for each whether it is the one that is stored.
func (s *Store) insert(ctx context.Context, offered []row) ([]bool, error) {
	rs := sorted(slices.Clone(offered))
	var args sqlconn.Args
	for i := range rs {
		args = rs[i].appendTo(args)
	}
	inserted, err := s.conn.InsertMissing(ctx, schema, "repeat_submit_claims", claimColumns, args)
	if err == nil && inserted < int64(len(rs)) { // another node was first with some
		rs = emptyRows(offered, func(r row) checker.ID { return r.id })
		err = s.conn.Read(ctx, schema, func(db sqlconn.Session) error { return rs.read(db) })
	}
	won := make([]bool, len(offered))
	for i, r := range offered {
		won[i] = rs.find(r.id).Entry == r.Entry
	}
	return won, err
}

// update applies steps in order, in one transaction. On a server it leaves out
// those whose row is locked or missing.
func (s *Store) update(ctx context.Context, steps []entry.Step) ([]answer, error) {
	answers := make([]answer, len(steps))
	err := s.conn.TryWrite(ctx, schema, func(tx sqlconn.Session) error {
		rs := emptyRows(steps, func(step entry.Step) checker.ID { return step.Claim.ID })
		if err := rs.lock(tx); err != nil {
			return err
		}
		now, err := s.now(tx)
		if err != nil {
			return err
		}
		if err := s.measureFile(tx); err != nil {
			return err
		}
		for i := range steps {
			r := rs.find(steps[i].Claim.ID)
			if r.exists || tx.Dialect == sqlconn.SQLite {
				answers[i] = s.apply(r, &steps[i], now)
			} else {
				answers[i].err = errSkipped
			}
		}
		return rs.save(tx)
	})
	return answers, err
}

// apply applies a step to a locked row, as far as the client's quota allows.
func (s *Store) apply(r *row, step *entry.Step, now time.Duration) answer {
	next := r.Entry
	if !next.Apply(step, now) {
		return unchanged(r, step, now)
	}
	if r.State == checker.None {
		if err := s.admitClaim(&next, step.Claim.Client); err != nil {
			return answer{err: err}
		}
	}
	if next.HasResponse {
		next.HasResponse = s.admitResponse(next.Share, step.Outcome.Response)
	}
	r.Entry, r.label, r.response, r.changed = next, step.Claim.Label, step.Outcome.Response, true
	return changed
}
