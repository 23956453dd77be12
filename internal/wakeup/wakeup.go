// Package wakeup ends the pause of a goroutine that works in the background.
package wakeup

import "time"

// Signal remembers one wakeup until it is waited for.
type Signal chan struct{}

// New returns a signal that has not been sent.
func New() Signal { return make(Signal, 1) }

// Send ends the current Wait, or else the next one. It never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns once the signal is sent, or after the pause.
func (s Signal) Wait(pause time.Duration) {
	select {
	case <-s:
	case <-time.After(pause):
	}
}
