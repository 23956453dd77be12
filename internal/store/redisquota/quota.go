// Package redisquota shares out the memory of a Redis among clients, so that one
// of them cannot fill a server that others depend on.
//
// Other nodes and other applications write to the same server, so no fixed capacity
// can be divided. Each rule instead compares what a client holds with what the server
// says is still free. The more a client takes, the less is free and the sooner it stops.
package redisquota

import (
	"errors"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
)

const (
	// A client gets no new entries while it holds more than entriesPerFree times the free
	// memory, unless that is under 1/smallHolder of the limit. Alone it stops at 7/8.
	entriesPerFree = 7
	smallHolder    = 64

	// Responses are dropped while they and the entries take more than responsesPerFree
	// times the free memory, so they go before any entry is refused. 1/responseReserve of
	// the limit is left to them even if another application has filled the server.
	responsesPerFree = 3
	responseReserve  = 16

	// A response is stored only if this many of its size would fit, which leaves room for
	// the other nodes' and for claims, until old responses have been dropped.
	responseMargin = 16

	// unknownReserve is what is left to responses on a full server that tells no limit.
	unknownReserve = 16 << 20

	// shareCount is how many buckets of clients are told apart.
	shareCount = 4096

	// readPause is how often the server is asked for its memory while it is written to,
	// and unknownPause how often if it has not told.
	readPause    = time.Second
	unknownPause = 10 * time.Second
)

// ErrHoldsTooMuch says why a client that is not admitted was refused.
var ErrHoldsTooMuch = errors.New("this client holds too much of Redis's memory")

// Server is the part of a redisconn.Conn that a Quota needs.
type Server interface {
	ReadMemory() (redisconn.Memory, error)
}

// Quota follows one store's use of a server. An entry is a claim or a budget, which is
// never dropped; a node counts those that it wrote itself. Responses can be dropped, and
// their store counts them for all nodes. A Quota is safe for concurrent use.
type Quota struct {
	server Server
	// held is the bytes of each client's entries, and allowance the most that admits another.
	held      [shareCount]atomic.Int64
	allowance atomic.Int64

	mu      sync.Mutex
	memory  redisconn.Memory
	readAt  time.Time
	reading bool
	// written is the bytes that this node has added since memory was read.
	written   int64
	entries   int64
	responses int64
	// expiries holds, for each second of Unix time, the bytes that clients then stop holding.
	expiries map[int64]map[quota.Share]int64
	// wasFull says that the server has refused a write since the last call of Excess.
	wasFull bool
}

// New returns a quota that admits everything until the server has told its limit.
func New(server Server) *Quota {
	q := &Quota{server: server, expiries: make(map[int64]map[quota.Share]int64)}
	q.allowance.Store(math.MaxInt64)
	return q
}

// Admits reports whether a client may have another entry.
func (q *Quota) Admits(share quota.Share) bool {
	if q.held[share%shareCount].Load() <= q.allowance.Load() {
		return true
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.readIfDue() // a client that is refused writes nothing, so nothing else would
	return false
}

// AddEntry counts an entry that was written, until its lifetime is over.
func (q *Quota) AddEntry(share quota.Share, bytes int64, lifetime time.Duration) {
	// Rounding leaves only a few dozen times of expiry for each lifetime in use.
	grain := int64(1) << bits.Len64(uint64(lifetime/time.Second)/16)
	expiry := (time.Now().Add(lifetime).Unix()/grain + 1) * grain
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.expiries[expiry] == nil {
		q.expiries[expiry] = make(map[quota.Share]int64)
	}
	q.expiries[expiry][share] += bytes
	q.held[share%shareCount].Add(bytes)
	q.entries += bytes
	q.wrote(bytes)
}

// AdmitResponse reports whether there is room for a response, and if so counts it as written.
func (q *Quota) AdmitResponse(bytes int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.memory.Limit > 0 && bytes*responseMargin > q.free() {
		q.readIfDue()
		return false
	}
	q.wrote(bytes)
	return true
}

// Refused notes that the server refused a write because it is full.
func (q *Quota) Refused() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.wasFull = true
	q.readIfDue()
}

