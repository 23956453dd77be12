package redisclaims_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisclaims"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

const megabyte = 1 << 20

// node is one Caddy's store.
type node struct {
	*redisclaims.Store
	t *testing.T
}

func open(t *testing.T, config redisconn.Config) node {
	store := redisclaims.New(testenv.Connect(t, config), "test")
	t.Cleanup(func() { _ = store.Destruct() })
	return node{store, t}
}

func newClaim(client string) checker.Claim {
	c := checker.Claim{Owner: 1, Lease: time.Minute, TTL: time.Hour, Keyed: true, Client: client}
	_, _ = rand.Read(c.ID[:])
	return c
}

// run takes a request from its claim to its outcome.
func (n node) run(c checker.Claim, responseBytes int) error {
	record, err := n.Claim(n.t.Context(), c)
	if err != nil || !record.HeldBy(c) {
		return errors.Join(fmt.Errorf("the claim found a %v record", record.State), err)
	}
	return n.finish(c, responseBytes)
}

func (n node) finish(c checker.Claim, responseBytes int) error {
	outcome := checker.Outcome{State: checker.Done, Keep: c.TTL, Response: make([]byte, responseBytes)}
	return n.Settle(n.t.Context(), c, outcome)
}

// runMany runs requests, some at a time, and returns their claims.
func (n node) runMany(count, responseBytes int, claim func(i int) checker.Claim) []checker.Claim {
	n.t.Helper()
	claims := make([]checker.Claim, count)
	var group errgroup.Group
	group.SetLimit(32)
	for i := range claims {
		claims[i] = claim(i)
		group.Go(func() error { return n.run(claims[i], responseBytes) })
	}
	testenv.Must(n.t, group.Wait())
	return claims
}

func from(client string) func(int) checker.Claim {
	return func(int) checker.Claim { return newClaim(client) }
}

func fromMany(i int) checker.Claim { return newClaim(fmt.Sprint("192.0.2.", i%250)) }

// replayed retries a finished request, and returns the bytes of the response that it gets.
func (n node) replayed(c checker.Claim) int {
	n.t.Helper()
	c.Owner++
	record, err := n.Claim(n.t.Context(), c)
	if err != nil || record.State != checker.Done {
		n.t.Fatalf("a retry found a %v record, want a finished one: %v", record.State, err)
	}
	return len(record.Response)
}

func (n node) expectReplays(claims []checker.Claim, want int) {
	n.t.Helper()
	for _, c := range claims {
		if got := n.replayed(c); got != want {
			n.t.Fatalf("a retry got a response of %d bytes, want %d", got, want)
		}
	}
}

func (n node) dropped() int64 {
	_, _, dropped := n.Usage()
	return dropped
}

func awaitMemoryUnder(t *testing.T, server *testenv.Redis, bytes int64) {
	t.Helper()
	testenv.Eventually(t, time.Minute, func() error {
		if used := server.Info("used_memory"); used > bytes {
			return fmt.Errorf("Redis uses %d bytes, want at most %d", used, bytes)
		}
		return nil
	})
}

func TestAGreedyClientLosesOnlyItsOwnResponses(t *testing.T) {
	single := func(t *testing.T) (redisconn.Config, []*testenv.Redis) {
		server := testenv.StartRedis(t, "maxmemory 48mb")
		return redisconn.Config{URL: server.Addr}, []*testenv.Redis{server}
	}
	cluster := func(t *testing.T) (redisconn.Config, []*testenv.Redis) {
		servers := testenv.StartCluster(t, "maxmemory 16mb")
		return redisconn.Config{URL: servers[0].Addr, Cluster: true}, servers
	}
	for name, start := range map[string]func(*testing.T) (redisconn.Config, []*testenv.Redis){
		"single": single, "cluster": cluster,
	} {
		t.Run(name, func(t *testing.T) {
			config, servers := start(t)
			nodes := []node{open(t, config), open(t, config)}
			modest := nodes[0].runMany(100, 2000, fromMany)
			var greedy []checker.Claim
			for i := range 500 {
				greedy = append(greedy, newClaim("198.51.100.1"))
				testenv.Must(t, nodes[i%2].run(greedy[i], 200_000))
				modest = append(modest, fromMany(i))
				testenv.Must(t, nodes[i%2].run(modest[len(modest)-1], 2000))
			}
			for _, server := range servers {
				awaitMemoryUnder(t, server, server.Info("maxmemory")*85/100)
				if strings.Contains(server.Do("info", "errorstats"), "OOM") {
					t.Error("Redis was full at some time")
				}
			}
			nodes[1].expectReplays(modest, 2000)
			nodes[1].expectReplays(greedy[:10], 0)
			testenv.Eventually(t, 30*time.Second, func() error { // a response may still be dropped during the count
				var kept int64
				for _, c := range greedy {
					kept += int64(min(1, nodes[0].replayed(c)))
				}
				if dropped := nodes[0].dropped() + nodes[1].dropped(); kept < 50 || kept+dropped < 490 || kept+dropped > 500 {
					return fmt.Errorf("of 500 responses, %d were kept and %d counted as dropped", kept, dropped)
				}
				return nil
			})
		})
	}
}

