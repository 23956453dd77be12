// Package heartbeat calls a function at intervals while a request runs, to renew
// the request's lease in a store.
package heartbeat

import (
	"sync"
	"time"
)

// Beater is what a Heartbeat calls.
type Beater interface{ Beat() }

// Heartbeat makes the calls, or beats. It uses a timer and no goroutine, since
// most requests end before the first beat. Its zero value is ready for Start.
type Heartbeat struct {
	mu     sync.Mutex
	timer  *time.Timer
	period time.Duration
	beater Beater
}

// Start calls beater after period, and again that long after each call returns.
func (h *Heartbeat) Start(period time.Duration, beater Beater) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.period = period
	h.beater = beater
	h.timer = time.AfterFunc(period, h.beat)
}

func (h *Heartbeat) beat() {
	h.beater.Beat()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer != nil {
		h.timer.Reset(h.period)
	}
}

// Stop ends the beats, without waiting for one that is under way.
func (h *Heartbeat) Stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer != nil {
		h.timer.Stop()
		h.timer = nil
	}
}
