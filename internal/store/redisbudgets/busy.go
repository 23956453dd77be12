package redisbudgets

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// A budget is busy once busyPasses requests have passed on this node within one allotment's life.
const busyPasses = 16

// busyBudgets finds the budgets that are busy on this node, and gives each a supply of allotments.
// A budget that finds its slot taken by another only goes on asking Redis for each request.
type busyBudgets struct {
	store     *Store
	now       func() time.Time
	afterFunc func(time.Duration, func()) timer
	// count, if set, is told of the requests that have passed from allotments.
	count func(requests float64)

	retired atomic.Bool
	slots   [slotCount]busySlot
}

// timer is the part of a time.Timer that a test's clock can stand in for.
type timer interface{ Stop() bool }

func afterFunc(d time.Duration, f func()) timer { return time.AfterFunc(d, f) }

// busySlot counts the passes in a row of one budget, or holds the supply of one.
type busySlot struct {
	supply    atomic.Pointer[supply]
	recalling atomic.Bool

	mu     sync.Mutex
	id     digest
	since  time.Time
	passes demand
}

// canBeAllotted reports whether an allotment can serve a request exactly. Slots, provisional
// charges and the order of delayed requests are known only to Redis.
func canBeAllotted(r *limiter.Request) bool {
	return !hasTicket(r) && r.Policy.MaxDelay == 0 && len(r.Windows) > 0 && r.Windows[0].Limit > limiter.ExactLimit
}

// lifeOf returns the longest that an allotment can last under these windows.
func lifeOf(windows []limiter.Window) time.Duration {
	if windows[0].Calendar != nil {
		return maxLife
	}
	return min(maxLife, windows[0].Period/64)
}

// supplyOf returns a budget's supply, or nil.
func (b *busyBudgets) supplyOf(id digest) *supply {
	if s := b.slots[id.slot()].supply.Load(); s != nil && s.id == id {
		return s
	}
	return nil
}

// spend passes a request from its budget's allotment, if there is one that covers it.
func (b *busyBudgets) spend(id digest, r *limiter.Request) (limiter.Decision, bool) {
	if !canBeAllotted(r) {
		return limiter.Decision{}, false
	}
	if s := b.supplyOf(id); s != nil && s.serves(r) {
		return s.spend(r)
	}
	return limiter.Decision{}, false
}

// notePass takes note of a request that Redis has passed, and starts a supply if that makes its budget busy.
func (b *busyBudgets) notePass(id digest, r *limiter.Request, d *limiter.Decision, asked time.Time) {
	if !canBeAllotted(r) {
		return
	}
	slot := &b.slots[id.slot()]
	if s := slot.supply.Load(); s != nil {
		if s.id == id && s.serves(r) {
			s.noteMiss(r, d)
		}
		return
	}
	if d.Remaining/roomParts/busyPasses < max(1, r.Cost) {
		return
	}

	slot.mu.Lock()
	defer slot.mu.Unlock()
	if slot.id != id || asked.Sub(slot.since) > lifeOf(r.Windows) {
		slot.id, slot.since, slot.passes = id, asked, demand{}
	}
	slot.passes.add(r.Cost)
	if slot.passes.requests < busyPasses || b.retired.Load() {
		return
	}
	s := newSupply(b, id, r, d, slot.passes)
	slot.passes = demand{}
	if slot.supply.CompareAndSwap(nil, s) {
		s.start()
	}
}

// recall brings back a budget's allotments from all nodes, for a request that needs their room.
// That request asks again until they are back, so a recall that fails or is left out is made up for.
func (b *busyBudgets) recall(id digest) {
	b.stop(id)
	slot := &b.slots[id.slot()]
	if slot.recalling.CompareAndSwap(false, true) {
		b.afterFunc(0, func() {
			defer slot.recalling.Store(false)
			_ = b.store.recall(id)
		})
	}
}

// stop ends the spending of a budget's allotment, which then goes back in the background.
func (b *busyBudgets) stop(id digest) {
	if s := b.supplyOf(id); s != nil {
		s.stop()
	}
}

// giveBack is a stop that waits for Redis.
func (b *busyBudgets) giveBack(id digest) {
	if s := b.supplyOf(id); s != nil {
		s.giveBack()
	}
}

// retire gives back all allotments, and lets no new supply start.
func (b *busyBudgets) retire() {
	b.retired.Store(true)
	var group sync.WaitGroup
	for i := range b.slots {
		if s := b.slots[i].supply.Load(); s != nil {
			group.Go(s.giveBack)
		}
	}
	group.Wait()
}
