// Package entry holds the rules by which a stored claim changes its state. The
// memory and SQL stores apply them in Go; the Redis script has the same rules in Lua.
package entry

import (
	"context"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
)

// Entry is a stored claim. Times count from an epoch of the store's choice.
// It holds no pointer, so that the garbage collector skips tables of them.
type Entry struct {
	Proof checker.Proof
	Owner uint64
	// LeaseEnd is when a running claim turns unknown. For a settled claim it is the
	// earliest time to delete it, so that waiting duplicates can still read it.
	LeaseEnd time.Duration
	// End is when the claim stops guarding its id.
	End         time.Duration
	State       checker.State
	HasResponse bool
	// Share is the quota bucket of the client that created the entry.
	Share uint16
}

// KeptUntil returns when the entry can be deleted.
func (e *Entry) KeptUntil() time.Duration { return max(e.LeaseEnd, e.End) }

// IsOpen reports whether the entry is Unknown, or will be if its owner falls silent.
// A store keeps the labels of such entries, and can find them among the rest.
func (e *Entry) IsOpen() bool {
	return e.State == checker.Unknown || e.State == checker.Running && e.End > e.LeaseEnd
}

// Record returns the entry as callers see it, without its response.
func (e *Entry) Record(now time.Duration) checker.Record {
	if e.State == checker.None || now >= e.KeptUntil() {
		return checker.Record{}
	}
	r := checker.Record{State: e.State, Owner: e.Owner, Proof: e.Proof}
	if e.State == checker.Running && now >= e.LeaseEnd {
		r.State = checker.Unknown
	}
	if e.State != checker.Released {
		r.Left = max(0, e.End-now)
	}
	return r
}

// Verb names a method of checker.Lister. The Redis script knows these letters.
type Verb byte

// The verbs of a Step.
const (
	Claim   Verb = 'c'
	Renew   Verb = 'r'
	Settle  Verb = 's'
	Inspect Verb = 'i'
	Forget  Verb = 'f'
	Confirm Verb = 'd'
)

// Step is one call to a store.
type Step struct {
	Verb    Verb
	Claim   checker.Claim
	Outcome checker.Outcome
}

// Result is a store's answer to a Step.
type Result struct {
	// Changed reports that the step wrote the entry.
	Changed bool
	// Record is the entry as it stands, for a Claim or Inspect that left it alone.
	Record checker.Record
}

// Apply applies a step to the entry, and reports whether that changed the entry.
func (e *Entry) Apply(step *Step, now time.Duration) bool {
	c := &step.Claim
	record := e.Record(now)
	mine := record.State != checker.None && e.Owner == c.Owner
	allowed := record.State == checker.None || mine && e.State == checker.Running
	switch step.Verb {
	case Inspect:
		return false
	case Forget:
		if record.Left == 0 {
			return false
		}
		// The entry outlasts the lease, so that its owner's next renewal finds it.
		e.State, e.HasResponse = checker.Released, false
		e.LeaseEnd, e.End = max(e.LeaseEnd, now+checker.Linger), now
		return true
	case Confirm:
		if !mine || !record.IsStuck() {
			return false
		}
		e.State, e.HasResponse, e.LeaseEnd = checker.Done, false, now+checker.Linger
		return true
	case Claim:
		retries := c.RetryUnknown && record.State == checker.Unknown && e.Proof == c.Proof
		allowed = allowed || !mine && (record.Left == 0 || retries)
	case Renew, Settle:
	}
	if !allowed {
		return false
	}
	*e = Entry{State: checker.Running, Owner: c.Owner, Proof: c.Proof, Share: e.Share}
	e.LeaseEnd, e.End = now+c.Lease, now+c.Lease+c.TTL
	if step.Verb == Settle {
		e.State, e.HasResponse = step.Outcome.State, len(step.Outcome.Response) > 0
		e.LeaseEnd, e.End = now+checker.Linger, now+step.Outcome.Keep
	}
	return true
}

// Replays reports whether the answer to a step that changed nothing includes the response.
func (e *Entry) Replays(step *Step, now time.Duration) bool {
	return e.HasResponse && step.Reads() && e.Record(now).State == checker.Done
}

// Steps makes a checker.Replayer of the one function that a store provides.
type Steps func(ctx context.Context, step Step) (Result, error)

// Claim implements checker.Leaser.
func (do Steps) Claim(ctx context.Context, c checker.Claim) (checker.Record, error) {
	result, err := do(ctx, Step{Verb: Claim, Claim: c})
	if result.Changed {
		return checker.Record{State: checker.Running, Owner: c.Owner, Proof: c.Proof, Left: c.Lease + c.TTL}, err
	}
	return result.Record, err
}

// Renew implements checker.Leaser.
func (do Steps) Renew(ctx context.Context, c checker.Claim) (bool, error) {
	result, err := do(ctx, Step{Verb: Renew, Claim: c})
	return result.Changed, err
}

// Settle implements checker.Leaser.
func (do Steps) Settle(ctx context.Context, c checker.Claim, o checker.Outcome) error {
	_, err := do(ctx, Step{Verb: Settle, Claim: c, Outcome: o})
	return err
}

// Inspect implements checker.Leaser.
func (do Steps) Inspect(ctx context.Context, id checker.ID) (checker.Record, error) {
	result, err := do(ctx, Step{Verb: Inspect, Claim: checker.Claim{ID: id}})
	return result.Record, err
}

// Forget implements checker.Leaser.
func (do Steps) Forget(ctx context.Context, id checker.ID) (bool, error) {
	result, err := do(ctx, Step{Verb: Forget, Claim: checker.Claim{ID: id}})
	return result.Changed, err
}

// Confirm implements checker.Lister.
func (do Steps) Confirm(ctx context.Context, id checker.ID, owner uint64) (bool, error) {
	result, err := do(ctx, Step{Verb: Confirm, Claim: checker.Claim{ID: id, Owner: owner}})
	return result.Changed, err
}

// KeepsResponses implements checker.Replayer.
func (Steps) KeepsResponses() {}

// Reads reports whether the step returns the stored record when it changes nothing.
func (s *Step) Reads() bool { return s.Verb == Claim || s.Verb == Inspect }
