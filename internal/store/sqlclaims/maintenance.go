package sqlclaims

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
)

const (
	sweepInterval = 10 * time.Second
	// sweepRows is how many claims one transaction deletes.
	sweepRows = 250
	// maintenanceTimeout bounds each query and transaction in the background.
	maintenanceTimeout = 30 * time.Second
)

// scheduleMaintenance keeps one round of maintenance pending, until the connection is retired.
func (s *Store) scheduleMaintenance() {
	if !s.maintaining.Load() && s.maintaining.CompareAndSwap(false, true) {
		time.AfterFunc(sweepInterval, s.maintain)
	}
}

func (s *Store) maintain() {
	if s.conn.Retired() {
		return
	}
	_, _ = s.Sweep(context.Background()) // requests report a failing database, and the next sweep catches up
	s.startUpgrade()
	s.quota.Lock()
	s.quota.diskBytes = 0 // look at the disk again
	s.trimIfPressed()
	s.quota.Unlock()
	time.AfterFunc(sweepInterval, s.maintain)
}

var errRetired = errors.New("no config uses the store any more")

// readBriefly and writeBriefly run one part of a longer task, which ends if the store is retired.
func (s *Store) readBriefly(ctx context.Context, read func(sqlconn.Session) error) error {
	if s.conn.Retired() {
		return errRetired
	}
	ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	return s.conn.Read(ctx, schema, read)
}

func (s *Store) writeBriefly(ctx context.Context, write func(sqlconn.Session) error) error {
	if s.conn.Retired() {
		return errRetired
	}
	ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	return s.conn.Write(ctx, schema, write)
}

// Sweep deletes expired claims, in transactions short enough for requests to
// wait behind, and returns their number. The store calls it by itself.
func (s *Store) Sweep(ctx context.Context) (int, error) {
	closed, err := s.sweepFrom(ctx, 0)
	if err != nil {
		return closed, err
	}
	open, err := s.sweepFrom(ctx, openOffset)
	return closed + open, err
}

// sweepFrom sweeps the rows that have an offset added to their kept_until.
func (s *Store) sweepFrom(ctx context.Context, offset int64) (swept int, err error) {
	for more := true; more && err == nil; {
		var ids sqlconn.Args
		err = s.writeBriefly(ctx, func(tx sqlconn.Session) (err error) {
			ids, err = s.expired(tx, offset)
			if err != nil || len(ids) == 0 {
				return err
			}
			if err := tx.Delete("repeat_submit_claims", ids); err != nil {
				return err
			}
			return tx.Delete("repeat_submit_responses", ids)
		})
		swept += len(ids)
		more = len(ids) == sweepRows
	}
	return swept, err
}

// expired locks and returns some ids whose time is over.
func (s *Store) expired(tx sqlconn.Session, offset int64) (ids sqlconn.Args, err error) {
	now, err := s.now(tx)
	if err != nil {
		return nil, err
	}
	query := tx.Dialect.SkipLocked(`SELECT id FROM repeat_submit_claims
		WHERE kept_until >= ? AND kept_until < ? ORDER BY kept_until LIMIT ?`)
	return selectIDs(tx, query, sqlconn.Args{offset, offset + now.Microseconds(), sweepRows})
}

func selectIDs(db sqlconn.Session, query string, args sqlconn.Args) (ids sqlconn.Args, err error) {
	err = db.Each(query, args, func(rows *sql.Rows) error {
		var id []byte
		err := rows.Scan(&id)
		ids = append(ids, id)
		return err
	})
	return ids, err
}
