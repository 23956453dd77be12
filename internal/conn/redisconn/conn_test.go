package redisconn_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// count adds one to a key, and returns the sum and how many calls shared the run.
var count = redisconn.NewScript(`
local function parse() return true end
local function run(_, _, k) return pack('<dd', call('INCR', KEYS[k]), #KEYS) end
`, redisconn.AtMostOnce)

func increment(key string) redisconn.Call {
	return redisconn.Call{Script: count, Prefix: "test", Key: "test:" + key}
}

func durably(call redisconn.Call) redisconn.Call {
	call.Durable = true
	return call
}

// burst counts twice at each of many new keys, and reports whether any calls shared a run.
func burst(t *testing.T, conn *redisconn.Conn) bool {
	t.Helper()
	var shared atomic.Bool
	var group errgroup.Group
	for range 64 {
		group.Go(func() error {
			call := increment(rand.Text())
			for want := int64(1); want <= 2; want++ {
				reply, err := conn.Run(call)
				if err != nil {
					return err
				}
				if got := redisconn.Number(reply, 0); got != want {
					return fmt.Errorf("a key counted %d, want %d", got, want)
				}
				shared.CompareAndSwap(false, redisconn.Number(reply, 8) > 1)
			}
			return nil
		})
	}
	testenv.Must(t, group.Wait())
	return shared.Load()
}

func awaitSharedRuns(t *testing.T, conn *redisconn.Conn) {
	t.Helper()
	testenv.Eventually(t, time.Minute, func() error {
		if !burst(t, conn) {
			return errors.New("no calls have shared a run")
		}
		return nil
	})
}

func TestCallsShareARunOnlyOnASingleServer(t *testing.T) {
	server := testenv.StartRedis(t)
	for _, addr := range []string{server.Addr, testenv.StartTwemproxy(t, server)} {
		awaitSharedRuns(t, testenv.Connect(t, redisconn.Config{URL: addr}))
	}
	if left := server.Do("keys", "test:probe:*"); left != "[]" {
		t.Errorf("the test of the routing left %.100s", left)
	}
	for name, start := range testenv.Endpoints {
		addr, _ := start(t)
		conn := testenv.Connect(t, redisconn.Config{URL: addr})
		for range 10 {
			if burst(t, conn) {
				t.Fatalf("%s: calls shared a run", name)
			}
		}
	}
}

func TestAServerThatStartsToWantOneSlotFailsNoCall(t *testing.T) {
	relay := testenv.StartRedisRelay(t, testenv.StartRedis(t))
	conn := testenv.Connect(t, redisconn.Config{URL: relay.Addr})
	awaitSharedRuns(t, conn)
	var refusals atomic.Int64
	relay.Intercept(func(command []string) string {
		if strings.HasPrefix(command[0], "eval") && command[2] != "1" {
			refusals.Add(1)
			return "-CROSSSLOT Keys in request don't hash to the same slot\r\n"
		}
		return ""
	})
	for range 10 {
		burst(t, conn)
	}
	if n := refusals.Load(); n == 0 || n > 5 {
		t.Errorf("%d runs were refused, want only the first few", n)
	}
}

func TestAServerThatRefusesWaitAndTellsLittle(t *testing.T) {
	relay := testenv.StartRedisRelay(t, testenv.StartRedis(t))
	relay.Intercept(func(command []string) string {
		return map[string]string{
			"info": testenv.Bulk("# Replication\r\nrole:master\r\nslave0:ip=192.0.2.1,port=6379,state=online\r\n"),
			"wait": "-ERR unknown command 'wait'\r\n",
		}[command[0]]
	})
	config := redisconn.Config{URL: relay.Addr, Warn: func(message string) { t.Errorf("warned: %s", message) }}
	_, err := testenv.Connect(t, config).Run(durably(increment("a")))
	if err == nil || !strings.Contains(err.Error(), "replica_acks 0") {
		t.Errorf("got %v, want an error that names replica_acks 0", err)
	}
	config.ReplicaAcks = new(0)
	_, err = testenv.Connect(t, config).Run(durably(increment("a")))
	testenv.Must(t, err)
}

