package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallsShareRoundTripsAndAFrozenStoreCostsOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var frozen atomic.Bool
		var trips atomic.Int64
		b := &Batcher[int, int]{Timeout: time.Second, Parallel: 2}
		b.Send = func(ctx context.Context, calls []int) ([]int, error) {
			trips.Add(1)
			if frozen.Load() {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			time.Sleep(time.Millisecond)
			return calls, nil
		}
		b.Breaker = &Breaker{Retired: func() bool { return false }, Probe: func() error {
			if frozen.Load() {
				return context.DeadlineExceeded
			}
			return nil
		}}
		flood := func() (failed int64, took time.Duration) {
			var failures atomic.Int64
			var group sync.WaitGroup
			start := time.Now()
			for i := range 1000 {
				group.Go(func() {
					if got, err := b.Do(i, 1); err != nil {
						failures.Add(1)
					} else if got != i {
						t.Errorf("call %d got the result of %d", i, got)
					}
				})
			}
			group.Wait()
			return failures.Load(), time.Since(start)
		}

		if failed, _ := flood(); failed > 0 || trips.Load() > 6 {
			t.Errorf("%d failed, in %d round trips", failed, trips.Load())
		}
		frozen.Store(true)
		for _, want := range []time.Duration{time.Second, 0} {
			if failed, took := flood(); failed != 1000 || took > want || took < want*31/32 {
				t.Errorf("%d failed after %v, want all after %v", failed, took, want)
			}
		}
		if _, err := b.Do(0, 1); !errors.Is(err, ErrNotSent) {
			t.Errorf("got %v", err)
		}
		frozen.Store(false)
		time.Sleep(2 * probePause)
		if failed, _ := flood(); failed > 0 {
			t.Errorf("%d failed after the store came back", failed)
		}
	})
}

// echoAfter returns a batcher to a store that answers after a round trip, on so many connections.
func echoAfter(roundTrip time.Duration, connections int64) *Batcher[int, int] {
	var open atomic.Int64
	send := func(_ context.Context, calls []int) ([]int, error) {
		defer open.Add(-1)
		if open.Add(1) > connections {
			return nil, ErrNoConnection
		}
		time.Sleep(roundTrip)
		return calls, nil
	}
	return &Batcher[int, int]{Send: send, Timeout: time.Second, Parallel: 16, Breaker: new(Breaker)}
}

// staggered makes calls a millisecond apart, and returns how long the slowest took.
func staggered(t *testing.T, b *Batcher[int, int], calls int) time.Duration {
	took := make([]time.Duration, calls)
	var group sync.WaitGroup
	for i := range calls {
		group.Go(func() {
			start := time.Now()
			if got, err := b.Do(i, 1); err != nil || got != i {
				t.Errorf("call %d got %d, %v", i, got, err)
			}
			took[i] = time.Since(start)
		})
		time.Sleep(time.Millisecond)
	}
	group.Wait()
	return slices.Max(took)
}

func TestNoCallWaitsForAnothersReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = 15 * time.Millisecond
		if slowest := staggered(t, echoAfter(roundTrip, 16), 100); slowest != roundTrip {
			t.Errorf("a call took %v, want one round trip", slowest)
		}
	})
}

func TestAStoreWithFewConnectionsFailsNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = 15 * time.Millisecond
		b := echoAfter(roundTrip, 3)
		staggered(t, b, 100)
		time.Sleep(singleTime)
		if slowest := staggered(t, b, 3); slowest != roundTrip {
			t.Errorf("later, a call took %v, want one round trip", slowest)
		}
		if _, err := echoAfter(roundTrip, 0).Do(0, 1); !errors.Is(err, ErrNotSent) {
			t.Errorf("with no connection at all, got %v", err)
		}
	})
}
