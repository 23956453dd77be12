package checker_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/checker/memstore"
)

// A request claims its ID, runs, and settles. A duplicate loses its claim, and
// learns from the record how the first one stands.
func ExampleLeaser() {
	ctx := context.Background()
	var store checker.Leaser = memstore.New(1 << 20)
	claim := func(owner uint64) checker.Claim {
		c := checker.Claim{ID: checker.ID{1}, Owner: owner, Lease: time.Minute, TTL: time.Hour}
		record, err := store.Claim(ctx, c)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("attempt %d: may run %v, record %v, response %q\n", owner, record.HeldBy(c), record.State, record.Response)
		return c
	}

	first := claim(1)
	claim(2)
	outcome := checker.Outcome{State: checker.Done, Keep: time.Hour, Response: []byte("created")}
	if err := store.Settle(ctx, first, outcome); err != nil {
		log.Fatal(err)
	}
	claim(3)
	// Output:
	// attempt 1: may run true, record running, response ""
	// attempt 2: may run false, record running, response ""
	// attempt 3: may run false, record done, response "created"
}