func TestOtherCallsDoNotWaitForAReplica(t *testing.T) {
	_, primary, replica := testenv.StartSentinel(t)
	conn := testenv.Connect(t, redisconn.Config{URL: primary.Addr, Timeout: time.Minute})
	_, err := conn.Run(durably(increment("a")))
	testenv.Must(t, err)
	replica.Freeze()
	var waiting sync.WaitGroup
	var confirmed atomic.Int64
	for range 8 {
		waiting.Go(func() {
			if _, err := conn.Run(durably(increment("a"))); err == nil {
				confirmed.Add(1)
			}
		})
	}
	primary.Await("9", "get", "test:a") // none of them waits for another, either
	burst(t, conn)
	replica.Thaw()
	waiting.Wait()
	if confirmed.Load() != 8 {
		t.Errorf("%d of 8 durable calls were confirmed, so the others' wait ran out before the burst", confirmed.Load())
	}
}

func TestARedirectedCallIsConfirmedToo(t *testing.T) {
	primaries := testenv.StartCluster(t)
	replica := testenv.StartClusterReplica(t, primaries)
	set := redisconn.NewScript(`
		local function parse() return true end
		local function run(_, _, k) call('SET', KEYS[k], '') return '' end`, redisconn.AtLeastOnce)
	conn := testenv.Connect(t, redisconn.Config{URL: primaries[0].Addr, Cluster: true, Timeout: 2 * time.Second})
	source, target := primaries[1], primaries[0]
	slot := source.Do("cluster", "keyslot", "c") // on the second primary
	target.Do("cluster", "setslot", slot, "importing", source.Do("cluster", "myid"))
	source.Do("cluster", "setslot", slot, "migrating", target.Do("cluster", "myid"))

	_, err := conn.Run(redisconn.Call{Script: set, Key: "{c}1", Durable: true})
	testenv.Must(t, err)
	replica.Freeze()
	_, err = conn.Run(redisconn.Call{Script: set, Key: "{c}2", Durable: true})
	if err == nil || !strings.Contains(err.Error(), "0 of 1 replicas") {
		t.Errorf("with the target's replica frozen, got %v", err)
	}
}

func TestLoginAndDatabaseWorkWithoutHello(t *testing.T) {
	server := testenv.StartRedis(t, "user guard on >secret ~test:* +@all")
	_, err := testenv.Connect(t, redisconn.Config{URL: "redis://guard:secret@" + server.Addr + "/2"}).Run(increment("a"))
	testenv.Must(t, err)
	clients := server.Do("client", "list")
	if !strings.Contains(clients, "user=guard") || !strings.Contains(clients, "db=2") {
		t.Errorf("no client has logged in to database 2:\n%s", clients)
	}
}

func TestAServerWithFewConnectionsFailsNoCall(t *testing.T) {
	server := testenv.StartRedis(t)
	conn := testenv.Connect(t, redisconn.Config{URL: server.Addr})
	server.Do("config", "set", "maxclients", "4")
	server.Do("client", "pause", "200", "write") // so that many calls are under way
	testenv.Eventually(t, time.Minute, func() error {
		burst(t, conn)
		if server.Info("rejected_connections") == 0 {
			return errors.New("no connection was refused")
		}
		return nil
	})
}

func TestConnectionsToASilentServerAreLeftAllAtOnce(t *testing.T) {
	const timeout, connections = time.Second, 16
	former, successor := testenv.StartRedis(t), testenv.StartRedis(t)
	name := testenv.StartSQLRelay(t, former.Addr) // which relays any protocol
	conn := testenv.Connect(t, redisconn.Config{URL: name.Addr, Timeout: timeout})
	var waiting errgroup.Group
	for range connections {
		waiting.Go(func() error {
			return conn.Use("", func(client redis.UniversalClient) error {
				return client.BLPop(t.Context(), time.Minute, "list").Err()
			})
		})
	}
	former.Await(fmt.Sprint("blocked_clients:", connections), "info", "clients")
	former.Do(append([]string{"rpush", "list"}, make([]string, connections)...)...)
	testenv.Must(t, waiting.Wait())

	name.Move(successor.Addr)
	former.Freeze()
	// One after the other, each would take a timeout.
	testenv.Eventually(t, connections*timeout*3/4, func() error {
		_, err := conn.Run(increment("a"))
		return err
	})
}
