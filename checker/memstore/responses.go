package memstore

import (
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

// responseOverhead is the memory that a response needs besides its bytes.
const responseOverhead = 224

// responses are kept for each client in order of arrival, so that the oldest of
// whoever holds most can be dropped first.
type responses struct {
	quota   *quota.Quota
	dropped atomic.Int64

	mu      sync.Mutex
	byID    map[checker.ID]*list.Element
	holders holders
}

type response struct {
	id    checker.ID
	share quota.Share
	bytes []byte
}

func (r *response) size() int64 { return int64(cap(r.bytes)) + responseOverhead }

// acquire reserves memory for a client, and drops responses if that is needed.
func (rs *responses) acquire(share quota.Share, size int64) bool {
	for !rs.quota.Acquire(share, size) {
		if !rs.evictFor(share, size) {
			return false
		}
	}
	return true
}

// evictFor drops one response to make room for a client, if that is fair.
func (rs *responses) evictFor(share quota.Share, size int64) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	own := rs.holders.byShare[share]
	if own != nil {
		rs.holders.rank(own, rs.quota)
	}
	victim, most := rs.holders.largest(rs.quota)
	// A client that holds much gets no room at the cost of those who hold less.
	wanted := rs.quota.Held(share) + size
	capacity := rs.quota.Capacity()
	holdsLittle := quota.Admits(capacity, capacity, wanted)
	if most < wanted && !holdsLittle {
		victim = own
	}
	if victim == nil || size > quota.Open(capacity) {
		return false
	}
	rs.remove(victim.responses.Front())
	rs.dropped.Add(1)
	return true
}

func (rs *responses) put(id checker.ID, share quota.Share, bytes []byte) {
	r := &response{id, share, bytes}
	if !rs.acquire(share, r.size()) {
		rs.dropped.Add(1)
		return
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byID == nil {
		rs.byID = make(map[checker.ID]*list.Element)
	}
	holder := rs.holders.of(share)
	rs.byID[id] = holder.responses.PushBack(r)
	rs.holders.rank(holder, rs.quota)
}

func (rs *responses) get(id checker.ID) []byte {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if element := rs.byID[id]; element != nil {
		return element.Value.(*response).bytes
	}
	return nil
}

func (rs *responses) drop(id checker.ID) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if element := rs.byID[id]; element != nil {
		rs.remove(element)
	}
}

func (rs *responses) remove(element *list.Element) {
	r := element.Value.(*response)
	holder := rs.holders.byShare[r.share]
	holder.responses.Remove(element)
	if holder.responses.Len() == 0 {
		rs.holders.remove(holder)
	}
	delete(rs.byID, r.id)
	if len(rs.byID) == 0 {
		rs.byID, rs.holders = nil, holders{} // gives the maps' memory back
	}
	rs.quota.Release(r.share, r.size())
}