// Excess takes the bytes of all nodes' responses, and returns how many should be dropped.
func (q *Quota) Excess(responses int64) int64 {
	q.mu.Lock()
	q.responses = responses
	wasFull := q.wasFull
	q.wasFull = false
	suspected := q.excess()
	q.mu.Unlock()
	if suspected <= 0 && !wasFull {
		return 0
	}

	q.read() // another node may have made room already
	q.mu.Lock()
	defer q.mu.Unlock()
	// Only a refusal shows that a server is full if it tells no limit, or has nothing left to evict.
	if wasFull && (q.memory.Limit == 0 || q.memory.Evicts) {
		return max(0, min(responses/4, responses-q.reserve()))
	}
	return max(0, q.excess())
}

// Usage returns how much of the server's limit is taken, as of the last write. Both are
// 0 if it tells none. Keys that the server would evict to make room count as free.
func (q *Quota) Usage() (used, limit int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.memory.Limit == 0 {
		return 0, 0
	}
	if q.memory.Evicts { // a full cache is the normal state, so only this store's part counts
		return q.entries + q.responses, q.entries + q.responses + max(1, q.free())
	}
	return q.memory.Limit - q.free(), q.memory.Limit
}

// Limit returns the server's limit, or 0 while that is not known.
func (q *Quota) Limit() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.readIfDue()
	return q.memory.Limit
}

// free returns the bytes that can still be written. A server that evicts is normally
// full of cached data, which gives way; there the store may grow to half of the limit.
func (q *Quota) free() int64 {
	free := q.memory.Limit - q.memory.Used - q.written
	if q.memory.Evicts {
		return max(free, q.memory.Limit/2-q.entries-q.responses)
	}
	return free
}

func (q *Quota) reserve() int64 {
	if q.memory.Limit == 0 {
		return unknownReserve
	}
	return max(q.memory.Limit, q.memory.Used) / responseReserve
}

// excess allows for the fact that each dropped byte becomes a free one.
func (q *Quota) excess() int64 {
	if q.memory.Limit == 0 {
		return 0
	}
	keep := (responsesPerFree*(q.free()+q.responses) - q.entries) / (responsesPerFree + 1)
	return q.responses - max(keep, q.reserve())
}

func (q *Quota) wrote(bytes int64) {
	q.written += bytes
	q.setAllowance()
	q.readIfDue()
}

func (q *Quota) setAllowance() {
	if q.memory.Limit == 0 {
		q.allowance.Store(math.MaxInt64)
		return
	}
	q.allowance.Store(max(entriesPerFree*q.free(), q.memory.Limit/smallHolder))
}

// readIfDue asks the server in the background: each second, and sooner if it fills fast.
func (q *Quota) readIfDue() {
	fillsFast := q.memory.Limit > 0 && q.written > max(q.free(), q.memory.Limit/smallHolder)/8
	pause := readPause
	if q.memory.Limit == 0 {
		pause = unknownPause
	}
	if q.reading || time.Since(q.readAt) < pause && !fillsFast {
		return
	}
	q.reading = true
	go func() {
		q.read()
		q.mu.Lock()
		defer q.mu.Unlock()
		q.reading = false
	}()
}

// read asks the server for its memory, and stops counting the entries that have expired.
func (q *Quota) read() {
	memory, err := q.server.ReadMemory()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.readAt = time.Now()
	if err == nil { // an outage is reported by the calls that fail
		q.memory = memory
	}
	q.written = 0
	for expiry, clients := range q.expiries {
		if expiry > q.readAt.Unix() {
			continue
		}
		for share, bytes := range clients {
			q.held[share%shareCount].Add(-bytes)
			q.entries -= bytes
		}
		delete(q.expiries, expiry)
	}
	q.setAllowance()
}
