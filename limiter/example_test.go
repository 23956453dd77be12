package limiter_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
	"github.com/caddyrequestguard/caddy-requestguard/limiter/limitertest"
)

// stamps is a small store. For each budget and user it lists one time for each
// unit of cost, oldest first. A store for real use must also remove old times,
// and bound their number.
type stamps struct {
	mu    sync.Mutex
	times map[[2]string][]time.Time
}

func newStamps() *stamps { return &stamps{times: make(map[[2]string][]time.Time)} }

// Take implements limiter.Limiter. The lock makes deciding and charging one step.
func (s *stamps) Take(_ context.Context, r limiter.Request) (limiter.Decision, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key, now := [2]string{r.Budget, r.User}, time.Now()
	var d limiter.Decision
	for i, w := range r.Windows {
		inWindow := s.times[key]
		for len(inWindow) > 0 && now.Sub(inWindow[0]) >= w.Period {
			inWindow = inWindow[1:]
		}
		remaining := w.Limit - int64(len(inWindow))
		if i == 0 || remaining < d.Remaining {
			d.Window, d.Remaining, d.Reset = i, max(0, remaining), w.Period
		}
		if lacking := r.Cost - remaining; lacking > 0 { // that many of the oldest must leave the window
			d.Wait = max(d.Wait, inWindow[lacking-1].Add(w.Period).Sub(now))
		}
	}
	if d.Wait > 0 {
		d.Verdict, d.Reset = limiter.OverLimit, d.Wait
		return d, nil
	}
	for range r.Cost {
		s.times[key] = append(s.times[key], now)
	}
	d.Verdict = limiter.Pass
	d.Remaining -= r.Cost
	return d, nil
}

// The suite checks a store against the contract. Under synctest its sleeps take no time.
func TestStampsKeepTheContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limitertest.Limiter(t, newStamps(), limitertest.Clock{Advance: time.Sleep, Unit: time.Second})
	})
}

// A store needs one method. The source of this example also has its test, which
// is one call to package limitertest.
func ExampleLimiter() {
	var store limiter.Limiter = newStamps()
	twoAnHour := []limiter.Window{{Limit: 2, Period: time.Hour}}
	for range 3 {
		d, err := store.Take(context.Background(), limiter.Request{Budget: "api", User: "ann", Windows: twoAnHour, Cost: 1})
		fmt.Println(d.Verdict == limiter.Pass, d.Remaining, err)
	}
	// Output:
	// true 1 <nil>
	// true 0 <nil>
	// false 0 <nil>
}
