package limiter_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
	"github.com/caddyrequestguard/caddy-requestguard/limiter/memstore"
)

// A login form allows one failure an hour. Each attempt is charged before it
// runs, and refunded if it succeeds. Going over the limit begins a ban.
func ExamplePolicyLimiter() {
	ctx := context.Background()
	var store limiter.PolicyLimiter = memstore.New(1 << 20)
	r := limiter.Request{
		Budget:  "login",
		User:    "192.0.2.1",
		Windows: []limiter.Window{{Limit: 1, Period: time.Hour}},
		Cost:    1,
		Policy:  limiter.Policy{Provisional: true, Ban: 24 * time.Hour},
	}
	for _, password := range []string{"right", "wrong", "right"} {
		r.Ticket++
		d, err := store.Take(ctx, r)
		if err != nil {
			log.Fatal(err)
		}
		if d.Verdict == limiter.NewlyBanned {
			fmt.Println("banned for", d.Wait)
			break
		}
		fmt.Println("tried the", password, "password")
		settlement := limiter.Settlement{Refund: password == "right", ChargedAt: d.ChargedAt}
		if err := store.Settle(ctx, r, settlement); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// tried the right password
	// tried the wrong password
	// banned for 24h0m0s
}
