package redisclaims_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/checker/checkertest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func TestPinnedClaimsConform(t *testing.T) {
	var clock testenv.Clock
	server := testenv.StartRedis(t, "maxmemory 64mb", "maxmemory-policy volatile-lru")
	n := open(t, redisconn.Config{URL: server.Addr, Now: clock.Now})
	checkertest.Leaser(t, n.Store, checkertest.Clock{Advance: clock.Advance, Unit: time.Minute})
}

func TestKeysSurviveACacheThatFillsRedis(t *testing.T) {
	for _, policy := range []string{"volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"} {
		t.Run(policy, func(t *testing.T) {
			server := testenv.StartRedis(t, "maxmemory 8mb", "maxmemory-policy "+policy)
			n := open(t, redisconn.Config{URL: server.Addr})
			finished, running := n.runMany(100, 500, fromMany), newClaim("")
			_, err := n.Claim(t.Context(), running)
			testenv.Must(t, err)
			server.Fill(32*megabyte, 24*time.Hour)
			finished = append(finished, n.runMany(100, 500, fromMany)...)
			server.Fill(16*megabyte, 24*time.Hour)

			if server.Info("evicted_keys") == 0 {
				t.Fatal("Redis has evicted nothing")
			}
			n.expectReplays(finished, 500)
			if record, err := n.Inspect(t.Context(), running.ID); !record.HeldBy(running) {
				t.Errorf("a running claim is now %v: %v", record.State, err)
			}
		})
	}
}

func awaitKeys(t *testing.T, servers []*testenv.Redis, pattern string, want int) {
	t.Helper()
	testenv.Eventually(t, 30*time.Second, func() error {
		var keys []string
		for _, server := range servers {
			keys = append(keys, server.Client.Keys(t.Context(), pattern).Val()...)
		}
		if len(keys) != want {
			return fmt.Errorf("%d keys match %s, want %d: %.300s", len(keys), pattern, want, fmt.Sprint(keys))
		}
		return nil
	})
}

func TestPinnedClaimsGoAwayWhenTheirTimeIsOver(t *testing.T) {
	const policy = "maxmemory-policy volatile-lru"
	check := func(t *testing.T, config redisconn.Config, servers []*testenv.Redis) {
		var clock testenv.Clock
		config.Now = clock.Now
		writer := open(t, config)
		writer.runMany(300, 500, fromMany)
		abandoned, slow, restored := newClaim(""), newClaim(""), newClaim("")
		for _, c := range []checker.Claim{abandoned, slow} {
			_, err := writer.Claim(t.Context(), c)
			testenv.Must(t, err)
		}
		_, err := writer.Renew(t.Context(), restored)
		testenv.Must(t, err)
		testenv.Must(t, writer.Destruct())
		clock.Advance(30 * time.Minute)
		writer = open(t, config)
		testenv.Must(t, writer.finish(slow, 500))
		testenv.Must(t, writer.Destruct())
		awaitKeys(t, servers, "test:claim1:*", 303)

		sweeper := open(t, config)
		clock.Advance(32 * time.Minute)
		sweeper.Start()
		awaitKeys(t, servers, "test:claim1:*", 1)
		sweeper.expectReplays([]checker.Claim{slow}, 500)
		// The last claim gets a new note, which counts from when it is sent.
		awaitKeys(t, servers, "test:ledger1:*:queue:pins:1664", 1)
		clock.Advance(30 * time.Minute)
		sweeper.Start()
		awaitKeys(t, servers, "test:[cl]*", 0)
	}
	t.Run("single", func(t *testing.T) {
		server := testenv.StartRedis(t, policy, "rename-command scan hidden-scan")
		check(t, redisconn.Config{URL: server.Addr}, []*testenv.Redis{server})
	})
	t.Run("cluster", func(t *testing.T) {
		servers := testenv.StartCluster(t, policy, "rename-command scan hidden-scan")
		check(t, redisconn.Config{URL: servers[0].Addr, Cluster: true}, servers)
	})
	t.Run("twemproxy, which hides the policy", func(t *testing.T) {
		addr, servers := testenv.Endpoints["twemproxy"](t, policy)
		check(t, redisconn.Config{URL: addr}, servers)
	})
}

func TestClaimsWhoseNotesWereLostAreFound(t *testing.T) {
	var clock testenv.Clock
	server := testenv.StartRedis(t, "maxmemory-policy volatile-lru")
	config := redisconn.Config{URL: server.Addr, Now: clock.Now}
	server.Do("acl", "setuser", "default", "resetkeys", "~test:claim1:*") // no note reaches the ledger
	killed := open(t, config)
	killed.runMany(300, 0, fromMany)
	clock.Advance(59 * time.Minute)
	live := killed.runMany(5, 0, fromMany)
	clock.Advance(2 * time.Minute)

	server.Do("acl", "setuser", "next", "on", ">password", "~test:*", "+@all")
	config.URL = "redis://next:password@" + server.Addr
	next := open(t, config)
	next.Start()
	awaitKeys(t, []*testenv.Redis{server}, "test:claim1:*", len(live))
	next.expectReplays(live, 0)
}

func TestOnlyKeyedClaimsThatGuardArePinned(t *testing.T) {
	server := testenv.StartRedis(t, "maxmemory-policy volatile-lru")
	n := open(t, redisconn.Config{URL: server.Addr})
	unkeyed, helper, released := newClaim(""), newClaim(""), newClaim("")
	unkeyed.Keyed, helper.TTL = false, 0
	testenv.Must(t, n.run(unkeyed, 10))
	_, err := n.Renew(t.Context(), helper)
	testenv.Must(t, err)
	_, err = n.Claim(t.Context(), released)
	testenv.Must(t, err)
	testenv.Must(t, n.Settle(t.Context(), released, checker.Outcome{State: checker.Released, Keep: time.Minute}))
	for name, c := range map[string]checker.Claim{"unkeyed": unkeyed, "without a TTL": helper, "released": released} {
		if left := server.Client.PTTL(t.Context(), "test:claim1:"+c.ID.String()).Val(); left <= 0 {
			t.Errorf("a claim that is %s has no expiry", name)
		}
	}
}
