package oldbudgets

import (
	"fmt"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

func nameInUse(t *testing.T, s *Store, ownName string) string {
	t.Helper()
	r := limiter.Request{Budget: ownName}
	testenv.Must(t, s.rename(&r))
	return r.Budget
}

func TestNodesAgreeOnTheHeirAfterRedisLosesIt(t *testing.T) {
	redis := testenv.StartRedis(t)
	conn := testenv.Connect(t, redisconn.Config{URL: redis.Addr})
	first := New(nil, conn, "test", "old")
	for _, c := range []struct {
		store         *Store
		ownName, want string
	}{{first, "a", "old"}, {New(nil, conn, "test", "old"), "b", "b"}, {New(nil, conn, "test", "old"), "a", "old"}} {
		if got := nameInUse(t, c.store, c.ownName); got != c.want {
			t.Errorf("%s uses the name %s, want %s", c.ownName, got, c.want)
		}
	}

	redis.Do("flushall")
	testenv.Must(t, New(nil, conn, "test", "old").Claim("b"))
	first.stale.Store(true)
	testenv.Eventually(t, time.Minute, func() error {
		if got := nameInUse(t, first, "a"); got != "a" {
			return fmt.Errorf("a still uses the name %s", got)
		}
		return nil
	})
}
