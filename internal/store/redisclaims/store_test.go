package redisclaims_test

import (
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/checker/checkertest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisclaims"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func TestConformance(t *testing.T) {
	testenv.EachRedis(t, func(t *testing.T, config redisconn.Config) {
		var clock testenv.Clock
		config.Now = clock.Now
		store := redisclaims.New(testenv.Connect(t, config), "test")
		checkertest.Leaser(t, store, checkertest.Clock{Advance: clock.Advance, Unit: time.Minute})
		checkertest.Lister(t, store, checkertest.Clock{Advance: clock.Advance, Unit: time.Minute})
	})
}

func TestKeysExpireByThemselves(t *testing.T) {
	server := testenv.StartRedis(t)
	store := redisclaims.New(testenv.Connect(t, redisconn.Config{URL: server.Addr}), "test")
	claim := checker.Claim{Owner: 1, Lease: 10 * time.Second, TTL: time.Hour}
	_, err := store.Claim(t.Context(), claim)
	testenv.Must(t, err)
	left := server.Client.PTTL(t.Context(), "test:claim1:"+claim.ID.String()).Val()
	if left < time.Hour || left > time.Hour+11*time.Second {
		t.Errorf("the key lasts %v, want the lease and the TTL", left)
	}
}

func TestAKeyedClaimNeedsItsReplica(t *testing.T) {
	_, primary, replica := testenv.StartSentinel(t)
	store := redisclaims.New(testenv.Connect(t, redisconn.Config{URL: primary.Addr, Timeout: time.Second}), "test")
	claim := func(id byte, keyed bool) error {
		_, err := store.Claim(t.Context(), checker.Claim{ID: checker.ID{id}, Owner: 1, Lease: time.Minute, Keyed: keyed})
		return err
	}
	testenv.Must(t, claim(1, true))
	if keys := replica.Do("exists", "test:claim1:"+checker.ID{1}.String()); keys != "1" {
		t.Errorf("the replica has %s keys of the claim when the claim returns, want 1", keys)
	}
	replica.Freeze()
	if err := claim(2, true); err == nil || !strings.Contains(err.Error(), "0 of 1 replicas") {
		t.Errorf("a keyed claim with a frozen replica gave %v", err)
	}
	testenv.Must(t, claim(3, false))
}
