package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Endpoints start the kinds of Redis that look like a single server and are not. Each takes
// lines of configuration for its servers, and returns its address and the servers behind it.
var Endpoints = map[string]func(t testing.TB, config ...string) (addr string, servers []*Redis){
	"one slot for each script": func(t testing.TB, config ...string) (string, []*Redis) {
		server := StartOneSlotRedis(t, config...)
		return server.Addr, []*Redis{server}
	},
	"twemproxy": func(t testing.TB, config ...string) (string, []*Redis) {
		servers := []*Redis{StartRedis(t, config...), StartRedis(t, config...)}
		return StartTwemproxy(t, servers...), servers
	},
	"routed by first key": func(t testing.TB, config ...string) (string, []*Redis) {
		servers := []*Redis{StartRedis(t, config...), StartRedis(t, config...)}
		return StartRedisRelay(t, servers...).Addr, servers
	},
}

// StartOneSlotRedis starts a server that refuses a script with keys of several slots, and
// does not know CLUSTER, as some hosted services do. It is a cluster of one node.
func StartOneSlotRedis(t testing.TB, config ...string) *Redis {
	t.Helper()
	server, _ := startClusterNode(t, append([]string{"rename-command cluster hidden-cluster"}, config...))
	server.Do("hidden-cluster", "addslotsrange", "0", "16383")
	server.Await("cluster_state:ok", "hidden-cluster", "info")
	return server
}

// StartTwemproxy starts twemproxy in front of servers, without a hash_tag, and returns its address.
func StartTwemproxy(t testing.TB, servers ...*Redis) string {
	t.Helper()
	program := Program(t, "nutcracker", "nutcracker", "/usr/sbin/nutcracker")
	addr := FreeAddr(t)
	config := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  hash: murmur\n  servers:\n", addr)
	for _, server := range servers {
		config += "    - " + server.Addr + ":1\n"
	}
	file := filepath.Join(t.TempDir(), "nutcracker.yml")
	Must(t, os.WriteFile(file, []byte(config), 0o600))
	args := []string{"--conf-file", file, "--stats-addr", "127.0.0.1", "--stats-port", Port(FreeAddr(t))}
	Launch(t, func() *exec.Cmd { return exec.Command(program, args...) }, accepting(addr))
	return addr
}
