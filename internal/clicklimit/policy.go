package clicklimit

import (
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/spool"
	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// passWithPolicy passes on a charged request that may have to wait its turn
// (delay), holds a slot (max_concurrent), or depends on its answer (count_on, reset_on, cost).
func (c *click) passWithPolicy() (err error) {
	r := &reservation{click: c, holdsSlot: c.Policy.MaxConcurrent > 0, awaitsAnswer: c.Policy.Provisional || c.ResetOn.IsSet()}
	if r.holdsSlot || c.Policy.Provisional {
		r.heartbeat.Start(limiter.Lease/3, r)
		defer r.heartbeat.Stop()
	}
	if wait := c.decision.Wait; wait > 0 && !c.DryRun {
		turn := time.Now().Add(wait)
		if c.R.ProtoMajor == 1 { // net/http notices that a client has left only once its body is read
			var body spool.Body
			defer func() { c.FreeBody(&body, err) }()
			_ = c.SpoolBody(&body, spool.MemoryLimit, c.node.Bodies) // the rest, or the error, is the backend's to read
		}
		gotTurn := c.hold(time.Until(turn))
		if !gotTurn {
			c.settle(limiter.Settlement{Refund: true, Leave: true})
			c.decision.Remaining, c.decision.Reset = 0, wait
			return c.refuse(&problem.Problem{Reason: problem.Limited, Wait: wait})
		}
	}
	c.notePass()
	if !r.holdsSlot && !r.awaitsAnswer {
		return c.Pass()
	}
	return r.pass()
}

// hold waits, and reports false if there is no room to wait, the client leaves, or the process stops.
func (c *click) hold(d time.Duration) bool {
	share := quota.ShareOf(c.ClientIP())
	hasRoom := c.node.Held.Acquire(share, 1)
	if !hasRoom {
		return false
	}
	defer c.node.Held.Release(share, 1)
	select {
	case <-time.After(d):
		return true
	case <-c.ClientContext().Done():
	case <-c.node.Stopping:
	}
	return false
}
