package sqlclaims

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/binary"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
)

const (
	// countRows is about how many claims one query counts. A query over all of them
	// would keep the database from reusing its log or old rows while it runs.
	countRows = 20_000
	// evictRows and evictBytes bound one transaction of eviction.
	evictRows  = 500
	evictBytes = 16 << 20

	// A trim reads every claim, so the pause after it grows with their number.
	minTrimPause      = 50 * time.Millisecond
	trimPausePerClaim = 100 * time.Microsecond

	selectUsage = `SELECT c.client_share, COUNT(*), COUNT(r.id), COALESCE(SUM(LENGTH(r.response)), 0)
		FROM repeat_submit_claims c LEFT JOIN repeat_submit_responses r ON r.id = c.id AND r.id >= ? AND r.id < ?
		WHERE c.id >= ? AND c.id < ? GROUP BY c.client_share`
	selectOldestResponses = `SELECT r.seq, LENGTH(r.response),
		(SELECT c.client_share FROM repeat_submit_claims c WHERE c.id = r.id)
		FROM repeat_submit_responses r WHERE r.seq > ? ORDER BY r.seq LIMIT ?`
)

// trimInBackground runs Trim, and sets when it runs next.
func (s *Store) trimInBackground() {
	err := s.Trim(context.Background())
	q := &s.quota
	q.Lock()
	defer q.Unlock()
	pause := minTrimPause + time.Duration(q.usage.total.claims/claimBytes)*trimPausePerClaim
	if err != nil {
		pause = time.Second // requests report a failing database
	}
	q.trimming = false
	q.earliestTrim = time.Now().Add(pause)
	q.latestTrim = time.Now().Add(max(sweepInterval, 100*pause))
}

// Trim counts what each client holds. If the store is nearly full, it then drops the
// oldest responses of those who hold most. The store calls it by itself.
func (s *Store) Trim(ctx context.Context) error {
	if err := s.recount(ctx); err != nil {
		return err
	}
	s.quota.Lock()
	evictions := s.quota.usage.evictions(s.quota.used(), s.capacity())
	s.quota.Unlock()
	for after := int64(0); len(evictions) > 0; {
		var err error
		after, err = s.evictPage(ctx, evictions, after)
		if err != nil {
			return err
		}
	}
	return nil
}

// recount replaces this node's view of who holds how much with that of the tables.
func (s *Store) recount(ctx context.Context) error {
	if err := s.readBriefly(ctx, s.measureFile); err != nil {
		return err
	}
	q := &s.quota
	q.Lock()
	q.recent = usageByClient{}
	// A file's size is known without a count, and while it has room, who holds it does not matter.
	needed := q.fileBytes == 0 || q.fileBytes > mark(s.capacity(), evictAbove)
	rows := max(q.usage.total.claims, q.fileBytes) / claimBytes
	ranges := min(1+int(rows/countRows), 1<<16)
	if !q.counted {
		ranges = max(ranges, 128) // the tables may be of any size
	}
	q.counted = false
	q.Unlock()

	var counted usageByClient
	for i := 0; needed && i < ranges; i++ {
		if err := s.countRange(ctx, &counted, idBound(i, ranges), idBound(i+1, ranges)); err != nil {
			return err
		}
	}
	q.Lock()
	defer q.Unlock()
	for share, h := range q.recent.clients { // some of it was counted too, which errs on the safe side
		counted.add(share, h)
	}
	q.usage, q.counted = counted, true
	return nil
}

// idBound returns where range i begins, if all ids are split into n equal ranges.
// Ids are digests, so each range has about as many.
func idBound(i, n int) []byte {
	if i == n {
		return bytes.Repeat([]byte{0xff}, len(checker.ID{})+1)
	}
	return binary.BigEndian.AppendUint16(nil, uint16(i<<16/n))
}

func (s *Store) countRange(ctx context.Context, counted *usageByClient, from, to []byte) error {
	return s.readBriefly(ctx, func(db sqlconn.Session) error {
		return db.Each(selectUsage, sqlconn.Args{from, to, from, to}, func(result *sql.Rows) error {
			var share quota.Share
			var claims, responses, length int64
			err := result.Scan(&share, &claims, &responses, &length)
			counted.add(share, holding{claims * claimBytes, responses*responseBytes + length})
			return err
		})
	})
}

// evictPage goes through the next responses after a sequence number, oldest first, and
// drops those that evictions asks for. It takes them off evictions, and returns where to go on.
func (s *Store) evictPage(ctx context.Context, evictions map[quota.Share]int64, after int64) (int64, error) {
	var victims sqlconn.Args
	var freed usageByClient
	start := after
	err := s.readBriefly(ctx, func(db sqlconn.Session) error {
		return db.Each(selectOldestResponses, sqlconn.Args{start, evictRows}, func(result *sql.Rows) error {
			if freed.total.bytes() >= evictBytes {
				return nil
			}
			var size int64
			var share sql.Null[quota.Share]
			err := result.Scan(&after, &size, &share)
			if err != nil || evictions[share.V] == 0 {
				return err
			}
			victims = append(victims, after)
			freed.add(share.V, holding{responses: size + responseBytes})
			evictions[share.V] -= size + responseBytes
			if evictions[share.V] <= 0 {
				delete(evictions, share.V)
			}
			return nil
		})
	})
	if after == start {
		clear(evictions) // the table ends here
	}
	if err != nil || len(victims) == 0 {
		return after, err
	}
	return after, s.dropResponses(ctx, victims, freed)
}

func (s *Store) dropResponses(ctx context.Context, sequenceNumbers sqlconn.Args, freed usageByClient) error {
	var dropped int64
	err := s.writeBriefly(ctx, func(tx sqlconn.Session) (err error) {
		condition, args := tx.OneOf("seq", sequenceNumbers)
		dropped, err = tx.Exec("DELETE FROM repeat_submit_responses WHERE "+condition, args...)
		if err != nil {
			return err
		}
		return s.measureFile(tx)
	})
	if err != nil {
		return err
	}
	s.quota.Lock()
	defer s.quota.Unlock()
	s.quota.dropped += dropped
	for share, h := range freed.clients {
		s.quota.usage.add(share, holding{responses: -h.responses})
	}
	return nil
}
