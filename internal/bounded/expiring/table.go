// Package expiring is a hash table for concurrent use that removes entries once
// they have expired. Unlike a cache, it never evicts a live entry.
package expiring

import (
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/flat"
)

const (
	shardCount = 64

	// The pause between sweeps grows with the table, which keeps sweeping
	// under one percent of a core.
	minPause      = time.Second
	pausePerEntry = 4 * time.Microsecond
)

// Table is split into shards, each with a lock of its own. It needs no closing:
// the sweep that removes expired entries runs only while there are entries.
type Table[V any] struct {
	shards   [shardCount]Shard[V]
	epoch    time.Time
	reclaim  func(value *V, now time.Duration) bool
	sweeping atomic.Bool
}

// Shard is a part of a table. Its values may be used while it is locked.
type Shard[V any] struct {
	sync.Mutex
	entries flat.Table[V]
	_       [8]byte // one shard to a cache line
}

// Find returns nil if the key is not there.
func (s *Shard[V]) Find(key flat.Key) *V { return s.entries.Find(key) }

// All yields each key and its value.
func (s *Shard[V]) All() iter.Seq2[flat.Key, *V] { return s.entries.All() }

// New returns an empty table. The sweep calls reclaim under the shard's lock. It
// reports whether an entry has expired, and if so releases what the entry held.
func New[V any](reclaim func(value *V, now time.Duration) bool) *Table[V] {
	return &Table[V]{epoch: time.Now(), reclaim: reclaim}
}

// Now returns the time since the table was made. Setting the system's clock does not move it.
func (t *Table[V]) Now() time.Duration { return time.Since(t.epoch) }

// Lock locks and returns a key's shard.
func (t *Table[V]) Lock(key flat.Key) *Shard[V] {
	shard := &t.shards[key.Shard(shardCount)]
	shard.Lock()
	return shard
}

// Insert adds a new key to its locked shard, with the zero value.
func (t *Table[V]) Insert(shard *Shard[V], key flat.Key) *V {
	t.scheduleSweep()
	return shard.entries.Insert(key)
}

// scheduleSweep does nothing if a sweep is scheduled or runs.
func (t *Table[V]) scheduleSweep() {
	if !t.sweeping.Load() && t.sweeping.CompareAndSwap(false, true) {
		time.AfterFunc(minPause, t.sweep)
	}
}

func (t *Table[V]) sweep() {
	for shard := range t.Shards {
		shard.Lock()
		now := t.Now()
		shard.entries.DeleteFunc(func(value *V) bool { return t.reclaim(value, now) })
		shard.Unlock()
	}
	if left := t.len(); left > 0 {
		time.AfterFunc(minPause+time.Duration(left)*pausePerEntry, t.sweep)
		return
	}
	t.sweeping.Store(false)
	if t.len() > 0 { // an Insert came in between, and scheduled nothing
		t.scheduleSweep()
	}
}

func (t *Table[V]) len() (n int) {
	for shard := range t.Shards {
		shard.Lock()
		n += shard.entries.Len()
		shard.Unlock()
	}
	return n
}

// Shards yields each shard, unlocked.
func (t *Table[V]) Shards(yield func(*Shard[V]) bool) {
	for i := range t.shards {
		if !yield(&t.shards[i]) {
			return
		}
	}
}
