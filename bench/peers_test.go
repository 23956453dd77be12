package bench

import (
	"os"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/redis/go-redis/v9"
)

// TestMain makes this program, when it is told to run, a Caddy with the peers' directives:
//
//	plain_guard
//	ulule <redis> <limit a second> <key with placeholders>
//	plain_idempotency <redis or PostgreSQL>
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "run" {
		os.Exit(m.Run())
	}
	register("plain_guard", func([]string) peerHandler { return newPlainGuard() })
	register("ulule", func(args []string) peerHandler { return &ululeHandler{Args: args} })
	register("plain_idempotency", func(args []string) peerHandler { return &plainIdempotency{Args: args} })
	caddycmd.Main()
}

type peerHandler interface {
	caddy.Module
	caddyhttp.MiddlewareHandler
}

func register(directive string, build func(args []string) peerHandler) {
	caddy.RegisterModule(build(nil))
	httpcaddyfile.RegisterHandlerDirective(directive, func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		h.Next()
		return build(h.RemainingArgs()), nil
	})
}

// clusterScheme goes before the address of a node of a Redis Cluster.
const clusterScheme = "cluster://"

// peerClient connects a peer to Redis. It gets a connection for each request
// that can be under way, so that it never waits for one.
func peerClient(addr string) redis.UniversalClient {
	addr, cluster := strings.CutPrefix(addr, clusterScheme)
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{addr}, IsClusterMode: cluster, PoolSize: 256})
}
