package records_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

const day = 24 * 60 // minutes

// node is a buffer that writes to a zone, and its observer.
type node struct {
	*records.Buffer
	zone   zone
	folded atomic.Int64
}

func (n *node) Dropped(int64)    { n.zone.Error("counts were dropped") }
func (n *node) Overflowed(int64) {}
func (n *node) Folded(k int64)   { n.folded.Add(k) }

func (n *node) Wrote(err error) {
	if err != nil {
		n.zone.Log(err) // it is tried again
	}
}

func (z zone) startNode(maxRecords int64) *node {
	n := &node{zone: z}
	n.zone.maxRecords = maxRecords
	limits := records.Limits{Retention: 30 * 24 * time.Hour, MaxRecords: maxRecords}
	n.Buffer = records.NewBuffer(z.store, limits, quota.New(64<<20), n)
	n.Start(z.store, limits)
	return n
}

// add writes rows, and waits until the zone is no longer nearly full.
func (n *node) add(rows ...records.Row) {
	for _, r := range rows {
		n.Add(r, "")
	}
	if err := n.Sync(n.zone.Context()); err != nil {
		n.zone.Error(err)
	}
	shards := n.Store().Shards()
	for _, shard := range shards {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
			size, err := shard.Size(n.zone.Context())
			if err == nil && size.Records() <= records.HighWater(records.ShardCap(n.zone.maxRecords, len(shards))) {
				break
			}
			if time.Now().After(deadline) {
				n.zone.Errorf("a shard stays at %+v, %v", size, err)
				return
			}
		}
	}
}

// stop returns once the node no longer changes the zone.
func (n *node) stop() { testenv.Retire(n.zone, n.Buffer) }

func visitors(name string, count int, minute records.Minute, clicks int64) (rows []records.Row) {
	for i := range count {
		rows = append(rows, row(fmt.Sprint(name, i), minute, clicks, int64(i%2)))
	}
	return rows
}

func sumOf(rows []records.Row) []records.Row {
	return records.Sum(rows, func(records.Row) records.Row { return records.Row{} })
}

func named(rows []records.Row, prefix string) []records.Row {
	return slices.DeleteFunc(rows, func(r records.Row) bool { return !strings.HasPrefix(r.User, prefix) })
}

// holdsAllOf checks that the zone's totals are the sum of rows, and that its minutes
// from a time on are theirs too, both as the zone's own and as those of its users.
func (z zone) holdsAllOf(rows []records.Row, from records.Minute) {
	z.Helper()
	z.equal(sumOf(z.export(true)), sumOf(rows)...)
	recent := func(rows []records.Row) []records.Row {
		return slices.DeleteFunc(records.Sum(rows, records.ByMinute), func(r records.Row) bool { return r.Minute < from })
	}
	z.equal(z.history("", from, 2*noon), recent(rows)...)
	z.equal(recent(z.export(false)), recent(rows)...)
}

func visitorsCostNoOneTheirHistory(z zone) {
	n := z.startNode(1600)
	now := n.Minute()
	var regular []records.Row
	for age := records.Minute(20 * 60); age >= 0; age -= 60 {
		regular = append(regular, row("ann", now-age, 1, 0))
	}
	all := append([]records.Row{row("away", now-10*day, 500, 3)}, regular...)
	n.add(all...)
	for wave := range 4 {
		rows := visitors(fmt.Sprint("wave", wave, "-"), 1500, now-records.Minute(3-wave), 1)
		n.add(rows...)
		all = append(all, rows...)
	}
	newcomer := row("newcomer", now, 3, 0)
	n.add(newcomer)
	n.stop()

	z.holdsAllOf(append(all, newcomer), now-day)
	z.equal(named(z.export(false), "ann"), regular...)
	z.equal(named(z.export(false), "newcomer"), newcomer)
	z.equal(named(z.export(true), "away"), row("away", 0, 500, 3))
	if kept := len(z.export(true)) + len(z.export(false)); kept > 1600 || n.folded.Load() == 0 {
		z.Errorf("%d records are kept, and %d users were folded", kept, n.folded.Load())
	}
}

// The fresh users are smaller than the idle ones, and fill more than a page of the search.
func idleUsersFoldFirst(z zone) {
	now := records.MinuteOf(time.Now())
	idle := slices.Concat(visitors("idle", 1500, now-40*day, 2), visitors("large", 1000, now-40*day, 9))
	fresh := visitors("fresh", 700, now, 1)
	z.write("w", 1, idle...)
	z.prune(now - 30*day)
	z.write("w", 2, fresh...)
	n := z.startNode(4000)
	n.add()
	n.stop()

	z.holdsAllOf(slices.Concat(idle, fresh), now-day)
	z.equal(z.export(false), records.Sum(fresh, same)...)
	totals := z.export(true)
	left, large := len(named(slices.Clone(totals), "idle")), len(named(totals, "large"))
	if int64(1500-left) != n.folded.Load() || left == 1500 || large != 1000 {
		z.Errorf("%d small and %d large idle users are left, and %d were folded", left, large, n.folded.Load())
	}
}

