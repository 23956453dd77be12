// Package batch sends concurrent calls to a store in one round trip, and
// stops sending while the store is known to be down.
package batch

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// MaxCalls is the most calls in one batch.
	MaxCalls = 256
	// maxBytes closes a batch to further calls.
	maxBytes = 1 << 20
	// maxQueued is the most batches that may wait to be sent.
	maxQueued = 256
	// busyCallers is the load from which a batch lets other calls join. Below it,
	// that wakes a thread for each call, which costs more than it saves.
	busyCallers = 6
	// singleTime is how long batches go one at a time after the store has refused a connection.
	singleTime = 10 * time.Second
)

// ErrNotSent marks the failure of a call that cannot have reached the store.
var ErrNotSent = errors.New("not sent")

// ErrNoConnection is what Send returns if the store takes no further connection.
// The batch is then sent once more, when no other is under way.
var ErrNoConnection = fmt.Errorf("%w: the store takes no more connections", ErrNotSent)

var errQueueFull = fmt.Errorf("%w: too many calls are waiting for the store", ErrNotSent)

// Batcher gathers the calls that arrive together. It sends them at once, on the
// goroutine of the first, and does not wait for the replies to earlier batches.
// Only while Parallel batches are under way do further calls wait in a queue.
type Batcher[In, Out any] struct {
	// Send returns one result for each call, and returns by ctx's deadline.
	Send func(ctx context.Context, calls []In) ([]Out, error)
	// Timeout bounds each call, its time in the queue included.
	Timeout time.Duration
	// Parallel is how many batches may be under way.
	Parallel int
	// Breaker fails calls at once while the store is down.
	Breaker *Breaker

	callers atomic.Int64 // goroutines in Do

	mu          sync.Mutex
	open        *batch[In, Out] // the newest batch, until it is sent
	queue       []*batch[In, Out]
	senders     int             // goroutines that are sending a batch
	singleUntil time.Time       // until when there may be only one sender
	ctx         context.Context // shared by the batches that start before ctxStaleAt
	ctxStaleAt  time.Time
}

// batch is the calls of one round trip, and their results.
type batch[In, Out any] struct {
	calls    []In
	bytes    int
	ctx      context.Context // ends in time for the oldest call
	requeued bool            // it has once got no connection
	done     sync.WaitGroup
	results  []Out
	err      error
}

// Do makes one call, of about the given size in bytes.
func (b *Batcher[In, Out]) Do(call In, bytes int) (none Out, _ error) {
	if err := b.Breaker.Err(); err != nil {
		return none, err
	}
	callers := b.callers.Add(1)
	defer b.callers.Add(-1)
	current, index, leads := b.join(call, bytes)
	if current == nil {
		return none, errQueueFull
	}
	if leads {
		if callers >= busyCallers {
			// Requests that are ready to run go first, and add their calls to this batch.
			runtime.Gosched()
		}
		b.send(current)
		next := b.next()
		if next != nil {
			go b.drain(next) // the leader has its result, and must not wait for others'
		}
	}
	current.done.Wait()
	if current.err != nil {
		return none, current.err
	}
	return current.results[index], nil
}

// join adds a call to the open batch, or to a new one. If a new batch need not
// queue, the caller leads it, and must send it. A full queue gives no batch.
func (b *Batcher[In, Out]) join(call In, bytes int) (current *batch[In, Out], index int, leads bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	current = b.open
	if current == nil || len(current.calls) >= MaxCalls || current.bytes >= maxBytes {
		if len(b.queue) >= maxQueued {
			return nil, 0, false
		}
		current = &batch[In, Out]{ctx: b.context()}
		current.done.Add(1)
		b.open = current
		leads = b.senders < b.maxSenders()
		if leads {
			b.senders++
		} else {
			b.queue = append(b.queue, current)
		}
	}
	if len(current.calls) == 1 { // a lone call needs no more room, and a second is seldom the last
		current.calls = slices.Grow(current.calls, int(min(b.callers.Load()/4, MaxCalls)))
	}
	current.calls = append(current.calls, call)
	current.bytes += bytes
	return current, len(current.calls) - 1, leads
}

// maxSenders is how many batches may be under way now.
func (b *Batcher[In, Out]) maxSenders() int {
	if time.Until(b.singleUntil) > 0 {
		return 1
	}
	return b.Parallel
}

// context returns the deadline of a new batch. Batches that start at nearly the
// same time share one, since a timer for each would wake a thread for each.
func (b *Batcher[In, Out]) context() context.Context {
	if now := time.Now(); now.After(b.ctxStaleAt) {
		ctx, cancel := context.WithDeadline(context.Background(), now.Add(b.Timeout))
		context.AfterFunc(ctx, cancel) // not before its deadline: batches may still use it
		b.ctx = ctx
		b.ctxStaleAt = now.Add(b.Timeout / 32)
	}
	return b.ctx
}

// next takes the oldest batch from the queue. If there is none, or there are too
// many senders, the caller stops being one.
func (b *Batcher[In, Out]) next() *batch[In, Out] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 || b.senders > b.maxSenders() {
		b.senders--
		return nil
	}
	current := b.queue[0]
	b.queue[0] = nil
	b.queue = b.queue[1:]
	return current
}

// drain sends batches until the queue is empty.
func (b *Batcher[In, Out]) drain(current *batch[In, Out]) {
	for ; current != nil; current = b.next() {
		b.send(current)
	}
}

// send makes a batch's round trip and wakes its callers. Queued batches need no
// timer of their own, since every batch ahead of them has an earlier deadline.
func (b *Batcher[In, Out]) send(current *batch[In, Out]) {
	b.close(current)
	current.err = b.Breaker.Err()
	if current.err == nil && current.ctx.Err() != nil {
		current.err = errQueueFull
	}
	if current.err == nil {
		current.results, current.err = b.Send(current.ctx, current.calls)
		b.Breaker.Observe(current.err)
	}
	if errors.Is(current.err, ErrNoConnection) && !current.requeued {
		b.requeue(current)
		return
	}
	current.done.Done()
}

// close keeps further calls out of a batch.
func (b *Batcher[In, Out]) close(current *batch[In, Out]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == current {
		b.open = nil
	}
}

// requeue puts a batch that got no connection first in line for one that is open already.
func (b *Batcher[In, Out]) requeue(current *batch[In, Out]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	current.requeued = true
	b.queue = slices.Insert(b.queue, 0, current)
	b.singleUntil = time.Now().Add(singleTime)
}
