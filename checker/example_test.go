package checker_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/checker/checkertest"
)

// deadlines is a small store: a map from each ID to the end of its time. A store
// for real use must also remove old entries, and bound their number.
type deadlines struct {
	mu  sync.Mutex
	end map[checker.ID]time.Time
}

func newDeadlines() *deadlines { return &deadlines{end: make(map[checker.ID]time.Time)} }

// IsDuplicate implements checker.Checker. The lock makes looking and remembering one step.
func (d *deadlines) IsDuplicate(_ context.Context, id checker.ID, ttl time.Duration) (bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Now().Before(d.end[id]) {
		return true, nil
	}
	d.end[id] = time.Now().Add(ttl)
	return false, nil
}

// The suite checks a store against the contract. Under synctest its sleeps take no time.
func TestDeadlinesKeepTheContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		checkertest.Checker(t, newDeadlines(), checkertest.Clock{Advance: time.Sleep, Unit: time.Second})
	})
}

// A store needs one method. The source of this example also has its test, which
// is one call to package checkertest.
func ExampleChecker() {
	var store checker.Checker = newDeadlines()
	for _, request := range []string{"order 1", "order 1", "order 2"} {
		duplicate, err := store.IsDuplicate(context.Background(), sha256.Sum256([]byte(request)), time.Minute)
		fmt.Println(request, duplicate, err)
	}
	// Output:
	// order 1 false <nil>
	// order 1 true <nil>
	// order 2 false <nil>
}
