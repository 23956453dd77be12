package testenv

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// SQLRelay stands for a database's host name. When the name moves, new connections
// go to the new server, and those that are open stay where they are.
type SQLRelay struct {
	Addr string

	target  atomic.Pointer[string]
	stalled atomic.Bool
	// budget is how many more bytes clients may send before the relay stalls, if it is positive.
	budget atomic.Int64
	ended  <-chan struct{}
}

// StartSQLRelay starts a relay to a server on this machine.
func StartSQLRelay(t testing.TB, target string) *SQLRelay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	r := &SQLRelay{Addr: listener.Addr().String(), ended: t.Context().Done()}
	r.Move(target)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(client)
		}
	}()
	return r
}

// Move sends new connections to another server.
func (r *SQLRelay) Move(target string) { r.target.Store(&target) }

// Stall passes nothing on until Resume, not even the end of a connection. New ones are still accepted.
func (r *SQLRelay) Stall() { r.stalled.Store(true) }

// StallAfter stalls once clients have sent about this many more bytes.
func (r *SQLRelay) StallAfter(bytes int64) { r.budget.Store(bytes) }

// Stalled reports whether the relay has stalled.
func (r *SQLRelay) Stalled() bool { return r.stalled.Load() }

// Resume undoes Stall.
func (r *SQLRelay) Resume() { r.stalled.Store(false) }

func (r *SQLRelay) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", *r.target.Load())
	if err != nil {
		return
	}
	var group sync.WaitGroup
	group.Go(func() { r.pass(client, server, &r.budget) })
	group.Go(func() { r.pass(server, client, new(atomic.Int64)) })
	group.Wait()
}

func (r *SQLRelay) pass(from, to net.Conn, budget *atomic.Int64) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if budget.Load() > 0 && budget.Add(-int64(n)) <= 0 {
			r.Stall()
		}
		for r.Stalled() {
			select {
			case <-r.ended:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}
