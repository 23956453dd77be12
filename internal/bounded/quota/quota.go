// Package quota bounds a resource that clients compete for, such as memory, so
// that one client cannot leave the others without any.
package quota

import (
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

// ShareCount is the number of shares. It is a power of two.
const ShareCount = 4096

// Share is the bucket that a client's use is counted in. Clients are hashed into
// a fixed number of buckets, so counting takes no memory for each client.
type Share = uint16

// ShareOf returns the bucket of a client address. It is the same on every
// node, and for a whole IPv6 /48, which one party may own.
func ShareOf(client string) Share {
	if strings.Contains(client, ":") {
		addr, err := netip.ParseAddr(client)
		if err == nil && !addr.Is4In6() {
			return Share(xxhash.Sum64(addr.AsSlice()[:6]) % ShareCount)
		}
	}
	return Share(xxhash.Sum64String(client) % ShareCount)
}

// Admits is the rule of every quota: three quarters of the capacity are open
// to anyone, and the last quarter only to clients that hold at most 1/64.
// used is the use of all clients and held that of the asking one. Both include
// the amount asked for.
func Admits(capacity, used, held int64) bool {
	return used <= Open(capacity) || (used <= capacity && held <= Small(capacity))
}

// Open returns the part of a capacity that anyone may use.
func Open(capacity int64) int64 { return capacity - capacity/4 }

// Small returns the most that a client may hold and still use the last quarter.
func Small(capacity int64) int64 { return capacity / 64 }

// Quota counts the use of one resource. It is safe for concurrent use.
type Quota struct {
	capacity atomic.Int64
	used     atomic.Int64
	shares   [ShareCount]atomic.Int64
}

// New returns an unused quota.
func New(capacity int64) *Quota {
	q := new(Quota)
	q.Resize(capacity)
	return q
}

// Resize sets the capacity. What is acquired stays acquired.
func (q *Quota) Resize(capacity int64) { q.capacity.Store(capacity) }

// Acquire reserves n units, or reports false if Admits refuses them.
func (q *Quota) Acquire(share Share, n int64) bool {
	used := q.used.Add(n)
	held := q.shares[share%ShareCount].Add(n)
	if Admits(q.capacity.Load(), used, held) {
		return true
	}
	q.Release(share, n)
	return false
}

// ForceAcquire reserves n units, even past the capacity.
func (q *Quota) ForceAcquire(share Share, n int64) {
	q.used.Add(n)
	q.shares[share%ShareCount].Add(n)
}

// Release returns units that were reserved.
func (q *Quota) Release(share Share, n int64) { q.ForceAcquire(share, -n) }

// Used returns the units reserved by all clients.
func (q *Quota) Used() int64 { return q.used.Load() }

// Held returns the units reserved by one client.
func (q *Quota) Held(share Share) int64 { return q.shares[share%ShareCount].Load() }

// Capacity returns the units that all clients together may reserve.
func (q *Quota) Capacity() int64 { return q.capacity.Load() }
