package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

const noCap = 1 << 40

func sqlRecords(b *testing.B, dsn string) records.Store {
	return sqlrecords.New(testenv.ConnectSQL(b, dsn), "default")
}

// fill gives each user a row in each of the last minutes.
func fill(b *testing.B, store records.Store, users, minutes int) {
	batch, now := records.Batch{Writer: rand.Text()}, records.MinuteOf(time.Now())
	for user := range users {
		for age := range minutes {
			batch.Rows = append(batch.Rows, records.Row{User: fmt.Sprint("user-", user), Minute: now - 1 - records.Minute(age), Counts: records.Counts{Clicks: 1 + mathrand.Int64N(100)}})
		}
		if len(batch.Rows) >= 10_000 || user == users-1 {
			batch.Seq++
			write(b, store, batch)
			batch.Rows = nil
		}
	}
}

// write writes a batch, and merges it if it went to the journal.
func write(b *testing.B, store records.Store, batch records.Batch) {
	batch.Rows, batch.MaxRecords = records.Sum(batch.Rows, records.ByAll), noCap
	_, err := store.Write(ctx, batch)
	testenv.Must(b, cmp.Or(err, records.MergeAll(ctx, store)))
}

type strict struct{ b *testing.B }

func (s strict) Wrote(error)      {}
func (s strict) Overflowed(int64) { s.b.Error("overflowed") }
func (s strict) Folded(int64)     { s.b.Error("folded") }
func (s strict) Dropped(int64)    { s.b.Error("dropped") }

// BenchmarkRecords reads from, and then writes to, zones with ten rows for each user.
func BenchmarkRecords(b *testing.B) {
	stores := map[string]func(*testing.B) records.Store{
		"redis": func(b *testing.B) records.Store {
			return redisrecords.New(startRedis(b, false).conn, "bench", "default")
		},
	}
	for _, database := range testenv.Databases {
		stores[database.Name] = func(b *testing.B) records.Store {
			dsn, _ := database.Start(b).New(b)
			return sqlRecords(b, dsn)
		}
	}
	for name, open := range stores {
		for _, users := range []int{100_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/users=%d", name, users), func(b *testing.B) {
				store := open(b)
				fill(b, store, users, 10)
				readAndWrite(b, store, users)
			})
		}
	}
}

func readAndWrite(b *testing.B, store records.Store, users int) {
	buffer := records.NewBuffer(store, records.Limits{Retention: time.Hour, MaxRecords: noCap}, quota.New(1<<30), strict{b})
	defer testenv.Retire(b, buffer)
	b.Run("total", func(b *testing.B) {
		for b.Loop() {
			if total, err := buffer.Total(ctx, fmt.Sprint("user-", mathrand.IntN(users))); total.Clicks == 0 {
				b.Fatal("no total: ", err)
			}
		}
	})
	b.Run("top-10", func(b *testing.B) {
		for b.Loop() {
			if top, err := records.Top(ctx, store, records.TopQuery{N: 10}); len(top) != 10 {
				b.Fatal("no top: ", err)
			}
		}
	})
	// Each round is a second in which other users click. "durable" is what a burst
	// needs, and "merged" what a lasting load needs.
	for name, finish := range map[string]func(context.Context) error{"durable": buffer.Flush, "merged": buffer.Sync} {
		b.Run("write-"+name, func(b *testing.B) {
			const distinct, seconds = 20_000, 10
			testenv.Must(b, buffer.Sync(ctx))
			b.ResetTimer()
			for range b.N {
				for second := range seconds {
					for i := range distinct {
						user := fmt.Sprint("user-", (second*distinct+i)*7919%users)
						buffer.Add(records.Row{User: user, Minute: buffer.Minute(), Counts: records.Counts{Clicks: 1}}, "")
					}
					testenv.Must(b, buffer.Flush(ctx))
				}
				testenv.Must(b, finish(ctx))
			}
			b.ReportMetric(float64(b.N*seconds*distinct)/b.Elapsed().Seconds(), "users/s")
		})
	}
	testenv.Must(b, buffer.Sync(ctx))
}
