package redisclaims

import (
	"sync/atomic"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/wakeup"
)

// worker does passes of some work in the background, from when it is first woken until its store is stopped.
type worker struct {
	// pass returns how long the next one can wait if nothing wakes the worker.
	pass    func() time.Duration
	stopped func() bool
	// flush sends what is left. A request that outlives its config starts the worker again, for this alone.
	flush func() error

	running atomic.Bool
	woken   wakeup.Signal
}

func (s *Store) newWorker(pass func() time.Duration, flush func() error) *worker {
	return &worker{pass: pass, stopped: s.stopped, flush: flush, woken: wakeup.New()}
}

// wake has a pass start soon.
func (w *worker) wake() {
	if !w.running.Load() && w.running.CompareAndSwap(false, true) {
		go w.run()
	}
	w.woken.Send()
}

func (w *worker) run() {
	for !w.stopped() {
		wait := w.pass()
		time.Sleep(passPause)
		w.woken.Wait(wait)
	}
	w.running.Store(false)
	_ = w.flush() // the search for strays makes up for what is lost
}
