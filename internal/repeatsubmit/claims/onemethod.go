package claims

import (
	"context"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
)

// OneMethod makes a checker.Leaser of a checker.Checker: a request is guarded
// for its TTL from its arrival. A claim without a TTL, which the Checker cannot
// serve, is guarded on this node while it runs.
type OneMethod struct {
	Checker checker.Checker
	// Leaser is this node's own store.
	checker.Leaser
}

// Claim implements checker.Leaser.
func (o OneMethod) Claim(ctx context.Context, c checker.Claim) (checker.Record, error) {
	if c.TTL == 0 {
		return o.Leaser.Claim(ctx, c)
	}
	duplicate, err := o.Checker.IsDuplicate(ctx, c.ID, c.TTL)
	if err != nil {
		return checker.Record{}, err
	}
	record := checker.Record{State: checker.Running, Owner: c.Owner, Proof: c.Proof, Left: c.TTL}
	if duplicate {
		record.State = checker.Done
	}
	return record, nil
}

// Renew implements checker.Leaser.
func (o OneMethod) Renew(ctx context.Context, c checker.Claim) (bool, error) {
	if c.TTL == 0 {
		return o.Leaser.Renew(ctx, c)
	}
	return true, nil
}

// Settle implements checker.Leaser.
func (o OneMethod) Settle(ctx context.Context, c checker.Claim, outcome checker.Outcome) error {
	if c.TTL == 0 {
		return o.Leaser.Settle(ctx, c, outcome)
	}
	return nil
}
