package testenv

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
)

// Redis is a running server or sentinel.
type Redis struct {
	*Process
	Addr   string
	Client *redis.Client
}

// StartRedis starts redis-server, or the program that REDIS_SERVER names,
// with further lines of configuration.
func StartRedis(t testing.TB, config ...string) *Redis {
	t.Helper()
	return startRedis(t, append([]string{`save ""`, "repl-diskless-sync-delay 0"}, config...))
}

func startRedis(t testing.TB, config []string, args ...string) *Redis {
	t.Helper()
	program := Program(t, cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"), "redis-server")
	r, dir := &Redis{Addr: FreeAddr(t)}, t.TempDir()
	file := filepath.Join(dir, "redis.conf")
	config = append([]string{"bind 127.0.0.1", "port " + Port(r.Addr), fmt.Sprintf("dir %q", dir)}, config...)
	Must(t, os.WriteFile(file, []byte(strings.Join(config, "\n")+"\n"), 0o600))
	r.Client = redis.NewClient(&redis.Options{Addr: r.Addr})
	t.Cleanup(func() { _ = r.Client.Close() })
	command := func() *exec.Cmd { return exec.Command(program, append([]string{file}, args...)...) }
	r.Process = Launch(t, command, accepting(r.Addr))
	return r
}

// accepting returns a check that a server listens at addr.
func accepting(addr string) func() error {
	return func() error {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			_ = conn.Close()
		}
		return err
	}
}

// Info returns a number from INFO.
func (r *Redis) Info(field string) int64 {
	r.t.Helper()
	_, rest, _ := strings.Cut(r.Do("info"), "\n"+field+":")
	var n int64
	_, err := fmt.Sscan(rest, &n)
	Must(r.t, err)
	return n
}

// Fill writes bytes of another application's data, in keys that expire after ttl unless
// that is 0. It stops early if the server is full.
func (r *Redis) Fill(bytes int, ttl time.Duration) {
	r.t.Helper()
	value := make([]byte, 16<<10)
	for ; bytes > 0; bytes -= len(value) {
		err := r.Client.Set(context.Background(), "other:"+rand.Text(), value, ttl).Err()
		if redis.IsOOMError(err) {
			return
		}
		Must(r.t, err)
	}
}

// Do runs a command and returns its reply as text.
func (r *Redis) Do(args ...string) string {
	r.t.Helper()
	reply, err := r.try(args)
	Must(r.t, err)
	return reply
}

func (r *Redis) try(args []string) (string, error) {
	command := make([]any, len(args))
	for i, arg := range args {
		command[i] = arg
	}
	reply, err := r.Client.Do(context.Background(), command...).Result()
	return fmt.Sprint(reply), err
}

// Await polls until a command's reply contains text.
func (r *Redis) Await(text string, args ...string) {
	r.t.Helper()
	Eventually(r.t, time.Minute, func() error {
		// An error may pass too, as while a replica loads its data.
		if reply, err := r.try(args); err != nil || !strings.Contains(reply, text) {
			return errors.Join(fmt.Errorf("%v answers %q, without %q", args, reply, text), err)
		}
		return nil
	})
}

// StartCluster starts three primaries that share the slots, with further lines of configuration.
func StartCluster(t testing.TB, config ...string) []*Redis {
	t.Helper()
	ranges := [][]string{{"0", "5460"}, {"5461", "10922"}, {"10923", "16383"}}
	nodes := make([]*Redis, len(ranges))
	for i, slots := range ranges {
		var bus string
		nodes[i], bus = startClusterNode(t, config)
		nodes[i].Do("cluster", "addslotsrange", slots[0], slots[1])
		nodes[i].Do("cluster", "set-config-epoch", fmt.Sprint(i+1))
		if i > 0 {
			nodes[0].Do("cluster", "meet", "127.0.0.1", Port(nodes[i].Addr), bus)
		}
	}
	for _, node := range nodes {
		node.Await("cluster_state:ok", "cluster", "info")
	}
	return nodes
}

