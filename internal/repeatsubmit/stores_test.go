package repeatsubmit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/checker/memstore"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlclaims"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

var errDown = errors.New("the store is down")

// failing is a store that can be switched off. It keeps no responses, unless it is wrapped in failingReplayer.
type failing struct {
	store checker.Leaser
	down  *atomic.Bool
}

type failingReplayer struct{ failing }

func (failingReplayer) KeepsResponses() {}

func unlessDown[T any](f failing, call func() (T, error)) (none T, err error) {
	if f.down.Load() {
		return none, errDown
	}
	return call()
}

func (f failing) Claim(ctx context.Context, c checker.Claim) (checker.Record, error) {
	return unlessDown(f, func() (checker.Record, error) { return f.store.Claim(ctx, c) })
}

func (f failing) Renew(ctx context.Context, c checker.Claim) (bool, error) {
	return unlessDown(f, func() (bool, error) { return f.store.Renew(ctx, c) })
}

func (f failing) Settle(ctx context.Context, c checker.Claim, o checker.Outcome) error {
	_, err := unlessDown(f, func() (bool, error) { return true, f.store.Settle(ctx, c, o) })
	return err
}

func (f failing) Inspect(ctx context.Context, id checker.ID) (checker.Record, error) {
	return unlessDown(f, func() (checker.Record, error) { return f.store.Inspect(ctx, id) })
}

func (f failing) Forget(ctx context.Context, id checker.ID) (bool, error) {
	return unlessDown(f, func() (bool, error) { return f.store.Forget(ctx, id) })
}

func (f failing) IsDuplicate(ctx context.Context, id checker.ID, ttl time.Duration) (bool, error) {
	claim := checker.Claim{ID: id, Owner: uint64(time.Now().UnixNano()), Lease: ttl}
	record, err := f.Claim(ctx, claim)
	return !record.HeldBy(claim), err
}

// The stores run on the real clock, since SQLite cannot run on a fake one.
var storeKinds = map[string]func(t *testing.T, node *Node, down *atomic.Bool) checker.Leaser{
	"memory": func(_ *testing.T, _ *Node, down *atomic.Bool) checker.Leaser {
		return failingReplayer{failing{memstore.New(1 << 20), down}}
	},
	"SQLite": func(t *testing.T, _ *Node, down *atomic.Bool) checker.Leaser {
		conn := testenv.ConnectSQL(t, "sqlite:"+filepath.Join(t.TempDir(), "claims.db"))
		return failingReplayer{failing{sqlclaims.New(conn, time.Minute), down}}
	},
	"no responses": func(_ *testing.T, _ *Node, down *atomic.Bool) checker.Leaser {
		return failing{memstore.New(1 << 20), down}
	},
	"one method": func(_ *testing.T, node *Node, down *atomic.Bool) checker.Leaser {
		return node.AsLeaser(failing{memstore.New(1 << 20), down})
	},
}

// overlap sends a request, and its duplicate while it runs, and returns their answers and the number of runs.
func (r *rig) overlap(line string, headers ...string) string {
	before, gate := r.runs.Load(), make(chan struct{})
	r.app = func(http.ResponseWriter, *http.Request) { <-gate }
	var answers [2]string
	var answered atomic.Int64
	var group sync.WaitGroup
	for i := range answers {
		group.Go(func() {
			answers[i] = r.do(line, "x", headers...).String()
			answered.Add(1)
		})
		testenv.Eventually(r.t, time.Minute, func() error {
			if answered.Load()+r.runs.Load()-before+r.guards[0].node.Held.Used() <= int64(i) {
				return errors.New("the request is on its way")
			}
			return nil
		})
	}
	close(gate)
	group.Wait()
	return fmt.Sprintf("%s, %s, %d runs", answers[0], answers[1], r.runs.Load()-before)
}

func TestEveryOnErrorWithEveryOnDuplicateOnEveryKindOfStore(t *testing.T) {
	for kind, open := range storeKinds {
		for _, onError := range []exchange.OnError{exchange.Reject, exchange.Allow, exchange.Local} {
			for _, onDuplicate := range []OnDuplicate{ByClient, Reject, Replay} {
				keepsResponses := kind == "memory" || kind == "SQLite"
				if onDuplicate == Replay && !keepsResponses {
					continue // which fails the load
				}
				t.Run(fmt.Sprint(kind, "/", onError, "/", onDuplicate), func(t *testing.T) {
					t.Parallel()
					config, node, down := defaults(), newNode(), new(atomic.Bool)
					config.OnError, config.OnDuplicate, config.PostTTL = onError, onDuplicate, time.Minute
					r := &rig{t: t, guards: []*Guard{newGuard(config, open(t, node, down), node)}}
					for _, isDown := range []bool{false, true} {
						down.Store(isDown)
						for i, request := range [][]string{
							{"POST"}, {"PUT"}, {"POST", navigating, loggedIn}, {"POST", fmt.Sprint("Idempotency-Key: ", isDown), bearer("ann")},
						} {
							// A store of one method is not asked about a PUT, and knows nothing of running requests.
							isAsked := kind != "one method" || request[0] != "PUT"
							want := "201, 409 in_progress, 1 runs"
							switch {
							case isDown && isAsked && onError == exchange.Reject:
								want = "503 store_unavailable, 503 store_unavailable, 0 runs"
							case isDown && isAsked && onError == exchange.Allow:
								want = "201, 201, 2 runs"
							case keepsResponses && (onDuplicate == Replay || onDuplicate == ByClient && i == 2):
								want = "201, 201 replayed, 1 runs"
							case kind == "one method" && isAsked && onError != exchange.Local:
								want = "201, 409 duplicate, 1 runs"
							}
							got := r.overlap(fmt.Sprint(request[0], " /", i, "/", isDown), request[1:]...)
							if kind == "one method" && i == 3 && !isDown && onError == exchange.Local {
								// Within a millisecond of the first, it meets that one's look for a former id.
								got = strings.Replace(got, "duplicate", "in_progress", 1)
							}
							equal(t, fmt.Sprint(request[0], " ", i, ", down: ", isDown), got, want)
						}
					}
					if onError == exchange.Local { // what ran during the outage stays guarded
						down.Store(false)
						before := r.runs.Load()
						r.do("POST /0/true", "x")
						r.ran(before)
					}
					down.Store(false)
					node.Retries.Flush()
				})
			}
		}
	}
}