func fewUsersLoseOnlyOldMinutes(z zone) {
	n := z.startNode(160)
	now := n.Minute()
	rows := []records.Row{row("once", now-3*day, 1, 0)}
	for age := range records.Minute(200) {
		rows = append(rows, row("ann", now-age, 1, 0))
	}
	n.add(rows...)
	n.stop()
	z.equal(z.export(true), row("ann", 0, 200, 0), row("once", 0, 1, 0))
	kept := named(z.export(false), "ann")
	if len(kept) == 0 || len(kept) > 160 || kept[0].Minute != now+1-records.Minute(len(kept)) {
		z.Errorf("%d minutes are left; want the newest, within the cap", len(kept))
	}
}

func foldingMovesTotalsAndMinutes(z zone) {
	var rows []records.Row
	for i, name := range awkwardNames {
		rows = append(rows, row(records.Name(name), noon-records.Minute(i), 2, 1), row(records.Name(name), noon+1, 1, 0))
	}
	z.write("w", 1, rows...)
	var folded int64
	for _, shard := range z.store.Shards() {
		smallest, err := shard.Smallest(z.Context(), records.Cursor{}, 100)
		testenv.Must(z, err)
		for _, user := range smallest {
			z.equal([]records.Row{user}, row(user.User, noon+1, 3, 1))
			for range 2 { // as when two nodes choose the same user
				n, err := shard.Fold(z.Context(), []string{user.User, "unknown"})
				testenv.Must(z, err)
				folded += n
			}
		}
		size, err := shard.Size(z.Context())
		testenv.Must(z, err)
		if want := (records.Size{Users: 1, MinuteRows: int64(len(smallest)) + 1}); len(smallest) > 0 && size != want {
			z.Errorf("the size is %+v, want %+v", size, want)
		}
	}
	z.holdsAllOf(rows, 0)
	z.equal(z.export(true), row(records.Overflow, 0, 3*folded, folded))
}

func twoNodesTrimAtOnce(z zone) {
	now := records.MinuteOf(time.Now())
	var all []records.Row
	var group sync.WaitGroup
	for range 2 {
		n, rows := z.startNode(800), visitors("visitor", 2000, now, 1)
		all = append(all, rows...)
		group.Go(func() {
			defer n.stop()
			for wave := range slices.Chunk(rows, 250) {
				n.add(wave...)
			}
		})
	}
	group.Wait()
	z.holdsAllOf(all, now)
}

// BenchmarkFold measures a step of a trim in the middle of zones of two sizes:
// reading 500 users, and folding 50 of them. The zones last for 10 rounds, so it needs -benchtime 10x.
func BenchmarkFold(b *testing.B) {
	stores := map[string]func(*testing.B) records.Store{
		"redis": func(b *testing.B) records.Store {
			return redisrecords.New(testenv.Connect(b, redisconn.Config{URL: testenv.StartRedis(b).Addr}), "bench", "z")
		},
	}
	for _, database := range testenv.Databases {
		stores[database.Name] = func(b *testing.B) records.Store {
			dsn, _ := database.Start(b).New(b)
			return sqlrecords.New(testenv.ConnectSQL(b, dsn), "z")
		}
	}
	for name, open := range stores {
		for _, users := range []int{20_000, 200_000} {
			b.Run(fmt.Sprintf("%s/users=%d", name, users), func(b *testing.B) {
				store, batch := open(b), records.Batch{Writer: "w", MaxRecords: roomy}
				rows := records.Sum(visitors("visitor", users, noon, 1), same)
				for batch.Rows = range slices.Chunk(rows, 1000) {
					batch.Seq++
					_, err := store.Write(b.Context(), batch)
					testenv.Must(b, err)
				}
				shards := store.Shards()
				middle := records.Cursor{Skipped: int64(users / len(shards) / 2), Last: rows[users/2]}
				for b.Loop() {
					page, err := shards[0].Smallest(b.Context(), middle, 500)
					if len(page) < 50 {
						b.Fatal("no users are left: ", err)
					}
					var names []string
					for _, user := range page[:50] {
						names = append(names, user.User)
					}
					_, err = shards[0].Fold(b.Context(), names)
					testenv.Must(b, err)
				}
			})
		}
	}
}