func TestAnotherNodeDropsWhatAStoppedOneStored(t *testing.T) {
	server := testenv.StartRedis(t, "maxmemory 32mb")
	config := redisconn.Config{URL: server.Addr}
	stopped := open(t, config)
	var greedy []checker.Claim
	for i := range 100 {
		greedy = append(greedy, newClaim("198.51.100.1"))
		testenv.Must(t, stopped.run(greedy[i], 200_000))
	}
	testenv.Must(t, stopped.Destruct())

	n := open(t, config)
	var others []checker.Claim
	for range 5 {
		others = append(others, n.runMany(250, 10_000, fromMany)...)
		awaitMemoryUnder(t, server, 27*megabyte)
	}
	n.expectReplays(others, 10_000)
	n.expectReplays(greedy[:10], 0)
}

func TestOneClientCannotFillRedisWithClaims(t *testing.T) {
	server := testenv.StartRedis(t, "maxmemory 6mb")
	n := open(t, redisconn.Config{URL: server.Addr})
	first := n.runMany(1, 100, from("198.51.100.1"))
	var group errgroup.Group
	for range 32 {
		group.Go(func() (err error) {
			for i := 0; i < 2000 && err == nil; i++ {
				err = n.run(newClaim("198.51.100.1"), 0)
			}
			return err
		})
	}
	if err := group.Wait(); !errors.Is(err, checker.ErrFull) || !strings.Contains(err.Error(), "this client") {
		t.Fatalf("the flood ended with %v", err)
	}
	n.runMany(100, 0, fromMany)
	n.replayed(first[0])
	if used, capacity, _ := n.Usage(); capacity != 6*megabyte || used < capacity*3/4 {
		t.Errorf("the store reports %d of %d bytes in use", used, capacity)
	}
}

func TestAFullRedisReplaysAndStoresOutcomesWithoutResponses(t *testing.T) {
	server := testenv.StartRedis(t)
	n := open(t, redisconn.Config{URL: server.Addr})
	small, large := n.runMany(20, 500, fromMany), n.runMany(2, 50_000, fromMany)
	running := make([]checker.Claim, 20)
	for i := range running {
		running[i] = fromMany(i)
		_, err := n.Claim(t.Context(), running[i])
		testenv.Must(t, err)
	}
	server.Fill(16*megabyte, 0)
	server.Do("config", "set", "maxmemory", "8mb")

	// New claims come in the same batches as the outcomes, and must not slip in with them.
	var group errgroup.Group
	for _, c := range running {
		group.Go(func() error {
			if held, err := n.Renew(t.Context(), c); !held {
				return errors.Join(errors.New("a renewal failed"), err)
			}
			return n.finish(c, 100_000)
		})
		group.Go(func() error {
			if _, err := n.Claim(t.Context(), newClaim("")); !errors.Is(err, checker.ErrFull) {
				return errors.Join(errors.New("a new claim was not refused as full"), err)
			}
			return nil
		})
	}
	testenv.Must(t, group.Wait())
	n.expectReplays(running, 0)
	n.expectReplays(small, 500)
	n.expectReplays(large, 50_000)
	if n.dropped() != 20 {
		t.Errorf("%d responses count as dropped, want 20", n.dropped())
	}
	if forgot, err := n.Forget(t.Context(), small[0].ID); !forgot {
		t.Errorf("a key could not be forgotten: %v", err)
	}
}

func TestRoomIsMadeBehindAProxyThatTellsNoLimit(t *testing.T) {
	server := testenv.StartRedis(t, "maxmemory 32mb")
	n := open(t, redisconn.Config{URL: testenv.StartTwemproxy(t, server)})
	modest := n.runMany(50, 2000, fromMany)
	for range 200 {
		testenv.Eventually(t, 10*time.Second, func() error { return n.run(newClaim("198.51.100.1"), 250_000) })
	}
	n.expectReplays(modest, 2000)
}

func TestAKeyWithItsResponseTakesLittleRoom(t *testing.T) {
	for _, policy := range []string{"noeviction", "volatile-lru"} {
		server := testenv.StartRedis(t, "maxmemory-policy "+policy, "latency-tracking no")
		store := redisclaims.New(testenv.Connect(t, redisconn.Config{URL: server.Addr}), "request_guard")
		n := node{store, t}
		data := func() int64 { return server.Info("used_memory") - server.Info("mem_clients_normal") }
		n.runMany(1000, 800, fromMany)
		before := data()
		const count = 7000
		n.runMany(count, 800, fromMany) // what a JSON response of 2 kB is, compressed and sealed
		testenv.Must(t, store.Destruct())
		each := (data() - before) / count
		t.Logf("%s: %d bytes for each key", policy, each)
		if each > 1200 {
			t.Errorf("%s: a key takes %d bytes, want at most 1200", policy, each)
		}
	}
}
