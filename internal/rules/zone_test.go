package rules_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisrules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func inFile(t *testing.T, path string) rules.Store {
	return sqlrules.New(testenv.ConnectSQL(t, "sqlite:"+path), "z")
}

func newZone(t *testing.T, store rules.Store) *rules.Zone {
	z := rules.New(store, rules.Options{Observe: func(rules.Task, error) {}})
	t.Cleanup(z.Close)
	return z
}

func ban(user string, end rules.Moment) rules.Rule {
	return rules.Rule{Subject: rules.Subject{Kind: rules.Ban, User: user}, End: end}
}

func expectBanned(t *testing.T, z *rules.Zone, want ...string) {
	t.Helper()
	got := slices.DeleteFunc([]string{"ann", "bob"}, func(user string) bool { return z.Find(rules.Ban, user) == nil })
	if !slices.Equal(got, want) {
		t.Errorf("banned: got %v, want %v", got, want)
	}
}

// indexed reads the whole index, in pages of a given size.
func indexed(t *testing.T, z *rules.Zone, size int) (all []rules.Item) {
	t.Helper()
	for after := rules.Top; ; after = all[len(all)-1] {
		page := rules.NewPage(after, size)
		testenv.Must(t, z.ListIndex(t.Context(), page))
		all = append(all, page.Items...)
		if !page.IsFull() {
			return all
		}
	}
}

func TestStores(t *testing.T) {
	suite := func(t *testing.T, open func(zone string) rules.Store) {
		t.Run("nodes", func(t *testing.T) { testNodesAgree(t, open("nodes")) })
		t.Run("index", func(t *testing.T) { testIndex(t, open("index")) })
		t.Run("prune", func(t *testing.T) { testPrune(t, open("prune")) })
	}
	onRedis := func(t *testing.T, config redisconn.Config) {
		conn := testenv.Connect(t, config)
		suite(t, func(zone string) rules.Store { return redisrules.New(conn, "p", zone) })
	}
	t.Run("sqlite", func(t *testing.T) {
		conn := testenv.ConnectSQL(t, "sqlite:"+filepath.Join(t.TempDir(), "rules.db"))
		suite(t, func(zone string) rules.Store { return sqlrules.New(conn, zone) })
	})
	testenv.EachRedis(t, onRedis)
}

func testNodesAgree(t *testing.T, store rules.Store) {
	ctx, a, b := t.Context(), newZone(t, store), newZone(t, store)
	expectBanned(t, b)
	testenv.Must(t, a.Put(ctx, ban("ann", rules.After(time.Hour))))
	testenv.Must(t, a.Put(ctx, ban("bob", rules.Never)))
	expectBanned(t, a, "ann", "bob")
	testenv.Must(t, b.Sync(ctx))
	testenv.Must(t, b.Remove(ctx, rules.Ban, "ann"))
	testenv.Must(t, b.Remove(ctx, rules.Override, "bob"))
	testenv.Must(t, a.Sync(ctx))
	expectBanned(t, a, "bob")

	changes, err := store.Changes(ctx, 2, 10)
	testenv.Must(t, err)
	if changes.Latest != 3 || len(changes.Entries) != 1 || changes.Entries[0].Value != "" {
		t.Errorf("got %+v, want only the removal of ann's ban, without her name", changes)
	}
}

func testIndex(t *testing.T, store rules.Store) {
	ctx, z, end := t.Context(), newZone(t, store), rules.After(time.Hour)
	var want []rules.Item
	for i := range 1000 { // with many that end at the same moment
		want = append(want, rules.Item{User: fmt.Sprint("é ", i), End: end + rules.Moment(i%13)})
	}
	testenv.Must(t, store.Index(ctx, want))
	testenv.Must(t, store.Index(ctx, []rules.Item{{User: want[1].User, End: end - 5}, {User: "over", End: 5}}))
	testenv.Must(t, z.Unban(ctx, want[0].User))
	want = slices.SortedFunc(slices.Values(want[1:]), rules.Compare)
	if got := indexed(t, z, 60); !slices.Equal(got, want) {
		t.Errorf("got %d bans, want %d, in order", len(got), len(want))
	}

	z.NoteBan("ann", 2*time.Hour)
	z.NoteBan("bob", 3*time.Hour)
	testenv.Must(t, z.Unban(ctx, "bob"))
	z.Close()
	if first := indexed(t, newZone(t, store), 1000)[0]; first.User != "ann" {
		t.Errorf("after a restart, the first ban is %v", first)
	}
}

func testPrune(t *testing.T, store rules.Store) {
	ctx, now := t.Context(), rules.After(time.Hour)
	for i, end := range []rules.Moment{now - 2, now - 1, now, rules.Never} {
		testenv.Must(t, store.Put(ctx, rules.Entry{ID: fmt.Sprint(i), Value: "{}", End: end}))
		testenv.Must(t, store.Index(ctx, []rules.Item{{User: fmt.Sprint(i), End: min(end, now)}}))
	}
	for _, want := range []bool{true, true, false} {
		if more, err := store.Prune(ctx, now, 1); more != want || err != nil {
			t.Errorf("got %v, %v, want %v", more, err, want)
		}
	}
	changes, err := store.Changes(ctx, 0, 10)
	testenv.Must(t, err)
	if bans := indexed(t, newZone(t, store), 10); len(changes.Entries) != 2 || len(bans) != 2 {
		t.Errorf("got %v and %v, want two of each", changes.Entries, bans)
	}
}

