package claims

import (
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/wakeup"
)

const (
	firstPoll   = 10 * time.Millisecond
	slowestPoll = 200 * time.Millisecond
)

// Waiters lets duplicates wait for the request that they repeat. A process needs
// one, so that a request of an old config wakes duplicates of the new one. The
// zero value is ready to use.
type Waiters struct {
	count   atomic.Int64
	mu      sync.Mutex
	watches map[Target]*watch
	// woken has the starts of the ids that were woken lately, for duplicates that come to wait a moment too late.
	woken [256]atomic.Uint64
}

func (ws *Waiters) slotOf(id checker.ID) (slot *atomic.Uint64, start uint64) {
	return &ws.woken[id[len(id)-1]], binary.LittleEndian.Uint64(id[:])
}

// Target is a claim in a store.
type Target struct {
	StoreID string
	ID      checker.ID
}

// watch polls the store for all of this node's duplicates of one request.
type watch struct {
	waiters int
	woken   wakeup.Signal
	done    chan struct{}
	record  checker.Record
}

// Await returns the target's record once it is no longer running. It waits
// through failures of the store, until ctx ends.
func (ws *Waiters) Await(ctx context.Context, store checker.Leaser, target Target) (checker.Record, error) {
	w := ws.join(store, target)
	defer ws.leave(w)
	if slot, start := ws.slotOf(target.ID); slot.CompareAndSwap(start, 0) {
		w.woken.Send()
	}
	select {
	case <-w.done:
		return w.record, nil
	case <-ctx.Done():
		return checker.Record{}, ctx.Err()
	}
}

// Wake makes those who wait for a claim look at it now.
func (ws *Waiters) Wake(target Target) {
	slot, start := ws.slotOf(target.ID)
	slot.Store(start)
	if ws.count.Load() == 0 {
		return
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.watches[target]; w != nil {
		w.woken.Send()
	}
}

func (ws *Waiters) join(store checker.Leaser, target Target) *watch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.watches == nil {
		ws.watches = make(map[Target]*watch)
	}
	w := ws.watches[target]
	if w == nil {
		w = &watch{woken: wakeup.New(), done: make(chan struct{})}
		ws.watches[target] = w
		ws.count.Add(1)
		go ws.poll(store, target, w)
	}
	w.waiters++
	return w
}

func (ws *Waiters) leave(w *watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w.waiters--
}

// poll ends when the claim is no longer running, or nobody waits for it.
func (ws *Waiters) poll(store checker.Leaser, target Target, w *watch) {
	defer close(w.done)
	for pause, isOver := firstPoll, false; !isOver; pause = min(slowestPoll, pause+pause/2) {
		w.woken.Wait(pause)
		record, err := store.Inspect(context.Background(), target.ID)
		ws.mu.Lock()
		isOver = w.waiters == 0 || err == nil && record.State != checker.Running
		if isOver {
			w.record = record
			delete(ws.watches, target)
			ws.count.Add(-1)
		}
		ws.mu.Unlock()
	}
}
