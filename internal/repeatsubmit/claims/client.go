// Package claims keeps the promises of repeat_submit on top of a store that can
// fail: it makes up for lost calls, falls back on this node, and lets duplicates wait.
package claims

import (
	"context"
	"errors"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/batch"
)

// tombstoneTTL is how long a failed claim is marked as released. It outlasts a
// claim that is still on its way in the network.
const tombstoneTTL = 2 * time.Minute

// Client is a checker.Leaser around a store. It gives each call a deadline,
// reports its result, and sends again the outcomes that the store did not confirm.
type Client struct {
	Store checker.Leaser
	// StoreID is the same for all clients of one store.
	StoreID string
	// Timeout is zero for a store that bounds its own calls.
	Timeout time.Duration
	Observe func(error)
	Retries *RetryQueue
}

// call runs one call to the store under the client's deadline.
func call[T any](ctx context.Context, c *Client, do func(context.Context) (T, error)) (T, error) {
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}
	result, err := do(ctx)
	c.Observe(err)
	return result, err
}

// Claim implements checker.Leaser. A claim that failed is released later, since
// it may have reached the store, where it would block the request's retry.
func (c *Client) Claim(ctx context.Context, claim checker.Claim) (checker.Record, error) {
	try := func(ctx context.Context) (checker.Record, error) { return c.Store.Claim(ctx, claim) }
	record, err := call(ctx, c, try)
	if err == nil && !record.HeldBy(claim) {
		// The record in the way may be one whose outcome this node has yet to send.
		wasPending := c.Retries.sendNow(attempt{store: c.StoreID, id: claim.ID, owner: record.Owner})
		if wasPending {
			record, err = call(ctx, c, try)
		}
	}
	mayHaveArrived := err != nil && !errors.Is(err, batch.ErrNotSent) && !errors.Is(err, checker.ErrFull)
	if mayHaveArrived && record.State == checker.None {
		c.Retries.add(c, claim, checker.Outcome{State: checker.Released, Keep: tombstoneTTL})
	}
	return record, err
}

// Renew implements checker.Leaser.
func (c *Client) Renew(ctx context.Context, claim checker.Claim) (bool, error) {
	return call(ctx, c, func(ctx context.Context) (bool, error) { return c.Store.Renew(ctx, claim) })
}

// Settle implements checker.Leaser. After an error the outcome is sent again in the background.
func (c *Client) Settle(ctx context.Context, claim checker.Claim, outcome checker.Outcome) error {
	err := c.settleOnce(ctx, claim, outcome)
	if err != nil {
		c.Retries.add(c, claim, outcome)
	}
	return err
}

func (c *Client) settleOnce(ctx context.Context, claim checker.Claim, outcome checker.Outcome) error {
	_, err := call(ctx, c, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, c.Store.Settle(ctx, claim, outcome)
	})
	return err
}

// Inspect implements checker.Leaser.
func (c *Client) Inspect(ctx context.Context, id checker.ID) (checker.Record, error) {
	return call(ctx, c, func(ctx context.Context) (checker.Record, error) { return c.Store.Inspect(ctx, id) })
}

// Forget implements checker.Leaser.
func (c *Client) Forget(ctx context.Context, id checker.ID) (bool, error) {
	return call(ctx, c, func(ctx context.Context) (bool, error) { return c.Store.Forget(ctx, id) })
}
