package batch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

const probePause = 100 * time.Millisecond

// Breaker is a circuit breaker: once a store has failed to answer, calls fail
// at once instead of waiting for it. The breaker probes the store in the
// background, so no request pays for finding out that the store is back.
type Breaker struct {
	// Probe returns nil if the store answers in time.
	Probe func() error
	// Retired reports that probing should stop because no config uses the store.
	Retired func() bool

	down atomic.Pointer[error]
}

// Err returns why the store is down, or nil.
func (b *Breaker) Err() error {
	if err := b.down.Load(); err != nil {
		return *err
	}
	return nil
}

// Observe takes a call's result. Only a failed dial or a timeout opens the
// breaker, since an error that comes promptly costs the next caller nothing.
func (b *Breaker) Observe(err error) {
	if err == nil || !unreachable(err) {
		return
	}
	down := fmt.Errorf("%w: the store is down: %w", ErrNotSent, err)
	opened := b.down.CompareAndSwap(nil, &down)
	if opened {
		go b.probeUntilBack()
	}
}

func (b *Breaker) probeUntilBack() {
	for !b.Retired() && b.Probe() != nil {
		time.Sleep(probePause)
	}
	b.down.Store(nil)
}

func unreachable(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return true
	}
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, context.DeadlineExceeded)
}
