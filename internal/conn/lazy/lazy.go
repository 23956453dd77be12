// Package lazy holds a connection that opens at its first use and outlives
// its config for as long as requests still use it.
package lazy

import (
	"io"
	"sync"
	"time"
)

// idleTime is how long a retired connection stays open after its last use, so
// that a request's next call to the store need not dial again.
const idleTime = time.Second

// Handle counts the users of one connection. It is safe for concurrent use.
type Handle[T io.Closer] struct {
	open func() T

	mu      sync.Mutex
	value   T
	isOpen  bool
	users   int
	retired bool
	closer  *time.Timer
}

// New returns a handle that has opened nothing yet. open must not block.
func New[T io.Closer](open func() T) *Handle[T] { return &Handle[T]{open: open} }

// Acquire returns the connection, opening it if need be, even after Retire.
// Pair each call with Release.
func (h *Handle[T]) Acquire() T {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.isOpen {
		h.value, h.isOpen = h.open(), true
	}
	h.users++
	return h.value
}

// Release ends a use.
func (h *Handle[T]) Release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users--
	if !h.retired || h.users > 0 {
		return
	}
	if h.closer == nil {
		h.closer = time.AfterFunc(idleTime, h.Retire)
	}
	h.closer.Reset(idleTime)
}

// Retire says that no config uses the connection any more. It closes the
// connection now if it is unused, and from then on whenever it falls idle.
func (h *Handle[T]) Retire() {
	h.mu.Lock()
	h.retired = true
	value, idle := h.value, h.isOpen && h.users == 0
	if idle {
		h.isOpen = false
	}
	h.mu.Unlock()
	if idle {
		_ = value.Close() // nothing is in flight, so nothing can be lost
	}
}

// Retired reports whether Retire was called.
func (h *Handle[T]) Retired() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.retired
}
