package records

import (
	"slices"
	"strings"
	"sync"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/flat"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

// pending holds the counts that are not part of a batch yet. Its shards have a
// lock each, so that requests seldom wait for one another.
type pending struct {
	memory *quota.Quota
	shards [64]pendingShard
}

type pendingShard struct {
	sync.Mutex
	// rows count all requests, and targets those with a target once more.
	rows    flat.Table[pendingRow]
	targets map[targetKey]*Row
	// minutes are those that the rows have. There are many only while the store is down.
	minutes []Minute
	_       [40]byte // one shard to two cache lines
}

// pendingRow is one minute of a user, and the client that its memory is counted against.
type pendingRow struct {
	user   string
	minute Minute
	Counts
	share quota.Share
}

// targetKey names one target within the pendingRow that has the key row.
type targetKey struct {
	row    flat.Key
	target string
}

// rowBytes returns the memory that a row takes, with its part of its table's empty slots.
func rowBytes(name string) int64 { return 112 + int64(len(name)) }

// lock locks and returns a user's shard, and the key whose parts are the user's minutes.
func (p *pending) lock(user string) (*pendingShard, flat.Key) {
	key := flat.KeyOf("", user)
	shard := &p.shards[key.Shard(uint64(len(p.shards)))]
	shard.Lock()
	return shard, key
}

// add reports false if the counts need memory, and the client may have no more.
func (p *pending) add(r Row, client string) bool {
	shard, key := p.lock(r.User)
	defer shard.Unlock()
	key = key.Part(uint64(r.Minute))
	row := shard.rows.Find(key)
	if row == nil {
		share := quota.ShareOf(client)
		if !p.memory.Acquire(share, rowBytes(r.User)) {
			return false
		}
		row = shard.rows.Insert(key)
		// The name may be a slice of a large header, which would stay in memory.
		*row = pendingRow{user: strings.Clone(r.User), minute: r.Minute, share: share}
		if at, known := slices.BinarySearch(shard.minutes, r.Minute); !known {
			shard.minutes = slices.Insert(shard.minutes, at, r.Minute)
		}
	}
	row.Add(r.Counts)
	if r.Target != "" && r.Counts != (Counts{}) {
		r.User = row.user
		p.addToTarget(shard, key, r, client)
	}
	return true
}

// addToTarget does nothing if there is no memory, and the requests then count without their target.
func (p *pending) addToTarget(shard *pendingShard, row flat.Key, r Row, client string) {
	if known := shard.targets[targetKey{row, r.Target}]; known != nil {
		known.Add(r.Counts)
		return
	}
	r.Share = quota.ShareOf(client)
	if !p.memory.Acquire(r.Share, rowBytes(r.Target)) {
		return
	}
	if shard.targets == nil {
		shard.targets = make(map[targetKey]*Row)
	}
	r.Target = strings.Clone(r.Target)
	shard.targets[targetKey{row, r.Target}] = new(r)
}

func (p *pending) total(user string) (sum Counts) {
	shard, key := p.lock(user)
	defer shard.Unlock()
	for _, minute := range shard.minutes {
		if row := shard.rows.Find(key.Part(uint64(minute))); row != nil {
			sum.Add(row.Counts)
		}
	}
	return sum
}

// drain returns all counts, each request in one row, and forgets them.
func (p *pending) drain() (rows []Row) {
	for i := range p.shards {
		shard := &p.shards[i]
		shard.Lock()
		drained, targets := shard.rows, shard.targets
		shard.rows, shard.targets, shard.minutes = drained.Successor(), nil, nil
		shard.Unlock()
		hasTargets := make(map[flat.Key]bool)
		for key, row := range targets {
			rows = append(rows, *row)
			drained.Find(key.row).Add(row.Negated())
			hasTargets[key.row] = true
			p.memory.Release(row.Share, rowBytes(row.Target))
		}
		for key, row := range drained.All() {
			if row.Counts != (Counts{}) || !hasTargets[key] {
				rows = append(rows, Row{User: row.user, Minute: row.minute, Counts: row.Counts})
			}
			p.memory.Release(row.share, rowBytes(row.user))
		}
	}
	return rows
}

func (p *pending) empty() bool {
	rows := 0
	for i := range p.shards {
		p.shards[i].Lock()
		rows += p.shards[i].rows.Len()
		p.shards[i].Unlock()
	}
	return rows == 0
}
