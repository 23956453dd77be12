package memstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/entry"
)

const (
	// openOverhead is the memory that an open claim needs besides its entry and its label.
	openOverhead = 192
	// A map that has held more than this is given back once it is empty.
	smallMap = 256
)

// openClaims has a copy of each claim that is stuck or may become so. They are few
// beside the finished ones, which a listing therefore never reads.
type openClaims struct {
	quota  *quota.Quota
	shards [16]openShard
}

type openShard struct {
	sync.Mutex
	byID     map[checker.ID]openClaim
	hasGrown bool
}

type openClaim struct {
	entry.Entry
	label string
}

func (c *openClaim) size() int64 { return int64(len(c.label)) + openOverhead }

func (o *openClaims) lock(id checker.ID) *openShard {
	shard := &o.shards[int(id[len(id)-1])%len(o.shards)]
	shard.Lock()
	return shard
}

// put adds an id that is not there. Its claim has been admitted, so it takes its room in any case.
func (o *openClaims) put(id checker.ID, c openClaim) {
	o.quota.ForceAcquire(c.Share, c.size())
	shard := o.lock(id)
	defer shard.Unlock()
	if shard.byID == nil {
		shard.byID = make(map[checker.ID]openClaim)
	}
	shard.byID[id] = c
	shard.hasGrown = shard.hasGrown || len(shard.byID) > smallMap
}

// remove takes out an id that is there.
func (o *openClaims) remove(id checker.ID) {
	shard := o.lock(id)
	defer shard.Unlock()
	c := shard.byID[id]
	o.quota.Release(c.Share, c.size())
	delete(shard.byID, id)
	if shard.hasGrown && len(shard.byID) == 0 {
		shard.byID, shard.hasGrown = nil, false
	}
}

func (o *openClaims) label(id checker.ID) string {
	shard := o.lock(id)
	defer shard.Unlock()
	return shard.byID[id].label
}

// ListStuck implements checker.Lister. The claims that expire first come first.
func (s *Store) ListStuck(_ context.Context, after checker.Position, n int) (checker.Page, error) {
	var first []checker.StuckClaim
	for i := range s.open.shards {
		first = s.open.shards[i].merge(first, after, n, s.entries.Now())
	}
	return checker.Page{Claims: first}, nil
}

// merge adds the shard's stuck claims behind a position to a sorted list, and keeps the first n.
func (shard *openShard) merge(list []checker.StuckClaim, after checker.Position, n int, now time.Duration) []checker.StuckClaim {
	shard.Lock()
	defer shard.Unlock()
	for id, c := range shard.byID {
		position := checker.Position{Rank: int64(c.End), ID: id}
		isBeyond := len(list) == n && position.Compare(list[n-1].Position) > 0
		if isBeyond || position.Compare(after) <= 0 || !c.Record(now).IsStuck() {
			continue
		}
		stuck := checker.StuckClaim{Position: position, Record: c.Record(now)}
		stuck.Label = c.label
		at, _ := slices.BinarySearchFunc(list, position, checker.StuckClaim.Compare)
		list = slices.Insert(list, at, stuck)
		list = list[:min(len(list), n)]
	}
	return list
}
