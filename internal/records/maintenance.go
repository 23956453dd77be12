package records

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// maintenanceTime is the part of each second in which maintenance may run.
	// The rest is kept free, so that the next write is on time.
	maintenanceTime = 700 * time.Millisecond
	// mergePause is the least time between merges. The journal gathers meanwhile,
	// so a busy user's rows change once in that time, and not each second.
	mergePause = 10 * time.Second
	// dropPause is the least time between searches for idle targets, which read a day of their minutes.
	dropPause = time.Hour
)

// maintenance is a buffer's progress in merging the journal and shrinking the
// store. Both go in short steps, and may take many ticks.
type maintenance struct {
	mergeDue   atomic.Bool // the journal holds batches of this buffer
	mergeAt    int64       // the position of the current merge, or zero
	mergeBegan time.Time
	prunedTo   Minute // no older minutes are left
	slidTo     Minute // the recent ranking starts here
	droppedAt  time.Time
	trimDue    bool   // a shard may be above HighWater
	trims      []trim // one for each shard
}

// maintain merges and shrinks in what is left of the second that began at start.
func (b *Buffer) maintain(ctx context.Context, start time.Time) {
	m, deadline := &b.maintenance, start.Add(maintenanceTime)
	retired := b.retiredAt.Load() != nil
	pause := start.Sub(m.mergeBegan)
	// A merge each minute also picks up what a dead process left in the journal.
	due := pause >= time.Minute || m.mergeDue.Load() && (pause >= mergePause || retired)
	if due && m.mergeAt == 0 {
		m.mergeAt, m.mergeBegan = Everything, start
		m.mergeDue.Store(false)
	}
	for err := error(nil); m.mergeAt != 0 && err == nil && time.Now().Before(deadline); {
		m.mergeAt, err = b.merge(ctx, m.mergeAt)
	}
	if m.mergeAt != 0 {
		m.mergeDue.Store(true)
	}
	if !retired {
		b.shrink(ctx, deadline)
		b.age(ctx, deadline)
	}
}

// merge takes one step. It returns the position for the next, or zero at the end.
func (b *Buffer) merge(ctx context.Context, position int64) (int64, error) {
	result, err := b.change(ctx, func(ctx context.Context, maxRecords int64) (Result, error) {
		return b.Store().Merge(ctx, position, maxRecords)
	})
	if err != nil {
		return position, err
	}
	return result.Unmerged, nil
}

// Sync makes all that was added before the call visible to every read of the
// store. The writes of each second go on between its steps.
func (b *Buffer) Sync(ctx context.Context) error {
	err := b.Flush(ctx)
	for position := int64(Everything); position != 0 && err == nil; {
		err = b.locked(ctx, func(ctx context.Context) (err error) {
			position, err = b.merge(ctx, position)
			return err
		})
	}
	return err
}

// onAllShards takes a step on each shard until none has more to do. It reports
// whether it got that far before the deadline.
func (b *Buffer) onAllShards(ctx context.Context, deadline time.Time, step shardStep) bool {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	for time.Now().Before(deadline) {
		done := true
		for i, shard := range b.Store().Shards() {
			more, err := step(ctx, i, shard)
			if err != nil { // success is not reported: a full store may allow deletes and still refuse writes
				b.observer.Wrote(err)
				return false
			}
			done = done && !more
		}
		if done {
			return true
		}
	}
	return false
}

// shardStep is a short piece of work on the shard with the index i.
type shardStep func(ctx context.Context, i int, shard Shard) (more bool, err error)

// shrink prunes the minutes that are past their retention, and trims the shards
// that are nearly full, until that is done or the deadline has passed.
func (b *Buffer) shrink(ctx context.Context, deadline time.Time) {
	m, shards := &b.maintenance, len(b.Store().Shards())
	if m.trims == nil {
		m.trims = make([]trim, shards)
	}
	before := MinuteOf(time.Now().Add(-b.limits.Load().Retention))
	if before != m.prunedTo {
		isPruned := b.onAllShards(ctx, deadline, func(ctx context.Context, _ int, shard Shard) (bool, error) {
			return prune(ctx, shard, before, rowsPerStep)
		})
		if !isPruned {
			return
		}
		m.prunedTo = before
		m.trimDue = true // no write may have come to say so, since the start or a change of the cap
	}
	if m.trimDue {
		m.trimDue = !b.onAllShards(ctx, deadline, func(ctx context.Context, i int, shard Shard) (bool, error) {
			more, folded, err := m.trims[i].step(ctx, shard, ShardCap(b.maxRecords(), shards))
			if err == nil && folded > 0 {
				b.observer.Folded(folded)
			}
			return more, err
		})
	}
}

// age slides the recent ranking and drops idle targets, until that is done or the deadline has passed.
func (b *Buffer) age(ctx context.Context, deadline time.Time) {
	m, from := &b.maintenance, RecentFrom()
	slide := func(ctx context.Context, _ int, shard Shard) (bool, error) { return shard.Slide(ctx, from) }
	if m.slidTo != from && b.onAllShards(ctx, deadline, slide) {
		m.slidTo = from
	}
	if time.Since(m.droppedAt) >= dropPause && time.Now().Before(deadline) {
		m.droppedAt = time.Now()
		most := int64(MaxTargets)
		if b.limits.Load().ForgetsTargets {
			most = 0
		}
		b.onAllShards(ctx, deadline, func(ctx context.Context, _ int, shard Shard) (bool, error) {
			return false, DropIdleTargets(ctx, shard, most)
		})
	}
}
