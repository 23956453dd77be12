package claims

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/batch"
)

const (
	queueBytes = 64 << 20
	// pendingBytes is the memory of a pendingOutcome without its response.
	pendingBytes = 512

	firstRetryPause = 100 * time.Millisecond
	lastRetryPause  = 2 * time.Second
	retriesAtOnce   = 64
	// maxRetryAge is how long a store may stay away before its outcomes are given up.
	maxRetryAge = time.Hour

	// A large response is left out after a few tries, since it may be what the store cannot take.
	largeResponse     = 64 << 10
	triesWithResponse = 2
)

// RetryQueue holds outcomes that their stores have not confirmed. A claim whose
// outcome never arrives turns unknown, which is safe but blocks its retries.
// A process needs one queue, since a store may come back after a reload.
type RetryQueue struct {
	memory *quota.Quota

	mu      sync.Mutex
	pending map[attempt]*pendingOutcome
	running bool
}

// attempt is one owner's claim in one store.
type attempt struct {
	store string
	id    checker.ID
	owner uint64
}

type pendingOutcome struct {
	attempt
	client   *Client
	claim    checker.Claim
	outcome  checker.Outcome
	deadline time.Time
	// refusals counts the tries that may have failed because of the response.
	refusals atomic.Int64
}

// NewRetryQueue returns an empty queue. It needs no closing.
func NewRetryQueue() *RetryQueue {
	return &RetryQueue{memory: quota.New(queueBytes), pending: make(map[attempt]*pendingOutcome)}
}

func (p *pendingOutcome) share() quota.Share { return quota.ShareOf(p.claim.Client) }
func (p *pendingOutcome) size() int64        { return pendingBytes + int64(len(p.outcome.Response)) }

func (q *RetryQueue) add(client *Client, claim checker.Claim, outcome checker.Outcome) {
	p := &pendingOutcome{
		attempt:  attempt{store: client.StoreID, id: claim.ID, owner: claim.Owner},
		client:   client,
		claim:    claim,
		outcome:  outcome,
		deadline: time.Now().Add(min(maxRetryAge, tombstoneTTL+claim.Lease+claim.TTL)),
	}
	fits := q.memory.Acquire(p.share(), p.size())
	if !fits {
		p.outcome.Response = nil
		fits = q.memory.Acquire(p.share(), p.size())
	}
	if !fits {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.remove(q.pending[p.attempt])
	q.pending[p.attempt] = p
	if !q.running {
		q.running = true
		go q.run()
	}
}

// remove needs the lock.
func (q *RetryQueue) remove(p *pendingOutcome) {
	if p != nil && q.pending[p.attempt] == p {
		delete(q.pending, p.attempt)
		q.memory.Release(p.share(), p.size())
	}
}

// run sends until the queue is empty, with pauses that grow while it is not.
func (q *RetryQueue) run() {
	for pause := firstRetryPause; ; pause = min(2*pause, lastRetryPause) {
		q.Flush()
		q.mu.Lock()
		q.running = len(q.pending) > 0
		isEmpty := !q.running
		q.mu.Unlock()
		if isEmpty {
			return
		}
		time.Sleep(pause)
	}
}

// Flush sends outcomes for as long as the stores take them.
func (q *RetryQueue) Flush() {
	for progress := true; progress; {
		some := q.some()
		finished := make([]bool, len(some))
		var group sync.WaitGroup
		for i, p := range some {
			group.Go(func() { finished[i] = q.send(p) })
		}
		group.Wait()
		progress = slices.Contains(finished, true)
	}
}

// some returns a random few of the outcomes.
func (q *RetryQueue) some() (some []*pendingOutcome) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, p := range q.pending {
		some = append(some, p)
		if len(some) == retriesAtOnce {
			break
		}
	}
	return some
}

// send makes one try, and reports whether the outcome has left the queue.
func (q *RetryQueue) send(p *pendingOutcome) bool {
	outcome := p.outcome
	if p.refusals.Load() >= triesWithResponse {
		outcome.Response = nil
	}
	err := p.client.settleOnce(context.Background(), p.claim, outcome)
	if err != nil && time.Now().Before(p.deadline) {
		if errors.Is(err, checker.ErrFull) || !errors.Is(err, batch.ErrNotSent) && len(outcome.Response) > largeResponse {
			p.refusals.Add(1)
		}
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.remove(p)
	return true
}

// sendNow reports whether the outcome of an attempt was in the queue, and has now left it.
func (q *RetryQueue) sendNow(a attempt) bool {
	if q.memory.Used() == 0 {
		return false
	}
	q.mu.Lock()
	p := q.pending[a]
	q.mu.Unlock()
	return p != nil && q.send(p)
}
