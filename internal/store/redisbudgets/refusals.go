package redisbudgets

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// maxRefusalAge bounds how late this node learns of a reset or a refund on another.
const maxRefusalAge = 250 * time.Millisecond

// refusalCache holds recent refusals, which keeps a flood away from Redis: a
// request that does not fit now will
// not fit before its wait is over. Losing an entry only costs a round trip.
type refusalCache struct {
	now   func() time.Time
	slots [slotCount]atomic.Pointer[refusal]
}

// refusal is a request, and the decision that holds for equal ones until a time.
type refusal struct {
	id       digest
	windows  []limiter.Window
	cost     int64
	policy   limiter.Policy
	decision limiter.Decision
	answered time.Time
	until    time.Time
}

func (c *refusalCache) slot(id digest) *atomic.Pointer[refusal] { return &c.slots[id.slot()] }

// get returns the cached refusal of an equal request, with its times brought up to date.
func (c *refusalCache) get(id digest, r *limiter.Request) (limiter.Decision, bool) {
	known := c.slot(id).Load()
	if known == nil || known.id != id || known.cost != r.Cost ||
		known.policy != r.Policy || !slices.Equal(known.windows, r.Windows) {
		return limiter.Decision{}, false
	}
	now := c.now()
	d, age := known.decision, now.Sub(known.answered)
	d.Wait -= age
	d.Reset = max(0, d.Reset-age)
	return d, now.Before(known.until)
}

// put caches a decision if it is a refusal. Redis decided at some moment between
// asked and now. The entry's life counts from the first and the client's wait from
// the second, so nobody is refused for too long or told to come back too early.
func (c *refusalCache) put(id digest, r *limiter.Request, d limiter.Decision, asked time.Time) {
	switch d.Verdict {
	case limiter.NewlyBanned:
		d.Verdict = limiter.Banned
	case limiter.OverLimit, limiter.Banned:
	default:
		c.forget(id) // a smaller cost has passed, so the wait may have grown
		return
	}
	c.slot(id).Store(&refusal{
		id: id, windows: slices.Clone(r.Windows), cost: r.Cost, policy: r.Policy, decision: d,
		answered: c.now(), until: asked.Add(min(d.Wait-r.Policy.MaxDelay, maxRefusalAge)),
	})
}

func (c *refusalCache) forget(id digest) {
	if known := c.slot(id).Load(); known != nil && known.id == id {
		c.slot(id).CompareAndSwap(known, nil)
	}
}
