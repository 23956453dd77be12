package clicklimit

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

const (
	// verdictTime is how long a request waits to learn whether those ahead of it count.
	verdictTime = 5 * time.Second
	firstRetry  = 4 * time.Millisecond
	lastRetry   = 100 * time.Millisecond
)

// charge takes the request's cost from its budget, or says why it cannot.
func (c *click) charge() *problem.Problem {
	if p := c.completeRequest(); p != nil {
		return p
	}
	if p := c.checkBan(); p != nil {
		return p
	}
	err := c.take()
	if c.decision.Verdict == limiter.Unsettled && !c.DryRun {
		err = c.awaitVerdict()
	}
	switch {
	case err != nil && c.OnError == exchange.Allow:
		return nil
	case err != nil:
		return problem.OfStoreError(err)
	}

	switch d := &c.decision; d.Verdict {
	case limiter.Pass:
		c.charged = true
		return nil
	case limiter.Busy:
		return &problem.Problem{Reason: problem.TooManyAtOnce, Wait: time.Second}
	case limiter.Unsettled:
		return &problem.Problem{Reason: problem.Limited, Wait: time.Second}
	case limiter.Banned, limiter.NewlyBanned:
		d.Remaining, d.Reset = 0, d.Wait
		return &problem.Problem{Reason: problem.Banned, Wait: d.Wait}
	default:
		return &problem.Problem{Reason: problem.Limited, Wait: max(d.Wait, 1)}
	}
}

// completeRequest fills in the limits and the cost that differ between requests.
func (c *click) completeRequest() *problem.Problem {
	r := &c.request
	r.Client = c.ClientIP()
	if c.Policy.Provisional || c.Policy.MaxConcurrent > 0 {
		r.Ticket = rand.Uint64()
	}
	var ok bool
	r.Cost, ok = c.resolve("cost", c.Cost)
	if c.limitsVary {
		r.Windows = slices.Clone(r.Windows)
		for i := 0; ok && i < len(r.Windows); i++ {
			r.Windows[i].Limit, ok = c.resolve("limit", c.Limits[i].N)
		}
	}
	if !ok {
		return &problem.Problem{Reason: problem.AmountUnusable}
	}
	for i, window := range r.Windows {
		if window.Limit < max(1, r.Cost) {
			c.decision.Window = i
			return &problem.Problem{Reason: problem.CostOverLimit}
		}
	}
	return nil
}

// take asks the store, and this node's own if that one fails.
func (c *click) take() error {
	err := c.takeFrom(c.store)
	if err != nil && c.fallback != nil {
		return c.takeFrom(c.fallback)
	}
	return err
}

func (c *click) takeFrom(store *Store) error {
	c.decidedBy = store
	return store.call(func(ctx context.Context) (err error) {
		c.decision, err = store.Take(ctx, c.request)
		return err
	})
}

// awaitVerdict asks again while the budget is full of charges that count_on may
// refund, so that good requests in parallel are neither refused nor banned.
func (c *click) awaitVerdict() (err error) {
	end := time.Now().Add(verdictTime)
	for pause := firstRetry; err == nil && c.decision.Verdict == limiter.Unsettled; pause = min(2*pause, lastRetry) {
		mayGoOn := time.Now().Before(end) && c.hold(pause/2+rand.N(pause/2))
		if !mayGoOn {
			break
		}
		err = c.take()
	}
	return err
}

// settle refunds the charge or frees the slot, if the store can. It is not tried
// again: a charge that stays, or a slot that lapses, errs on the strict side.
func (c *click) settle(settlement limiter.Settlement) {
	store, ok := c.decidedBy.Limiter.(limiter.PolicyLimiter)
	if !ok {
		return
	}
	settlement.Refund = settlement.Refund && c.charged
	settlement.ChargedAt = c.decision.ChargedAt
	c.charged = c.charged && !settlement.Refund
	_ = c.decidedBy.call(func(ctx context.Context) error { return store.Settle(ctx, c.request, settlement) })
}