func startClusterNode(t testing.TB, config []string) (node *Redis, busPort string) {
	t.Helper()
	busPort = Port(FreeAddr(t))
	return StartRedis(t, append([]string{"cluster-enabled yes", "cluster-port " + busPort}, config...)...), busPort
}

// StartClusterReplica adds a replica of the first of a cluster's primaries.
func StartClusterReplica(t testing.TB, primaries []*Redis, config ...string) *Redis {
	t.Helper()
	replica, bus := startClusterNode(t, config)
	for _, primary := range primaries {
		primary.Do("cluster", "meet", "127.0.0.1", Port(replica.Addr), bus)
	}
	replica.Await("OK", "cluster", "replicate", primaries[0].Do("cluster", "myid"))
	for _, primary := range primaries {
		primary.Await(Port(replica.Addr), "cluster", "replicas", primaries[0].Do("cluster", "myid"))
	}
	AwaitReplica(primaries[0])
	return replica
}

// AwaitReplica waits until a replica confirms the writes of a primary.
func AwaitReplica(primary *Redis) {
	primary.t.Helper()
	primary.Await("state=online", "info", "replication")
	conn := primary.Client.Conn()
	defer conn.Close()
	Eventually(primary.t, time.Minute, func() error {
		// This write goes to the replicas, and leaves no key behind.
		const write = "redis.call('SET', KEYS[1], '') return redis.call('DEL', KEYS[1])"
		err := conn.Eval(context.Background(), write, []string{"b"}).Err() // b is in slot 3300, on the first primary
		if confirmed := conn.Wait(context.Background(), 1, time.Second).Val(); err != nil || confirmed < 1 {
			return errors.Join(errors.New("no replica confirms writes"), err)
		}
		return nil
	})
}

// SentinelMaster is the name under which StartSentinel watches its primary.
const SentinelMaster = "main"

// StartSentinel starts a primary, its replica and a sentinel that fails over
// between them.
func StartSentinel(t testing.TB) (sentinel, primary, replica *Redis) {
	t.Helper()
	primary = StartRedis(t)
	replica = StartRedis(t, "replicaof 127.0.0.1 "+Port(primary.Addr))
	AwaitReplica(primary) // a replica is online up to a second before it gets any writes
	sentinel = startRedis(t, []string{
		"sentinel monitor " + SentinelMaster + " 127.0.0.1 " + Port(primary.Addr) + " 1",
		"sentinel down-after-milliseconds " + SentinelMaster + " 1500",
		"sentinel failover-timeout " + SentinelMaster + " 3000",
	}, "--sentinel")
	sentinel.Await("master-link-status:ok", "sentinel", "replicas", SentinelMaster)
	return sentinel, primary, replica
}

// Connect opens a connection that tolerates a busy test machine.
func Connect(t testing.TB, config redisconn.Config) *redisconn.Conn {
	t.Helper()
	config.Timeout = cmp.Or(config.Timeout, 10*time.Second)
	conn, err := redisconn.New(config)
	Must(t, err)
	t.Cleanup(func() { _ = conn.Destruct() })
	return conn
}

// EachRedis runs a subtest on a single server, a Cluster, a Sentinel group and each of Endpoints.
func EachRedis(t *testing.T, test func(t *testing.T, config redisconn.Config)) {
	t.Run("single", func(t *testing.T) { test(t, redisconn.Config{URL: StartRedis(t).Addr}) })
	t.Run("cluster", func(t *testing.T) { test(t, redisconn.Config{URL: StartCluster(t)[0].Addr, Cluster: true}) })
	t.Run("sentinel", func(t *testing.T) {
		sentinel, _, _ := StartSentinel(t)
		test(t, redisconn.Config{URL: sentinel.Addr, SentinelMaster: SentinelMaster})
	})
	for name, start := range Endpoints {
		t.Run(name, func(t *testing.T) {
			addr, _ := start(t)
			test(t, redisconn.Config{URL: addr})
		})
	}
}
