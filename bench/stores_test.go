package bench

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisbudgets"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisclaims"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlclaims"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

var ctx = context.Background()

// redisUnderTest is one Redis, as we and as the peers reach it.
type redisUnderTest struct {
	servers []*testenv.Redis
	conn    *redisconn.Conn
	client  redis.UniversalClient
}

func startRedis(b *testing.B, cluster bool) (r redisUnderTest) {
	if r.servers = []*testenv.Redis{testenv.StartRedis(b)}; cluster {
		r.servers = testenv.StartCluster(b)
	}
	r.conn = testenv.Connect(b, redisconn.Config{URL: r.servers[0].Addr, Cluster: cluster})
	r.client = redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{r.servers[0].Addr}, IsClusterMode: cluster, PoolSize: 256})
	b.Cleanup(func() { _ = r.client.Close() })
	return r
}

func (r redisUnderTest) run(b *testing.B, name string, count int, call func(i int) error) {
	b.Run(name, func(b *testing.B) {
		for _, server := range r.servers {
			server.Do("flushall")
		}
		callers(b, count, call)
	})
}

func (r redisUnderTest) decisions(b *testing.B, name string, count, users int, limit int64) {
	names := make([]string, users)
	for i := range names {
		names[i] = address(i)
	}
	check := func(passed bool, err error) error {
		if err == nil && !passed && users > 1 {
			return errors.New("refused")
		}
		return err
	}
	ours, windows := redisbudgets.New(r.conn, "bench", time.Now), []limiter.Window{{Limit: limit, Period: time.Second}}
	r.run(b, name+"/impl=ours", count, func(i int) error {
		d, err := ours.Take(ctx, limiter.Request{Budget: "default", User: names[i%users], Windows: windows, Cost: 1})
		return check(d.Verdict == limiter.Pass, err)
	})
	gcra := redis_rate.NewLimiter(r.client)
	r.run(b, name+"/impl=redis_rate", count, func(i int) error {
		result, err := gcra.Allow(ctx, names[i%users], redis_rate.PerSecond(int(limit)))
		return check(err == nil && result.Allowed > 0, err)
	})
	store, err := ululeredis.NewStore(r.client)
	testenv.Must(b, err)
	fixed := ulule.New(store, ulule.Rate{Limit: limit, Period: time.Second})
	r.run(b, name+"/impl=ulule", count, func(i int) error {
		result, err := fixed.Get(ctx, names[i%users])
		return check(!result.Reached, err)
	})
}

func newID() checker.ID { return sha256.Sum256(binary.AppendUvarint(nil, rand.Uint64())) }

func claimAndFinish(store checker.Leaser, response []byte) func(int) error {
	return func(int) error {
		claim := checker.Claim{ID: newID(), Owner: rand.Uint64(), Lease: 10 * time.Second, TTL: 5 * time.Second, Keyed: response != nil}
		record, err := store.Claim(ctx, claim)
		if err != nil || !record.HeldBy(claim) {
			return errors.Join(errors.New("not claimed"), err)
		}
		return store.Settle(ctx, claim, checker.Outcome{State: checker.Done, Keep: claim.TTL, Response: response})
	}
}

func (r redisUnderTest) claims(b *testing.B, name string) {
	r.run(b, name+"/impl=ours", 256, claimAndFinish(redisclaims.New(r.conn, "bench"), nil))
	r.run(b, name+"/impl=setnx-del", 256, func(int) error {
		key := "bench:" + newID().String()
		return errors.Join(r.client.SetNX(ctx, key, "1", 10*time.Second).Err(), r.client.Del(ctx, key).Err())
	})
}

func BenchmarkRedis(b *testing.B) {
	r := startRedis(b, false)
	r.decisions(b, "decisions-256-callers", 256, 10_000, 100)
	r.decisions(b, "decisions-lone-caller", 1, 10_000, 100)
	r.decisions(b, "one-user-flooding", 256, 1, 10)
	r.claims(b, "claims-256-callers")
}

// keyed compares with a transaction for each write, which is as durable.
func keyed(b *testing.B, dsn string, db *sql.DB, bytesType string) {
	response := make([]byte, 300)
	b.Run("keyed-256-callers/impl=ours", func(b *testing.B) {
		callers(b, 256, claimAndFinish(sqlclaims.New(testenv.ConnectSQL(b, dsn), time.Minute), response))
	})
	_, err := db.Exec("CREATE TABLE plain (id " + bytesType + " PRIMARY KEY, expires BIGINT, response " + bytesType + "); CREATE INDEX plain_expiry ON plain (expires)")
	testenv.Must(b, err)
	insert, err := db.Prepare("INSERT INTO plain (id, expires) VALUES ($1, $2)")
	testenv.Must(b, err)
	defer insert.Close()
	update, err := db.Prepare("UPDATE plain SET response = $1 WHERE id = $2")
	testenv.Must(b, err)
	defer update.Close()
	b.Run("keyed-256-callers/impl=a-transaction-each", func(b *testing.B) {
		callers(b, 256, func(int) error {
			id := newID()
			_, err := insert.Exec(id[:], time.Now().UnixMicro())
			if err == nil {
				_, err = update.Exec(response, id[:])
			}
			return err
		})
	})
}

func BenchmarkSQLite(b *testing.B) {
	db, err := sql.Open("sqlite", filepath.Join(b.TempDir(), "plain.db")+"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)")
	testenv.Must(b, err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	keyed(b, "sqlite:"+filepath.Join(b.TempDir(), "ours.db"), db, "BLOB")
}
