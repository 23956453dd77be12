package sqlclaims

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/disk"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/entry"
)

const (
	// defaultServerBytes is the cap on a server, which does not tell us the size of its disk.
	defaultServerBytes = 8 << 30
	// The default cap of a file follows its disk, between these two.
	minFileBytes = 1 << 30
	maxFileBytes = 64 << 30

	// selectFileBytes selects the bytes in use of a SQLite file, or 0 if it has more than our three tables.
	selectFileBytes = `SELECT (page_count - freelist_count) * page_size
		* (SELECT COUNT(*) <= 3 FROM sqlite_schema WHERE type = 'table')
		FROM pragma_page_count, pragma_freelist_count, pragma_page_size`
)

// quotaState is this node's view of who holds how much. The database has no counters,
// since they would be rows that all nodes lock. Each node counts the tables now and
// then, and adds what it has written since.
type quotaState struct {
	sync.Mutex
	// maxBytes is the cap that was set, or 0. diskBytes is a file's default, once it is known.
	maxBytes, diskBytes int64
	// fileBytes is the measured size of a SQLite file that holds nothing else, or 0.
	fileBytes int64
	// usage is the last count plus recent, which is what we wrote since a count last began.
	usage, recent usageByClient
	// counted reports that the last count came to its end.
	counted bool
	dropped int64

	// trimming is set while Trim runs in the background. The next run comes no sooner
	// than earliestTrim, and even without a reason at latestTrim.
	trimming                 bool
	earliestTrim, latestTrim time.Time
}

func (q *quotaState) used() int64 {
	if q.fileBytes > 0 {
		return q.fileBytes
	}
	return q.usage.total.bytes()
}

// Resize sets the cap on what the store holds. 0 selects the default.
func (s *Store) Resize(maxBytes int64) {
	s.quota.Lock()
	defer s.quota.Unlock()
	s.quota.maxBytes = maxBytes
}

// Usage returns the bytes that count against the cap, the cap, and how many
// responses this node has dropped for lack of room.
func (s *Store) Usage() (used, capacity, dropped int64) {
	s.quota.Lock()
	defer s.quota.Unlock()
	return s.quota.used(), s.capacity(), s.quota.dropped
}

// capacity returns the cap. The caller holds the quota's lock.
func (s *Store) capacity() int64 {
	switch {
	case s.quota.maxBytes > 0:
		return s.quota.maxBytes
	case s.conn.Path() == "":
		return defaultServerBytes
	case s.quota.diskBytes == 0:
		s.quota.diskBytes = fileCapacity(s.conn.Path())
	}
	return s.quota.diskBytes
}

// fileCapacity returns the default cap of the file at path.
func fileCapacity(path string) int64 {
	room, err := disk.Free(filepath.Dir(path))
	if err != nil {
		return minFileBytes
	}
	if file, err := os.Stat(path); err == nil {
		room += file.Size()
	}
	return capacityFor(room)
}

// capacityFor returns half of the room that a file could grow to. On a small disk it
// is more than half, but never all.
func capacityFor(room int64) int64 {
	return max(1, min(room/2, maxFileBytes), min(room-room/8, minFileBytes))
}

// measureFile notes the size of a SQLite file.
func (s *Store) measureFile(db sqlconn.Session) error {
	if db.Dialect != sqlconn.SQLite {
		return nil
	}
	var bytes int64
	if err := db.QueryRow(selectFileBytes).Scan(&bytes); err != nil {
		return err
	}
	s.quota.Lock()
	defer s.quota.Unlock()
	s.quota.fileBytes = bytes
	return nil
}

// errEvicting means that there will be room once the client's old responses are gone.
var errEvicting = fmt.Errorf("%w", checker.ErrFull)

// admitClaim fails unless there is room for a client's new entry, which it marks as the client's.
func (s *Store) admitClaim(e *entry.Entry, client string) error {
	e.Share = quota.ShareOf(client)
	s.quota.Lock()
	defer s.quota.Unlock()
	defer s.trimIfPressed()
	// A claim matters more than a response, so some of the client's own responses count as gone.
	held := s.quota.usage.clients[e.Share]
	capacity := s.capacity()
	used := s.quota.used() + claimBytes
	switch {
	case used <= capacity && quota.Admits(capacity, used-min(held.responses, capacity/16), held.claims+claimBytes):
		s.quota.add(e.Share, holding{claims: claimBytes})
		return nil
	case held.responses > 0 && s.quota.usage.evictions(used, capacity)[e.Share] > 0:
		return errEvicting
	}
	return checker.ErrFull
}

// admitResponse reports whether there is room for a client's response. If not, it counts as dropped.
func (s *Store) admitResponse(share quota.Share, response []byte) bool {
	size := sizeOf(response)
	s.quota.Lock()
	defer s.quota.Unlock()
	defer s.trimIfPressed()
	// Responses leave the last sixteenth to claims.
	used := s.quota.used() + size
	capacity := s.capacity()
	if used > mark(capacity, 15) || !quota.Admits(capacity, used, s.quota.usage.clients[share].bytes()+size) {
		s.quota.dropped++
		return false
	}
	s.quota.add(share, holding{responses: size})
	return true
}

func sizeOf(response []byte) int64 { return int64(len(response)) + responseBytes }

// giveBack returns room that was admitted, and then not needed.
func (s *Store) giveBack(share quota.Share, h holding) {
	s.quota.Lock()
	defer s.quota.Unlock()
	s.quota.add(share, holding{-h.claims, -h.responses})
}

func (q *quotaState) add(share quota.Share, h holding) {
	q.usage.add(share, h)
	q.recent.add(share, h)
	if q.fileBytes > 0 {
		q.fileBytes += h.bytes() // until the next transaction measures it
	}
}

// trimIfPressed starts Trim if the store is nearly full, if this node has written much
// since the last count, or if that count is old. The caller holds the quota's lock.
func (s *Store) trimIfPressed() {
	q := &s.quota
	now := time.Now()
	capacity := s.capacity()
	pressed := q.used() > mark(capacity, evictAbove) || q.recent.total.bytes() > capacity/32 || now.After(q.latestTrim)
	if pressed && !q.trimming && now.After(q.earliestTrim) && !s.conn.Retired() {
		q.trimming = true
		go s.trimInBackground()
	}
}
