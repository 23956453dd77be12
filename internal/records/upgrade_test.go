package records_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// TestAnUpgradeGoesOnBesideWrites takes away what version 1 did not store. The end-to-end tests open what it did store.
func TestAnUpgradeGoesOnBesideWrites(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, server *testenv.Database) {
		dsn, db := server.New(t)
		open := func() records.Store { return sqlrecords.New(testenv.ConnectSQL(t, dsn), "z") }
		upgrade(t, open, func() {
			for _, statement := range []string{
				"DROP TABLE click_states", "DROP TABLE click_ranks", "DROP TABLE click_targets", "DROP TABLE click_target_minutes",
				"DROP TABLE click_target_totals", "DROP TABLE click_target_details", "UPDATE request_guard_schema SET version = 1",
			} {
				_, err := db.Exec(statement)
				testenv.Must(t, err)
			}
		})
	})
	t.Run("redis", func(t *testing.T) {
		server := testenv.StartRedis(t)
		conn := testenv.Connect(t, redisconn.Config{URL: server.Addr})
		upgrade(t, func() records.Store { return redisrecords.New(conn, "test", "z") }, func() {
			for _, pattern := range []string{"*:ranks1:*", "*:state"} {
				testenv.Must(t, server.Client.Del(t.Context(), server.Client.Keys(t.Context(), pattern).Val()...).Err())
			}
		})
	})
}

func upgrade(t *testing.T, open func() records.Store, downgrade func()) {
	random, m := rand.New(rand.NewPCG(14, 2)), new(model)
	z, now := zone{t, open(), roomy}, records.MinuteOf(time.Now())
	write := func(seq int64, count int, target string) {
		var rows []records.Row
		for range count {
			age := []records.Minute{0, 0, 0, 1, 2 * day}[random.IntN(5)]
			r := row(fmt.Sprint("user-", random.IntN(12_000)), now-age, 1+random.Int64N(9), random.Int64N(3))
			r.Target = target
			rows = append(rows, r)
		}
		z.write("w", seq, rows...)
		m.all, m.kept = append(m.all, rows...), append(m.kept, rows...)
	}
	write(1, 12_000, "")
	downgrade()

	// Each step starts afresh, as after a kill.
	from := records.RecentFrom()
	for seq := int64(2); seq < 6; seq++ {
		z.store = open()
		z.slide(from, 1)
		write(seq, 300, "/new")
		z.agrees(m, records.Filter{From: now - day, To: now + 1})
	}
	z.agrees(m, records.Filter{})
	z.ranksExactly(m, records.RecentFrom())
	z.ranksExactly(m, now)
}
