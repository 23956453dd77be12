package claims

import (
	"context"
	"errors"
	"sync"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
)

// FallbackStore asks a shared store, and falls back on this node's own while that
// one fails. The local store also holds a copy of each claim that runs on this
// node, so that an outage does not let its duplicates in.
type FallbackStore struct {
	Shared, Local checker.Leaser

	// usingFallback holds the attempts that the local store alone has granted.
	usingFallback sync.Map
}

func attemptOf(claim checker.Claim) attempt { return attempt{id: claim.ID, owner: claim.Owner} }

// Claim implements checker.Leaser.
func (f *FallbackStore) Claim(ctx context.Context, claim checker.Claim) (checker.Record, error) {
	// What ran during an outage stays guarded after it.
	known, _ := f.Local.Inspect(ctx, claim.ID)
	if known.Left > 0 && known.State != checker.Unknown {
		return known, nil
	}
	if known.Left == 0 {
		record, err := f.Shared.Claim(ctx, claim)
		if record.HeldBy(claim) {
			_, _ = f.Local.Claim(ctx, claim) // the shared store guards it even if there is no room here
		}
		if err == nil || record.State != checker.None {
			return record, err
		}
	}
	record, err := f.Local.Claim(ctx, claim)
	if record.HeldBy(claim) {
		f.usingFallback.Store(attemptOf(claim), true)
	}
	return record, err
}

// Renew implements checker.Leaser.
func (f *FallbackStore) Renew(ctx context.Context, claim checker.Claim) (bool, error) {
	held, err := f.Local.Renew(ctx, claim)
	if _, isLocal := f.usingFallback.Load(attemptOf(claim)); isLocal {
		return held, err
	}
	return f.Shared.Renew(ctx, claim)
}

// Settle implements checker.Leaser. The local copy goes on guarding only if the
// shared store does not have the outcome.
func (f *FallbackStore) Settle(ctx context.Context, claim checker.Claim, outcome checker.Outcome) error {
	_, isLocal := f.usingFallback.LoadAndDelete(attemptOf(claim))
	if !isLocal {
		err := f.Shared.Settle(ctx, claim, outcome)
		if err == nil {
			outcome = checker.Outcome{State: outcome.State}
		}
	}
	return f.Local.Settle(ctx, claim, outcome)
}

// Inspect implements checker.Leaser. It prefers the shared store's record, unless the local one knows more.
func (f *FallbackStore) Inspect(ctx context.Context, id checker.ID) (checker.Record, error) {
	shared, err := f.Shared.Inspect(ctx, id)
	local, _ := f.Local.Inspect(ctx, id)
	// A claim that failed is released in the shared store, though it ran here.
	isTombstone := shared.State == checker.Released && shared.Owner == local.Owner
	knowsMore := shared.State == checker.None || isTombstone || shared.Left == 0 && local.Left > 0
	if local.State != checker.None && knowsMore {
		return local, nil
	}
	return shared, err
}

// Forget implements checker.Leaser.
func (f *FallbackStore) Forget(ctx context.Context, id checker.ID) (bool, error) {
	wasShared, sharedErr := f.Shared.Forget(ctx, id)
	wasLocal, localErr := f.Local.Forget(ctx, id)
	return wasShared || wasLocal, errors.Join(sharedErr, localErr)
}
