package memstore

import (
	"context"
	"sync"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/flat"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/statefile"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

const (
	// minSavedPeriod is the shortest window whose charges are saved as they are
	// made. Shorter ones are all but over after a crash, and are saved at Close.
	minSavedPeriod = time.Minute
	// maxUnsaved bounds the list of changed budgets while the disk hangs.
	maxUnsaved = 1 << 21
)

// These are reported for problems with the file that a Persistent mends by itself.
var (
	// ErrFileLost says that someone has deleted or changed the file. It is written anew from memory.
	ErrFileLost = statefile.ErrLost
	// ErrFileDamaged says that the file could be read only in part, as after a loss of power.
	ErrFileDamaged = statefile.ErrDamaged
)

// Persistent is a Store whose budgets outlive the process. The budgets that its
// Take charges are copied to a file in the background, so no call waits for the
// disk. Close saves them all. A crash loses the last second or so of bans and of
// windows of a minute or more or with a calendar, and may lose all of shorter windows.
//
// Slots are not saved, since their requests end with the process.
type Persistent struct {
	*Store
	file *statefile.File
}

// Open restores the budgets in the file at path into store, if there is such a
// file. It writes nothing. store can still be used directly, for budgets that
// are not to be saved.
//
// report is called with each new problem with the file, and with nil when the
// file is in order again. The budgets in memory go on working meanwhile. Only one
// process at a time writes a file; another reports that, and takes over later.
func Open(path string, store *Store, report func(error)) *Persistent {
	return &Persistent{store, statefile.Open(path, fileFormat, savedBudgets{store}, report)}
}

// Start begins to save. Later calls do nothing.
func (p *Persistent) Start() { p.file.Start() }

// Close saves all budgets, if Start was called. It must be called only once. The
// store goes on working in memory.
func (p *Persistent) Close() { p.file.Close() }

// Take implements limiter.Limiter.
func (p *Persistent) Take(_ context.Context, r limiter.Request) (limiter.Decision, error) {
	return p.take(&r, persistent)
}

// unsaved lists the persistent budgets that changed since they were last saved.
type unsaved struct {
	mu   sync.Mutex
	keys []flat.Key
	// overflowed says that some are missing from the list.
	overflowed bool
}

// changed notes a change of a budget's charges. The caller holds the budget's lock.
func (s *Store) changed(key flat.Key, b *budget, windows []limiter.Window) {
	b.tags &^= restored
	if hasCalendar(windows) || longest(windows) >= minSavedPeriod {
		s.saveSoon(key, b)
	}
}

// saveSoon lists a budget as unsaved, if it is persistent. The caller holds the budget's lock.
func (s *Store) saveSoon(key flat.Key, b *budget) {
	b.tags &^= restored
	if b.tags&(persistent|listed) != persistent {
		return
	}
	s.unsaved.mu.Lock()
	defer s.unsaved.mu.Unlock()
	if len(s.unsaved.keys) == maxUnsaved {
		s.unsaved.overflowed = true
		return
	}
	s.unsaved.keys = append(s.unsaved.keys, key)
	b.tags |= listed
}

// savedBudgets is the statefile.State of a store's persistent budgets.
type savedBudgets struct{ *Store }

func (s savedBudgets) Now() time.Duration { return s.budgets.Now() }

func (s savedBudgets) Changes() (records []byte, complete bool) {
	s.unsaved.mu.Lock()
	keys, overflowed := s.unsaved.keys, s.unsaved.overflowed
	s.unsaved.keys, s.unsaved.overflowed = nil, false
	s.unsaved.mu.Unlock()
	for _, key := range keys {
		shard := s.budgets.Lock(key)
		b := shard.Find(key)
		if b == nil { // it has expired, and an empty record says so
			b = new(budget)
		}
		b.tags &^= listed
		records = appendRecord(records, key, b)
		shard.Unlock()
	}
	return records, !overflowed
}

func (s savedBudgets) Snapshot(yield func(records []byte) bool) {
	var records []byte
	for shard := range s.budgets.Shards {
		records = records[:0]
		now := s.budgets.Now()
		shard.Lock()
		for key, b := range shard.All() {
			if b.tags&persistent != 0 && !b.expired(now) {
				records = appendRecord(records, key, b)
			}
		}
		shard.Unlock()
		if !yield(records) {
			return
		}
	}
}

func (s savedBudgets) Restore(records []byte, shift time.Duration) error {
	now := s.budgets.Now()
	for r := (recordReader{data: records, shift: shift}); len(r.data) > 0; {
		key, saved := r.read()
		if r.err != nil {
			return r.err
		}
		s.restore(key, &saved, now)
	}
	return nil
}

// restore puts a saved budget into the store, unless this process has changed that budget itself.
func (s *Store) restore(key flat.Key, saved *budget, now time.Duration) {
	shard := s.budgets.Lock(key)
	defer shard.Unlock()
	b := shard.Find(key)
	switch {
	case b == nil && saved.expired(now):
		return
	case b == nil:
		b = s.budgets.Insert(shard, key)
	case b.tags&restored != 0:
		s.memory.Release(b.share(), b.bytes())
	default:
		return
	}
	*b = *saved
	b.tags |= persistent | restored
	// It fitted under the cap when it was saved, and no one is let off because the cap is lower now.
	s.memory.ForceAcquire(b.share(), b.bytes())
}
