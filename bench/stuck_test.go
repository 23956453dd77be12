package bench

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/checker/memstore"
	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange/exchangetest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit/label"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisclaims"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

const (
	finishedClaims = 1_000_000
	stuckClaims    = 10_000
)

// BenchmarkStuck reads page after page of 100 stuck writes through the admin API's handler.
// The store has a million finished claims, and 10,000 stuck ones.
func BenchmarkStuck(b *testing.B) {
	b.Run("memory", func(b *testing.B) {
		store := memstore.New(1 << 30)
		settleMany(b, store, checker.Done, finishedClaims)
		readStuck(b, store)
	})
	for name, cluster := range map[string]bool{"redis": false, "cluster": true} {
		b.Run(name, func(b *testing.B) {
			store := redisclaims.New(startRedis(b, cluster).conn, "bench")
			store.Start()
			settleMany(b, store, checker.Done, finishedClaims)
			readStuck(b, store)
		})
	}
	for _, database := range testenv.Databases {
		b.Run(database.Name, func(b *testing.B) {
			dsn, db := database.Start(b).New(b)
			store := fillClaims(b, dsn, db, finishedClaims)
			readStuck(b, store)
		})
	}
}

func settleMany(b *testing.B, store checker.Leaser, state checker.State, count int) {
	const callers = 256
	l := label.Label{Method: "POST", Path: "/api/orders", Started: time.Now()}
	claim := checker.Claim{Owner: 1, Keyed: true, Label: l.Encode()}
	var group errgroup.Group
	for first := range callers {
		group.Go(func() (err error) {
			for i, claim := first, claim; i < count && err == nil; i += callers {
				claim.ID, claim.Client = sha256.Sum256(fmt.Append(nil, state, i)), address(i%10_000)
				err = store.Settle(ctx, claim, checker.Outcome{State: state, Keep: 24 * time.Hour})
			}
			return err
		})
	}
	testenv.Must(b, group.Wait())
}

func readStuck(b *testing.B, store repeatsubmit.FullStore) {
	settleMany(b, store, checker.Unknown, stuckClaims)
	backing := repeatsubmit.Store{Keyed: store, Unkeyed: store}
	guard := repeatsubmit.New(repeatsubmit.Config{}, backing, new(repeatsubmit.Node), exchangetest.Reporter())
	mux := http.NewServeMux()
	for _, route := range admin.Routes(func() admin.Running { return admin.Running{Guards: []admin.Guard{guard}} }) {
		mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
			testenv.Must(b, route.Handler.ServeHTTP(w, r))
		})
	}
	var slowest time.Duration
	var page admin.SubmissionList
	for listed := 0; b.Loop(); {
		w, began := httptest.NewRecorder(), time.Now()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, admin.Prefix+"submissions?state=unknown&after="+page.Next, nil))
		slowest = max(slowest, time.Since(began))
		page = admin.SubmissionList{}
		testenv.Must(b, json.Unmarshal(w.Body.Bytes(), &page))
		if listed += len(page.Submissions); page.Next == "" && (listed == 0 || listed%stuckClaims != 0) {
			b.Fatalf("the list ended after %d requests", listed)
		}
	}
	b.ReportMetric(float64(slowest), "slowest-ns")
}
