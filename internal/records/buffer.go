package records

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

const (
	// batchRows keeps each write short, since claims may wait for the same database.
	batchRows    = 4096
	writeTimeout = 10 * time.Second
	// retiredTimeout is how long a retired buffer waits for a store that is down.
	retiredTimeout = 5 * time.Minute
)

// Limits bound what a zone keeps.
type Limits struct {
	// Retention is how long minutes are kept.
	Retention time.Duration
	// MaxRecords caps the number of totals and minute rows together.
	MaxRecords int64
	// ForgetsTargets keeps no totals of idle targets, for a zone of which only the minutes are read.
	ForgetsTargets bool
}

// Observer is told what a Buffer does in the background, for logs and metrics.
type Observer interface {
	// Wrote gets the result of each attempt to change the store.
	Wrote(err error)
	// Dropped gets the number of requests whose counts were lost.
	Dropped(n int64)
	// Overflowed gets the number of requests that were counted under Overflow.
	Overflowed(n int64)
	// Folded gets the number of users that were folded into Overflow.
	Folded(n int64)
}

// Buffer gathers a zone's counts in memory. On a tick each second it cuts them
// into batches, writes those, and maintains the store in the time that is left.
// It is safe for concurrent use.
type Buffer struct {
	store    atomic.Pointer[Store]
	limits   atomic.Pointer[Limits]
	observer Observer
	writer   string // the Writer of its batches
	pending  pending

	ticking   atomic.Bool // the next tick is scheduled
	working   atomic.Bool // a tick runs, or waits for storeLock
	retiredAt atomic.Pointer[time.Time]

	// storeLock is held for each change of the store, and guards maintenance. It
	// is a semaphore so that the wait for it can be cancelled.
	storeLock   *semaphore.Weighted
	maintenance maintenance

	// mu makes the move of counts from pending to unsent look like one step to Total.
	mu sync.RWMutex
	// unsent are the batches that the store has not confirmed. The last has the number seq.
	unsent [][]Row
	seq    int64
}

// NewBuffer returns an idle buffer. The counts that wait in it take from the quota of memory.
func NewBuffer(store Store, limits Limits, memory *quota.Quota, observer Observer) *Buffer {
	b := &Buffer{observer: observer, writer: rand.Text(), storeLock: semaphore.NewWeighted(1)}
	b.pending.memory = memory
	b.Use(store, limits)
	return b
}

// Store returns where the buffer writes.
func (b *Buffer) Store() Store { return *b.store.Load() }

// Use sets the limits. store takes the place of the earlier one, and must reach the same records.
func (b *Buffer) Use(store Store, limits Limits) {
	b.store.Store(&store)
	b.limits.Store(&limits)
}

// Start is Use, and applies the limits even while no one clicks.
func (b *Buffer) Start(store Store, limits Limits) {
	b.Use(store, limits)
	b.wake()
}

// Retire says that no config uses the buffer any more, so it stops ticking once
// it is AtRest. Requests that are still in flight may go on adding.
func (b *Buffer) Retire() { b.retiredAt.Store(new(time.Now())) }

// AtRest reports whether the buffer has nothing left to do.
func (b *Buffer) AtRest() bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return !b.working.Load() && len(b.unsent) == 0 && b.pending.empty() && !b.maintenance.mergeDue.Load()
}

// Minute returns the current minute.
func (b *Buffer) Minute() Minute { return MinuteOf(time.Now()) }

// Add counts requests that came from the address client. The counts may be
// negative, to take back earlier ones. It never waits for the store.
func (b *Buffer) Add(row Row, client string) {
	if !b.pending.add(row, client) {
		b.observer.Dropped(max(0, row.Requests()))
	}
	b.wake()
}

// wake starts the ticks, unless they run.
func (b *Buffer) wake() {
	if !b.ticking.Load() && b.ticking.CompareAndSwap(false, true) {
		b.tickAtNextSecond()
	}
}

func (b *Buffer) tickAtNextSecond() {
	time.AfterFunc(time.Second-time.Duration(time.Now().Nanosecond()), b.tick)
}

func (b *Buffer) tick() {
	start := time.Now()
	retiredAt := b.retiredAt.Load()
	if retiredAt != nil && b.AtRest() {
		b.ticking.Store(false)
		if !b.AtRest() { // an Add came in between, and scheduled nothing
			b.wake()
		}
		return
	}
	b.tickAtNextSecond()
	if !b.working.CompareAndSwap(false, true) {
		return
	}
	defer b.working.Store(false)
	_ = b.locked(context.Background(), func(ctx context.Context) error { // the observer has the error
		err := b.flush(ctx)
		switch {
		case err == nil:
			b.maintain(ctx, start)
		case retiredAt == nil:
			b.shrink(ctx, time.Now().Add(maintenanceTime)) // the write may have failed for lack of space
		case time.Since(*retiredAt) > retiredTimeout:
			b.dropAll()
		}
		return err
	})
}

