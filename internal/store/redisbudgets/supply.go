package redisbudgets

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/store/periods"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

const (
	// A supply ends when fewer than minRequests have come between two orders, and takes no
	// allotment that covers fewer than twice as many. An order would cost more than it saves.
	minRequests = 4
	// An order asks for headroom times what was spent since the one before. The next is due when half
	// of the allotment's size or life is used up, so the traffic can double before it runs short.
	headroom = 4
	// Allotments that could not be given back are tried again, for about as long as Redis lists them.
	retryPause = 100 * time.Millisecond
	maxRetries = 100
)

// demand is some requests, and their cost.
type demand struct{ requests, cost int64 }

func (d *demand) add(cost int64) {
	d.requests++
	d.cost += max(1, cost)
}

// supply keeps one busy budget in allotments. It orders the next in the background while the
// current one still lasts, so no request waits for it. One that finds none asks Redis as usual.
type supply struct {
	busy    *busyBudgets
	id      digest
	windows []limiter.Window
	// periods has the number of the period, for each window with a calendar.
	periods []int64

	// ordering is held during an order, so that there is one at a time. It is locked before mu.
	ordering sync.Mutex
	failures int

	mu sync.Mutex
	// current is being spent, and closed are those that wait to be given back.
	current allotment
	closed  []allotment
	// demand has come since the last order. Of its requests, allotted have passed from an allotment.
	demand   demand
	allotted int64
	// latest is the limiter.Request.Time of the latest request.
	latest time.Time
	// room is what Redis last told, with this node's allotments added and its later requests taken off.
	room room
	// next starts the next order. It is nil once it has been brought forward.
	next    timer
	stopped bool
}

// newSupply returns a supply for requests like r, which has passed with d.
func newSupply(busy *busyBudgets, id digest, r *limiter.Request, d *limiter.Decision, soFar demand) *supply {
	s := &supply{
		busy: busy, id: id, windows: slices.Clone(r.Windows), demand: soFar, latest: r.Time,
		room: room{window: d.Window, remaining: d.Remaining, reset: d.Reset},
	}
	_, calendar := periods.Split(r.Windows)
	for _, w := range calendar {
		s.periods = append(s.periods, w.Calendar.Period(r.Time))
	}
	return s
}

// serves reports whether a request has the supply's windows, and falls in its periods.
func (s *supply) serves(r *limiter.Request) bool {
	_, calendar := periods.Split(r.Windows)
	isIn := func(w limiter.Window, period int64) bool { return w.Calendar.Period(r.Time) == period }
	return slices.Equal(s.windows, r.Windows) && slices.EqualFunc(calendar, s.periods, isIn)
}

func (s *supply) start() { s.busy.afterFunc(0, s.renew) }

// spend passes a request if the current allotment covers it.
func (s *supply) spend(r *limiter.Request) (limiter.Decision, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := &s.current
	if a.left() < max(1, r.Cost) || a.isOver(s.busy.now()) {
		return limiter.Decision{}, false
	}
	a.spent += r.Cost
	s.allotted++
	if a.spent >= a.left() {
		s.hurry()
	}
	d := limiter.Decision{Verdict: limiter.Pass, ChargedAt: a.chargedAt}
	s.notePass(r, &d)
	return d, true
}

// noteMiss takes note of a request that Redis has passed, for want of an allotment.
func (s *supply) noteMiss(r *limiter.Request, d *limiter.Decision) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		s.notePass(r, d)
	}
}

// notePass counts a request, and tells it the room. Redis's own figure lacks what this node holds unspent.
func (s *supply) notePass(r *limiter.Request, d *limiter.Decision) {
	s.demand.add(r.Cost)
	s.latest = r.Time
	s.room.remaining -= r.Cost
	if s.room.remaining >= d.Remaining {
		d.Window, d.Remaining, d.Reset = s.room.window, s.room.remaining, s.room.reset
	}
}

// hurry starts the next order now, unless one is under way.
func (s *supply) hurry() {
	if s.next != nil && s.next.Stop() {
		s.start()
	}
	s.next = nil
}

// closeCurrent ends the spending of the current allotment.
func (s *supply) closeCurrent() {
	if s.current.size > 0 {
		s.closed = append(s.closed, s.current)
	}
	s.current = allotment{}
}

// stop ends the supply. What it holds goes back in the background.
func (s *supply) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		s.stopped = true
		s.closeCurrent()
		s.hurry()
	}
}

// giveBack ends the supply, and returns when Redis has answered.
func (s *supply) giveBack() {
	s.stop()
	s.renew()
}

// renew sends one order, and plans the next.
func (s *supply) renew() {
	s.ordering.Lock()
	defer s.ordering.Unlock()
	o := s.prepareOrder()
	var fresh allotment
	var left room
	var err error
	if o.wanted > 0 || len(o.givenBack) > 0 {
		fresh, left, err = s.busy.store.allot(s.id, s.windows, o)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	left.remaining += s.current.left()
	s.closeCurrent()
	s.current, s.room = fresh, left
	s.stopped = s.stopped || fresh.size == 0
	if s.stopped {
		s.closeCurrent()
	}
	if err != nil {
		s.failures++
		s.closed = append(s.closed, o.givenBack...) // Redis takes each back only once
		if o.wanted > 0 {
			s.closed = append(s.closed, allotment{ticket: o.ticket}) // only the reply may have been lost
		}
	}

	switch {
	case !s.stopped:
		s.next = s.busy.afterFunc(fresh.end.Sub(s.busy.now())/2, s.renew)
	case len(s.closed) == 0 || s.failures > maxRetries:
		s.busy.slots[s.id.slot()].supply.CompareAndSwap(s, nil)
	case err != nil:
		s.next = s.busy.afterFunc(retryPause, s.renew)
	default:
		s.start()
	}
}

// prepareOrder takes the closed allotments and the demand. It stops a supply whose budget has calmed down.
func (s *supply) prepareOrder() order {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		s.next.Stop()
		s.next = nil
	}
	if s.busy.count != nil {
		s.busy.count(float64(s.allotted))
	}
	o := order{time: s.latest}
	s.stopped = s.stopped || s.demand.requests < minRequests
	if s.stopped {
		s.closeCurrent()
	} else {
		o.ticket = rand.Uint64()
		o.wanted = headroom * s.demand.cost
		o.smallest = 2 * minRequests * (s.demand.cost / s.demand.requests)
	}
	o.givenBack = s.closed
	s.closed, s.demand, s.allotted = nil, demand{}, 0
	return o
}
