package sqlclaims_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlclaims"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

const otherClients = 20

// serveOthers has each of the other clients store a response, as its nth request.
func serveOthers(t *testing.T, store *sqlclaims.Store, n int) {
	t.Helper()
	for i := range otherClients {
		testenv.Must(t, finish(t, store, claim(fmt.Sprint("other ", i, " "), n, 1), done(1000)))
	}
}

func checkOthersResponses(t *testing.T, store *sqlclaims.Store, n int) {
	t.Helper()
	for i := range otherClients {
		if responseSize(t, store, claim(fmt.Sprint("other ", i, " "), n, 1)) != 1000 {
			t.Errorf("client %d has lost its response %d", i, n)
		}
	}
}

// responseSize also checks that the claim is still there.
func responseSize(t *testing.T, store *sqlclaims.Store, c checker.Claim) int {
	t.Helper()
	record, err := store.Inspect(t.Context(), c.ID)
	if err != nil || record.State != checker.Done {
		t.Fatalf("the claim is %v: %v", record.State, err)
	}
	return len(record.Response)
}

func TestRoomIsSharedOut(t *testing.T) {
	t.Parallel()
	const capacity = 2 << 20
	testenv.EachDatabase(t, func(t *testing.T, server *testenv.Database) {
		t.Run("responses are dropped from whoever holds most", func(t *testing.T) {
			dsn, db := server.New(t)
			nodes := []*sqlclaims.Store{open(t, dsn), open(t, dsn)}
			for _, node := range nodes {
				node.Resize(capacity)
			}
			serveOthers(t, nodes[0], 0)
			for n := range 200 {
				testenv.Must(t, finish(t, nodes[n%2], claim("greedy", n, 1), done(40_000)))
			}
			serveOthers(t, nodes[1], 1)

			// A node that has seen none of this learns it from the tables.
			late := open(t, dsn)
			late.Resize(capacity / 2)
			testenv.Must(t, late.Trim(t.Context()))
			var stored int
			testenv.Must(t, db.QueryRow("SELECT SUM(LENGTH(response)) FROM repeat_submit_responses").Scan(&stored))
			if _, _, dropped := late.Usage(); stored > capacity/2 || dropped == 0 {
				t.Errorf("%d bytes of responses are left, and %d responses were dropped", stored, dropped)
			}
			if responseSize(t, late, claim("greedy", 0, 1)) != 0 {
				t.Error("the greedy client's oldest response is still there")
			}
			checkOthersResponses(t, late, 0)
			checkOthersResponses(t, late, 1)
		})

		t.Run("a flood of claims is refused, and costs the others nothing", func(t *testing.T) {
			dsn, _ := server.New(t)
			store := sqlclaims.New(testenv.ConnectSQL(t, dsn), time.Minute)
			store.Resize(capacity / 2)
			serveOthers(t, store, 0)
			var sent atomic.Int64
			var group sync.WaitGroup
			for range 64 {
				group.Go(func() {
					var err error
					for err == nil && sent.Load() < 20_000 {
						_, err = store.Claim(t.Context(), claim("greedy", int(sent.Add(1)), 1))
					}
					if !errors.Is(err, checker.ErrFull) {
						t.Errorf("the flood ended with %v", err)
					}
				})
			}
			group.Wait()
			testenv.Must(t, store.Trim(t.Context()))
			if used, _, _ := store.Usage(); sent.Load() < 2000 || used > capacity/2 {
				t.Errorf("the store took %d claims in %d bytes", sent.Load(), used)
			}
			serveOthers(t, store, 1)
			checkOthersResponses(t, store, 0)
			checkOthersResponses(t, store, 1)
		})
	})
}

func TestOtherTablesInAFileDoNotCountAgainstTheCap(t *testing.T) {
	dsn, db := testenv.StartSQLite(t).New(t)
	_, err := db.Exec("CREATE TABLE pictures AS SELECT zeroblob(4000000) AS picture")
	testenv.Must(t, err)
	store := open(t, dsn)
	store.Resize(1 << 20)
	serveOthers(t, store, 0)
	checkOthersResponses(t, store, 0)
}

func TestRepeatedCallsTakeNoRoom(t *testing.T) {
	t.Parallel()
	dsn, _ := testenv.StartPostgres(t).New(t)
	store := open(t, dsn)
	testenv.Must(t, finish(t, store, claim("a", 0, 1), done(1000)))
	for owner := range uint64(100) {
		_, err := store.Claim(t.Context(), claim("a", 0, 2+owner))
		testenv.Must(t, errors.Join(err, store.Settle(t.Context(), claim("a", 0, 1), done(1000))))
	}
	if used, _, _ := store.Usage(); used > 5000 { // a count in the background may see a row twice
		t.Errorf("one claim and its response count as %d bytes", used)
	}
}
