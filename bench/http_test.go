package bench

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// networkDelay is what a store that is a network away adds to each round trip.
const networkDelay = 2 * time.Millisecond

// journalCycle is the time between merges of click records. A shorter run could leave their cost out.
const journalCycle = 10 * time.Second

var (
	apiGet  = httpRequest{method: "GET", path: "/api", headers: []string{"User-Agent: wrk"}}
	apiPost = httpRequest{
		method: "POST", path: "/api", body: orderJSON(500),
		headers: []string{"User-Agent: wrk", "Content-Type: application/json"},
	}
	keyHeader = "Idempotency-Key: 8e03978e-40d5-43e8-bc93-6894a57f9324-" + serial
	keyedPost = apiPost.with(keyHeader)

	bare        = rival{name: "bare", binary: func(b *testing.B) string { return caddyBinary(b, "CADDY") }}
	plain       = rival{"plain", thisProgram, "plain_guard"}
	idempotency = rival{"plain", thisProgram, "plain_idempotency @store@"}
)

func thisProgram(b *testing.B) string {
	self, err := os.Executable()
	testenv.Must(b, err)
	return self
}

// ululeBy is ulule/limiter with a limit for each second and key.
func ululeBy(limit int, key string) rival {
	return rival{"ulule", thisProgram, fmt.Sprintf("ulule @store@ %d %s", limit, key)}
}

// caddyRatelimit is that plugin, in the binary that PEER_CADDY names.
func caddyRatelimit(limit int, window, key string) rival {
	return rival{
		name:      "caddy-ratelimit",
		binary:    func(b *testing.B) string { return caddyBinary(b, "PEER_CADDY") },
		directive: fmt.Sprintf("rate_limit {\nzone z {\nkey %s\nevents %d\nwindow %s\n}\n}", key, limit, window),
	}
}

func redisAt(addr string, servers ...*testenv.Redis) store {
	return store{option: "type redis " + addr, addr: addr, redis: servers}
}

func nearRedis(b *testing.B) store {
	server := testenv.StartRedis(b)
	return redisAt(server.Addr, server)
}

func farRedis(b *testing.B) store {
	server := testenv.StartRedis(b)
	return redisAt(startDelay(b, server.Addr, networkDelay), server)
}

const (
	byAddress    = "click_limit 100 {}"
	busyBudget   = "click_limit 1000000 {\nkey everyone\n}"
	repeatSubmit = "repeat_submit {}"
)

// BenchmarkHTTP is the main table: Caddy with our defaults, beside a peer or a bare Caddy.
func BenchmarkHTTP(b *testing.B) {
	perAddress, oneBudget := ululeBy(100, "{client_ip}"), ululeBy(1_000_000, "everyone")
	runRows(b, []row{{
		name: "click-redis", connections: []int{1, 4, 16, 64, 256}, traffic: once(apiGet),
		store: nearRedis, ours: byAddress, rivals: []rival{perAddress}, duration: journalCycle,
	}, {
		name: "click-redis-2ms", connections: []int{4, 64, 256}, traffic: once(apiGet),
		store: farRedis, ours: byAddress, rivals: []rival{perAddress},
	}, {
		name: "busy-redis", connections: []int{64}, traffic: once(apiGet),
		store: nearRedis, ours: busyBudget, rivals: []rival{oneBudget, bare},
	}, {
		name: "busy-redis-2ms", connections: []int{32}, traffic: once(apiGet),
		store: farRedis, ours: busyBudget, rivals: []rival{oneBudget},
	}, {
		name: "keyed-redis", connections: []int{4, 64}, traffic: once(keyedPost),
		store: nearRedis, ours: repeatSubmit, rivals: []rival{idempotency},
	}, {
		name: "keyed-redis-2ms", connections: []int{4, 64}, traffic: once(keyedPost),
		store: farRedis, ours: repeatSubmit, rivals: []rival{idempotency},
	}, {
		name: "keyed-local", connections: []int{64}, traffic: once(keyedPost),
		ours: repeatSubmit, rivals: []rival{bare},
	}, {
		name: "click-local", connections: []int{64}, traffic: once(apiGet.with("X-User: user-@user@")),
		ours:     "click_limit 1000 {\nuser {header.X-User}\n}",
		rivals:   []rival{bare, caddyRatelimit(1000, "1s", "{header.X-User}")},
		duration: journalCycle,
	}, {
		name: "reject-local", connections: []int{64}, traffic: once(apiGet),
		ours: "click_limit 1 1m {}", rivals: []rival{bare, caddyRatelimit(1, "1m", "{client_ip}")},
		refused: share{least: 0.99, most: 1},
	}, {
		name: "submit-local", connections: []int{64}, traffic: once(apiPost),
		ours: repeatSubmit, rivals: []rival{bare, plain},
	}})
}
