package redisclaims

import (
	"fmt"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/entry"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// claimUnreported stores running claims that the watchlist never hears of.
func claimUnreported(t *testing.T, s *Store, first, count byte) {
	t.Helper()
	for i := range count {
		claim := checker.Claim{ID: checker.ID{first + i}, Owner: 7, Lease: time.Second, TTL: time.Hour, Keyed: true}
		_, err := s.run(t.Context(), entry.Step{Verb: entry.Claim, Claim: claim})
		testenv.Must(t, err)
	}
}

func awaitList(t *testing.T, s *Store, want int) {
	t.Helper()
	testenv.Eventually(t, 30*time.Second, func() error {
		page, err := s.ListStuck(t.Context(), checker.Position{}, 1000)
		if err == nil && (page.Incomplete || len(page.Claims) != want) {
			err = fmt.Errorf("the list has %d claims (incomplete: %v), want %d", len(page.Claims), page.Incomplete, want)
		}
		return err
	})
}

func TestASearchFindsWhatNoNodeReported(t *testing.T) {
	for name, start := range map[string]func(*testing.T) redisconn.Config{
		"single":   func(t *testing.T) redisconn.Config { return redisconn.Config{URL: testenv.StartRedis(t).Addr} },
		"one slot": func(t *testing.T) redisconn.Config { return redisconn.Config{URL: testenv.StartOneSlotRedis(t).Addr} },
		"cluster": func(t *testing.T) redisconn.Config {
			return redisconn.Config{URL: testenv.StartCluster(t)[0].Addr, Cluster: true}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var clock testenv.Clock
			config := start(t)
			config.Now = clock.Now
			conn := testenv.Connect(t, config)
			survivor, other := New(conn, "test"), New(conn, "test")

			claimUnreported(t, other, 0, 20) // as an earlier release would
			clock.Advance(2 * time.Second)
			awaitList(t, survivor, 20)

			testenv.Must(t, other.beat()) // its last sign of life
			claimUnreported(t, other, 20, 20)
			clock.Advance(time.Minute)
			awaitList(t, survivor, 40)
		})
	}
}

func TestANodeThatStopsCleanlyCausesNoSearch(t *testing.T) {
	server := testenv.StartRedis(t)
	store := New(testenv.Connect(t, redisconn.Config{URL: server.Addr}), "test")
	awaitList(t, store, 0)
	testenv.Must(t, store.Destruct())
	if nodes := server.Do("zrange", "test:watch1:{claims}:nodes", "0", "-1"); nodes != "[searched]" {
		t.Errorf("the nodes are %s", nodes)
	}
}

func TestWithoutScanAClaimIsListedOnceItBlocksARetry(t *testing.T) {
	var clock testenv.Clock
	proxy := testenv.StartTwemproxy(t, testenv.StartRedis(t), testenv.StartRedis(t))
	store := New(testenv.Connect(t, redisconn.Config{URL: proxy, Now: clock.Now}), "test")
	claimUnreported(t, store, 1, 1)
	clock.Advance(2 * time.Second)
	awaitList(t, store, 0)
	_, err := store.Claim(t.Context(), checker.Claim{ID: checker.ID{1}, Owner: 8, Lease: time.Second, TTL: time.Hour})
	testenv.Must(t, err)
	awaitList(t, store, 1)
}

func TestFinishedClaimsLeaveTheWatchlist(t *testing.T) {
	server := testenv.StartRedis(t)
	store := New(testenv.Connect(t, redisconn.Config{URL: server.Addr}), "test")
	awaitList(t, store, 0)
	claim := checker.Claim{Owner: 1, Lease: time.Minute, TTL: time.Hour}
	_, err := store.Claim(t.Context(), claim)
	testenv.Must(t, err)
	server.Await("1", "zcard", "test:watch1:{claims}:attempts")
	testenv.Must(t, store.Settle(t.Context(), claim, checker.Outcome{State: checker.Done, Keep: time.Hour}))
	server.Await("0", "zcard", "test:watch1:{claims}:attempts")
}

func TestRetriesOfOneKeyShareAPlaceInTheWatchlist(t *testing.T) {
	server := testenv.StartRedis(t)
	store := New(testenv.Connect(t, redisconn.Config{URL: server.Addr}), "test")
	for owner := range uint64(20) {
		claim := checker.Claim{Owner: 1 + owner, Lease: time.Minute, TTL: time.Hour, RetryUnknown: true}
		record, err := store.Claim(t.Context(), claim)
		if err != nil || !record.HeldBy(claim) {
			t.Fatalf("try %d got %+v, %v", owner, record, err)
		}
		testenv.Must(t, store.Settle(t.Context(), claim, checker.Outcome{State: checker.Unknown, Keep: time.Hour}))
	}
	testenv.Must(t, store.flushUpdates())
	if size := server.Client.ZCard(t.Context(), "test:watch1:{claims}:attempts").Val(); size != 1 {
		t.Errorf("the watchlist has %d attempts", size)
	}
}