func TestAnOperatorCanActOnAFullRedis(t *testing.T) {
	server := testenv.StartRedis(t)
	z := newZone(t, redisrules.New(testenv.Connect(t, redisconn.Config{URL: server.Addr}), "p", "z"))
	server.Do("CONFIG", "SET", "maxmemory", "1")
	testenv.Must(t, z.Put(t.Context(), ban("ann", rules.Never)))
	expectBanned(t, z, "ann")
	testenv.Must(t, z.Unban(t.Context(), "ann"))
	expectBanned(t, z)
}

func TestNodesFollowAStoreThatLostItsData(t *testing.T) {
	server := testenv.StartRedis(t)
	store := redisrules.New(testenv.Connect(t, redisconn.Config{URL: server.Addr}), "p", "z")
	a, b := newZone(t, store), newZone(t, store)
	testenv.Must(t, a.Put(t.Context(), ban("ann", rules.Never)))
	server.Do("FLUSHALL")
	testenv.Must(t, b.Put(t.Context(), ban("bob", rules.Never))) // under the same version
	testenv.Must(t, a.Sync(t.Context()))
	expectBanned(t, a, "bob")
}

func TestTheFileIsCreatedOnlyWhenNeeded(t *testing.T) {
	directory := filepath.Join(t.TempDir(), "data")
	path := filepath.Join(directory, "rules.db")
	z := newZone(t, inFile(t, path))
	expectBanned(t, z)
	testenv.Must(t, z.Unban(t.Context(), "ann"))
	indexed(t, z, 10)
	if _, err := os.Stat(directory); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("got %v, want no directory", err)
	}

	testenv.Must(t, os.WriteFile(directory, nil, 0o600)) // no one can write below a file
	if z.Put(t.Context(), ban("ann", rules.Never)) == nil {
		t.Error("a ban that cannot be kept was accepted")
	}
	z.NoteBan("bob", time.Hour)
	z.Close()
	if bans := indexed(t, z, 10); len(bans) != 1 {
		t.Errorf("got %v, want the ban that could not be written", bans)
	}
}

// fakeStore has a given number of rules, whose users are their versions.
type fakeStore struct {
	rules.Store
	count         atomic.Int64
	end           rules.Moment
	delay         time.Duration
	isDown        atomic.Bool
	calls, prunes atomic.Int64
}

func (s *fakeStore) Changes(ctx context.Context, after int64, n int) (rules.Changes, error) {
	s.calls.Add(1)
	select {
	case <-time.After(s.delay):
	case <-ctx.Done():
	}
	changes := rules.Changes{Latest: s.count.Load()}
	if s.isDown.Load() {
		return changes, errors.New("down")
	}
	for version := after + 1; version <= changes.Latest && len(changes.Entries) < n; version++ {
		value := fmt.Sprintf(`{"kind":"ban","user":"%d","end":%d}`, version, s.end)
		changes.Entries = append(changes.Entries, rules.Entry{ID: fmt.Sprint(version), Value: value, Version: version})
	}
	return changes, nil
}

func (*fakeStore) Put(context.Context, rules.Entry) error { return nil }

func (s *fakeStore) Prune(context.Context, rules.Moment, int) (bool, error) {
	s.prunes.Add(1)
	return false, nil
}

func TestFollowingAStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &fakeStore{end: rules.After(12 * time.Minute), delay: 100 * time.Millisecond}
		z := newZone(t, store)
		expect := func(when, user string, want bool) {
			t.Helper()
			if got := z.Find(rules.Ban, user) != nil; got != want {
				t.Errorf("%s: banned is %v", when, got)
			}
		}
		store.count.Store(2500)
		expect("at the first request", "2500", true)
		calls := store.calls.Load()
		expect("at the second", "ann", false)
		if store.calls.Load() != calls {
			t.Error("a request asked the store")
		}
		store.count.Add(1)
		time.Sleep(time.Second)
		expect("a second after a change", "2501", true)

		store.isDown.Store(true)
		time.Sleep(6 * time.Minute)
		expect("during an outage", "2501", true)
		store.count.Add(-1)
		store.isDown.Store(false)
		time.Sleep(time.Second)
		expect("after a failover that lost the ban", "2501", false)
		expect("after a failover that kept the ban", "1", true)
		time.Sleep(6 * time.Minute)
		expect("after its end", "1", false)
		if store.prunes.Load() == 0 {
			t.Error("nothing was pruned")
		}
	})
}

func TestRequestsDoNotWaitLongForASilentStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z, began := newZone(t, &fakeStore{delay: time.Hour}), time.Now()
		expectBanned(t, z)
		if waited := time.Since(began); waited != 2*time.Second {
			t.Errorf("two requests waited %v", waited)
		}
	})
}

func TestMemoryIsBounded(t *testing.T) {
	store := &fakeStore{end: rules.Never}
	store.count.Store(rules.MaxRules)
	var overflowed atomic.Bool
	z := rules.New(store, rules.Options{IndexInMemory: true, Observe: func(rules.Task, error) { overflowed.Store(true) }})
	if err := z.Put(t.Context(), ban("ann", rules.Never)); !errors.Is(err, rules.ErrFull) {
		t.Errorf("a new rule got %v", err)
	}
	testenv.Must(t, z.Put(t.Context(), ban("1", rules.Never)))

	for i := range 100_000 {
		z.NoteBan(fmt.Sprint(i), time.Hour)
	}
	z.NoteBan("ann", 2*time.Hour)
	z.Close()
	page := rules.NewPage(rules.Top, 1)
	testenv.Must(t, z.ListIndex(t.Context(), page))
	if page.Items[0].User == "ann" || !overflowed.Load() {
		t.Errorf("got %v, and a report is %v", page.Items, overflowed.Load())
	}
}