// locked runs do under storeLock, unless ctx ends first.
func (b *Buffer) locked(ctx context.Context, do func(context.Context) error) error {
	if err := b.storeLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.storeLock.Release(1)
	return do(ctx)
}

// Flush makes all that was added before the call durable.
func (b *Buffer) Flush(ctx context.Context) error { return b.locked(ctx, b.flush) }

// flush cuts no new batches while old ones are unsent. So during an outage the
// counts stay pending, where they add up and their memory is bounded.
func (b *Buffer) flush(ctx context.Context) error {
	if err := b.send(ctx); err != nil {
		return err
	}
	b.cutBatches()
	return b.send(ctx)
}

// cutBatches moves the pending counts to unsent, in batches of about equal size.
// They are sorted, since a database writes neighbouring users much faster.
func (b *Buffer) cutBatches() {
	b.mu.Lock()
	defer b.mu.Unlock()
	rows := b.pending.drain()
	slices.SortFunc(rows, compareRows)
	batches := len(rows)/batchRows + 1
	for batch := range slices.Chunk(rows, len(rows)/batches+1) {
		b.unsent = append(b.unsent, batch)
		b.seq++
	}
}

// send writes the unsent batches in order. One that fails stays for the next
// call, and keeps its number, so that it counts once.
func (b *Buffer) send(ctx context.Context) error {
	for len(b.unsent) > 0 {
		result, err := b.change(ctx, func(ctx context.Context, maxRecords int64) (Result, error) {
			return b.Store().Write(ctx, Batch{b.writer, b.seq + 1 - int64(len(b.unsent)), b.unsent[0], maxRecords})
		})
		if err != nil {
			return err
		}
		if result.Unmerged != 0 {
			b.maintenance.mergeDue.Store(true)
		}
		b.removeFirstBatch()
	}
	return nil
}

// maxRecords returns the zone's cap, or the store's if that is lower.
func (b *Buffer) maxRecords() int64 {
	configured := b.limits.Load().MaxRecords
	if store, ok := b.Store().(Bounded); ok {
		return min(configured, cmp.Or(store.MaxRecords(), configured))
	}
	return configured
}

// change runs a Write or Merge, reports on it, and trims if the store is nearly full.
func (b *Buffer) change(ctx context.Context, do func(context.Context, int64) (Result, error)) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	result, err := do(ctx, b.maxRecords())
	b.observer.Wrote(err)
	if err == nil && result.Overflowed > 0 {
		b.observer.Overflowed(result.Overflowed)
	}
	if err == nil && result.NearlyFull {
		b.maintenance.trimDue = true
		b.shrink(ctx, time.Now().Add(maintenanceTime/2))
	}
	return result, err
}

func (b *Buffer) removeFirstBatch() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unsent = slices.Clone(b.unsent[1:]) // Total may still read the old slice
}

// dropAll gives up all counts that are not written yet.
func (b *Buffer) dropAll() {
	b.maintenance.mergeDue.Store(false)
	var lost int64
	for b.cutBatches(); len(b.unsent) > 0; b.removeFirstBatch() {
		for _, row := range b.unsent[0] {
			lost += row.Requests()
		}
	}
	b.observer.Dropped(max(0, lost))
}

// Total returns a user's counts, stored and unwritten, without waiting for a write.
func (b *Buffer) Total(ctx context.Context, user string) (Counts, error) {
	for {
		b.mu.RLock()
		seq, unsent, total := b.seq, b.unsent, b.pending.total(user)
		b.mu.RUnlock()
		stored, applied, err := b.Store().Total(ctx, user, b.writer)
		if err != nil {
			return Counts{}, err
		}
		if applied > seq && total != (Counts{}) {
			continue // what was pending may be stored by now, and would count twice
		}
		total.Add(stored)
		unapplied := min(max(int(seq-applied), 0), len(unsent))
		for _, batch := range unsent[len(unsent)-unapplied:] {
			first, _ := slices.BinarySearchFunc(batch, Row{User: user}, compareRows)
			for i := first; i < len(batch) && batch[i].User == user; i++ {
				total.Add(batch[i].Counts)
			}
		}
		return total, nil
	}
}
