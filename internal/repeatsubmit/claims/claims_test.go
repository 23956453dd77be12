package claims

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/checker/checkertest"
	"github.com/caddyrequestguard/caddy-requestguard/checker/memstore"
)

func clientOf(store checker.Leaser) *Client {
	return &Client{Store: store, Observe: func(error) {}, Retries: NewRetryQueue()}
}

func TestAClientKeepsTheContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		checkertest.Leaser(t, clientOf(memstore.New(1<<24)), checkertest.Clock{Advance: time.Sleep, Unit: time.Second})
	})
}

// flaky loses the replies to claims, and refuses outcomes as refuse says.
type flaky struct {
	checker.Leaser
	losesReplies bool
	refuse       func(checker.Outcome) bool
	tries, bytes atomic.Int64
}

func (f *flaky) Claim(ctx context.Context, c checker.Claim) (checker.Record, error) {
	record, err := f.Leaser.Claim(ctx, c)
	if f.losesReplies {
		return checker.Record{}, errors.New("timeout")
	}
	return record, err
}

func (f *flaky) Settle(ctx context.Context, c checker.Claim, o checker.Outcome) error {
	f.tries.Add(1)
	f.bytes.Add(int64(len(o.Response)))
	if f.refuse != nil && f.refuse(o) {
		return errors.New("refused")
	}
	return f.Leaser.Settle(ctx, c, o)
}

var claim = checker.Claim{Owner: 1, Lease: time.Second, TTL: time.Hour}

func TestAClaimWhoseReplyWasLostDoesNotBlockItsRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &flaky{Leaser: memstore.New(1 << 20), losesReplies: true}
		client := clientOf(store)
		_, firstErr := client.Claim(t.Context(), claim)
		synctest.Wait()
		store.losesReplies = false
		retry := claim
		retry.Owner = 2
		if record, err := client.Claim(t.Context(), retry); firstErr == nil || !record.HeldBy(retry) {
			t.Errorf("the retry found %+v, %v", record, err)
		}
	})
}

func TestRetriesBackOffAndLeaveALargeResponseOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recovery := time.Now().Add(time.Minute)
		store := &flaky{Leaser: memstore.New(1 << 24), refuse: func(checker.Outcome) bool { return time.Now().Before(recovery) }}
		client := clientOf(store)
		_ = client.Settle(t.Context(), claim, checker.Outcome{State: checker.Done, Keep: time.Hour, Response: make([]byte, 1<<20)})
		time.Sleep(time.Minute + lastRetryPause)
		record, _ := client.Inspect(t.Context(), claim.ID)
		if record.State != checker.Done || store.tries.Load() > 40 || store.bytes.Load() > 3<<20 {
			t.Errorf("%v after %d tries with %d bytes", record.State, store.tries.Load(), store.bytes.Load())
		}
	})
}

func TestADuplicateThatJustMissesTheWakeUpDoesNotSleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waiters Waiters
		store, target := memstore.New(1<<20), Target{ID: checker.ID{1}}
		_ = store.Settle(t.Context(), checker.Claim{ID: target.ID}, checker.Outcome{State: checker.Done})
		waiters.Wake(target)
		began := time.Now()
		record, err := waiters.Await(t.Context(), store, target)
		if err != nil || record.State != checker.Done || time.Since(began) > 0 {
			t.Errorf("after %v the claim is %v: %v", time.Since(began), record.State, err)
		}
	})
}
