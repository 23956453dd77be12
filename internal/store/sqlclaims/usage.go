package sqlclaims

import (
	"maps"
	"slices"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

// What a claim and a response count against the cap, besides the response's own
// bytes: about the size of their rows and index entries.
const (
	claimBytes    = 256
	responseBytes = 128
)

// holding is the bytes of claims and of responses.
type holding struct{ claims, responses int64 }

func (h holding) plus(other holding) holding {
	return holding{h.claims + other.claims, h.responses + other.responses}
}

func (h holding) bytes() int64 { return h.claims + h.responses }

// usageByClient is what each client holds. Its zero value is empty.
type usageByClient struct {
	total   holding
	clients map[quota.Share]holding
}

func (u *usageByClient) add(share quota.Share, h holding) {
	if u.clients == nil {
		u.clients = make(map[quota.Share]holding)
	}
	u.clients[share] = u.clients[share].plus(h)
	u.total = u.total.plus(h)
}

// The marks of eviction, in sixteenths of the capacity. The first pair lies below the
// three quarters that are open to anyone, so that old responses go before new ones
// are refused. Only clients that hold little can take a store to the second pair.
const (
	evictAbove       = 11
	evictDownTo      = 10
	lastResortAbove  = 14
	lastResortDownTo = 13
)

func mark(capacity, sixteenths int64) int64 { return capacity / 16 * sixteenths }

// evictions returns how many bytes of responses each client has to give up.
//
// Those who hold most give up first. If a client fills the store with claims, which
// are never dropped, the others keep their responses and that client is refused.
// Only as a last resort do responses go whatever their clients hold besides.
func (u *usageByClient) evictions(used, capacity int64) map[quota.Share]int64 {
	excess := used - mark(capacity, evictDownTo)
	size := holding.bytes
	switch {
	case used <= mark(capacity, evictAbove):
		return nil
	case used > mark(capacity, lastResortAbove):
		excess = used - mark(capacity, lastResortDownTo)
		size = func(h holding) int64 { return h.responses }
	}
	var sizes []int64
	for h := range maps.Values(u.clients) {
		sizes = append(sizes, size(h))
	}
	limit := levelOff(sizes, excess)
	evictions := make(map[quota.Share]int64)
	for share, h := range u.clients {
		if over := min(h.responses, size(h)-limit); over > 0 {
			evictions[share] = over
		}
	}
	return evictions
}

// levelOff returns the highest limit at which cutting all sizes down to it frees excess.
func levelOff(sizes []int64, excess int64) int64 {
	slices.Sort(sizes)
	slices.Reverse(sizes)
	var sum int64
	for i, size := range sizes {
		sum += size
		limit := (sum - excess) / int64(i+1)
		if i+1 == len(sizes) || limit >= sizes[i+1] {
			return max(0, limit)
		}
	}
	return 0
}
