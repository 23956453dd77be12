package sqlclaims

import (
	"context"
	"database/sql"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
)

// openOffset is added to the kept_until of a claim that is stuck or may become so. That
// gives such claims a range of their own in the index on that column. An index of
// their own would cost every request two more writes, and an upgrade the right to create it.
const openOffset = 1 << 62

const selectStuck = "SELECT " + claimColumns + ` FROM repeat_submit_claims
	WHERE kept_until >= ? AND (kept_until > ? OR id > ?) AND guard_end > ? AND (state = ? OR lease_end <= ?)
	ORDER BY kept_until, id LIMIT ?`

// ListStuck implements checker.Lister. The claims that expire first come first.
func (s *Store) ListStuck(ctx context.Context, after checker.Position, n int) (page checker.Page, err error) {
	page.Incomplete = !s.awaitUpgrade()
	err = s.conn.Read(ctx, schema, func(db sqlconn.Session) error {
		now, err := s.now(db)
		if err != nil {
			return err
		}
		micros := now.Microseconds()
		from := openOffset + min(max(after.Rank, micros), openOffset-1)
		args := sqlconn.Args{from, from, after.ID[:], micros, int64(checker.Unknown), micros, n}
		return db.Each(selectStuck, args, func(result *sql.Rows) error {
			r, err := scanRow(result)
			position := checker.Position{Rank: r.KeptUntil().Microseconds(), ID: r.id}
			page.Claims = append(page.Claims, checker.StuckClaim{Position: position, Record: r.record(now)})
			return err
		})
	})
	return page, err
}

const (
	// upgradeName is the row of request_guard_schema which says that all open claims have their offset.
	upgradeName = "repeat_submit_open"
	// upgradeRanges is the number of parts in which the upgrade reads the table.
	upgradeRanges = 256
	// upgradeWait is enough for the upgrade of a small table.
	upgradeWait = time.Second

	// lacksOffset selects the Running and Unknown claims that an earlier release wrote.
	lacksOffset = "kept_until < ? AND (state = 3 OR state = 1 AND guard_end > lease_end)"
)

// upgrade is the state of a task that runs once for a database, in the background:
// it gives the open claims of earlier releases their offset.
type upgrade struct {
	isDone  atomic.Bool
	running singleflight.Group
}

// startUpgrade starts the upgrade unless it runs already. The channel tells of its end.
func (s *Store) startUpgrade() <-chan singleflight.Result {
	return s.upgrade.running.DoChan("", func() (any, error) {
		if !s.upgrade.isDone.Load() {
			s.upgrade.isDone.Store(s.addOffsets(context.Background()) == nil) // the next maintenance tries again
		}
		return nil, nil
	})
}

// awaitUpgrade reports whether the upgrade is done, after a short wait if it was not.
func (s *Store) awaitUpgrade() bool {
	select {
	case <-s.startUpgrade():
	case <-time.After(upgradeWait):
	}
	return s.upgrade.isDone.Load()
}

func (s *Store) addOffsets(ctx context.Context) error {
	var wasDone bool
	err := s.readBriefly(ctx, func(db sqlconn.Session) error {
		return db.QueryRow("SELECT EXISTS (SELECT 1 FROM request_guard_schema WHERE name = ?)", upgradeName).Scan(&wasDone)
	})
	if err != nil || wasDone {
		return err
	}
	for i := range upgradeRanges {
		if err := s.addOffsetsBetween(ctx, idBound(i, upgradeRanges), idBound(i+1, upgradeRanges)); err != nil {
			return err
		}
	}
	return s.writeBriefly(ctx, func(tx sqlconn.Session) error {
		return tx.Insert("request_guard_schema", "name, version", sqlconn.Args{upgradeName, 1}, tx.Dialect.Lock("name"))
	})
}

func (s *Store) addOffsetsBetween(ctx context.Context, from, to []byte) error {
	var ids sqlconn.Args
	err := s.readBriefly(ctx, func(db sqlconn.Session) (err error) {
		const query = "SELECT id FROM repeat_submit_claims WHERE id >= ? AND id < ? AND " + lacksOffset
		ids, err = selectIDs(db, query, sqlconn.Args{from, to, int64(openOffset)})
		return err
	})
	for some := range slices.Chunk(ids, sweepRows) {
		if err != nil {
			break
		}
		err = s.writeBriefly(ctx, func(tx sqlconn.Session) error {
			const update = "UPDATE repeat_submit_claims SET kept_until = kept_until + ? WHERE " + lacksOffset + " AND "
			condition, args := tx.OneOf("id", some)
			_, err := tx.Exec(update+condition, append(sqlconn.Args{int64(openOffset), int64(openOffset)}, args...)...)
			return err
		})
	}
	return err
}
