package memstore_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
	"github.com/caddyrequestguard/caddy-requestguard/limiter/limitertest"
	"github.com/caddyrequestguard/caddy-requestguard/limiter/memstore"
)

// load returns a new store with what the file holds now, as after a crash.
func load(t testing.TB, path string) *memstore.Persistent {
	return memstore.Open(path, memstore.New(256<<20), func(err error) { t.Errorf("reported: %v", err) })
}

func start(t testing.TB, path string) *memstore.Persistent {
	store := load(t, path)
	store.Start()
	return store
}

// inBubble runs a test with a fake clock, and a started store.
func inBubble(t *testing.T, test func(t *testing.T, store *memstore.Persistent, path string)) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "budgets")
		test(t, start(t, path), path)
	})
}

func awaitSave() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func request(user string, limit int64, period time.Duration) limiter.Request {
	return limiter.Request{Budget: "b", User: user, Cost: 1, Windows: []limiter.Window{{Limit: limit, Period: period}}}
}

func expect(t *testing.T, store limiter.Limiter, r limiter.Request, verdicts ...limiter.Verdict) (d limiter.Decision) {
	t.Helper()
	for i, want := range verdicts {
		var err error
		d, err = store.Take(t.Context(), r)
		if d.Verdict != want || err != nil {
			t.Errorf("request %d of %s got verdict %d, %v; want %d", i+1, r.User, d.Verdict, err, want)
		}
	}
	return d
}

func TestAPersistentStoreKeepsTheContract(t *testing.T) {
	inBubble(t, func(t *testing.T, store *memstore.Persistent, _ string) {
		defer store.Close()
		limitertest.Limiter(t, store, limitertest.Clock{Advance: time.Sleep, Unit: 20 * time.Second})
	})
}

// A store that restarts at random must decide as one that never does.
func TestRestartsChangeNoDecision(t *testing.T) {
	for seed := range uint64(6) {
		inBubble(t, func(t *testing.T, store *memstore.Persistent, path string) {
			steady, random := memstore.New(1<<20), rand.New(rand.NewPCG(seed, 0))
			r := limiter.Request{
				Windows: []limiter.Window{{Limit: 5, Period: 10 * time.Second}, {Limit: 20, Period: 2 * time.Minute}},
				Policy:  limiter.Policy{Ban: time.Duration(seed%2) * time.Minute, MaxDelay: time.Duration(seed%3) * time.Second},
			}
			for step := range 400 {
				time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
				switch random.IntN(40) {
				case 0: // a clean stop
					store.Close()
					time.Sleep(time.Duration(random.IntN(30)) * time.Second)
					store = start(t, path)
				case 1: // a crash
					awaitSave()
					next := load(t, path)
					store.Close()
					store = next
				}
				store.Start()
				r.User, r.Cost = strconv.Itoa(random.IntN(2)), 1+random.Int64N(3)
				want, _ := steady.Take(t.Context(), r)
				got, err := store.Take(t.Context(), r)
				got.ChargedAt = want.ChargedAt
				if got != want || err != nil {
					t.Errorf("seed %d, step %d: got %+v, %v; want %+v", seed, step, got, err, want)
					break
				}
			}
			store.Close()
		})
	}
}

func TestShortWindowsAreSavedAtTheEndAndTheirBansAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, store *memstore.Persistent, path string) {
		brief, banned := request("brief", 1, 30*time.Second), request("banned", 1, time.Second)
		banned.Policy.Ban = time.Hour
		expect(t, store, banned, limiter.Pass, limiter.NewlyBanned)
		awaitSave()
		expect(t, store, brief, limiter.Pass)
		awaitSave()
		crashed := load(t, path)
		expect(t, crashed, brief, limiter.Pass)
		if d := expect(t, crashed, banned, limiter.Banned); d.Wait != time.Hour-2*time.Second {
			t.Errorf("the ban has %v left", d.Wait)
		}
		store.Close()
		expect(t, load(t, path), brief, limiter.OverLimit)
	})
}

func TestResetsAndRefundsAreSaved(t *testing.T) {
	inBubble(t, func(t *testing.T, store *memstore.Persistent, path string) {
		defer store.Close()
		reset, refunded := request("reset", 1, 24*time.Hour), request("refunded", 2, 24*time.Hour)
		reset.Policy.Ban = 24 * time.Hour
		expect(t, store, reset, limiter.Pass, limiter.NewlyBanned)
		d := expect(t, store, refunded, limiter.Pass, limiter.Pass)
		awaitSave()
		_ = store.Reset(t.Context(), reset)
		_ = store.Settle(t.Context(), refunded, limiter.Settlement{Refund: true, ChargedAt: d.ChargedAt})
		for _, pause := range []time.Duration{0, time.Hour} {
			time.Sleep(pause)
			awaitSave()
			crashed := load(t, path)
			expect(t, crashed, reset, limiter.Pass)
			expect(t, crashed, refunded, limiter.Pass, limiter.OverLimit)
		}
	})
}

func TestTheFileHoldsNoNamesSlotsOrUnsavedBudgets(t *testing.T) {
	inBubble(t, func(t *testing.T, store *memstore.Persistent, path string) {
		saved, unsaved := request("ann@example.com", 2, time.Hour), request("bob", 1, time.Hour)
		saved.Client, saved.Policy.MaxConcurrent = "192.0.2.1", 1
		expect(t, store, saved, limiter.Pass, limiter.Busy)
		expect(t, store.Store, unsaved, limiter.Pass)
		store.Close()
		data, err := os.ReadFile(path)
		if err != nil || bytes.Contains(data, []byte(saved.User)) || bytes.Contains(data, []byte(saved.Client)) {
			t.Errorf("the file holds %q, %v", data, err)
		}
		restarted := load(t, path)
		expect(t, restarted, saved, limiter.Pass, limiter.OverLimit)
		expect(t, restarted, unsaved, limiter.Pass)
	})
}

func TestRestoredBudgetsCountAgainstTheCapAndExpire(t *testing.T) {
	inBubble(t, func(t *testing.T, store *memstore.Persistent, path string) {
		for user := range 1000 {
			for range 1 + user%3 {
				time.Sleep(time.Millisecond)
				expect(t, store, request(strconv.Itoa(user), 3, time.Minute), limiter.Pass)
			}
		}
		store.Close()
		small := memstore.Open(path, memstore.New(1000), func(err error) { t.Error(err) })
		for user := 2; user < 1000; user += 3 {
			expect(t, small, request(strconv.Itoa(user), 3, time.Minute), limiter.OverLimit)
		}
		if small.Used() < 1000*128 {
			t.Errorf("%d bytes are counted", small.Used())
		}
		time.Sleep(2 * time.Minute)
		if small.Used() != 0 || load(t, path).Used() != 0 {
			t.Errorf("%d bytes are counted after all budgets expired", small.Used())
		}
	})
}

func TestASuccessorKeepsItsOwnChangesAndTakesTheRest(t *testing.T) {
	inBubble(t, func(t *testing.T, first *memstore.Persistent, path string) {
		ann, bob := request("ann", 2, time.Hour), request("bob", 2, time.Hour)
		expect(t, first, ann, limiter.Pass)
		expect(t, first, bob, limiter.Pass)
		awaitSave()
		second := load(t, path)
		expect(t, first, ann, limiter.Pass)
		expect(t, second, bob, limiter.Pass)
		first.Close()
		second.Start()
		defer second.Close()
		awaitSave()
		expect(t, second, ann, limiter.OverLimit)
		expect(t, second, bob, limiter.OverLimit)
	})
}

// version1 was written at the start of a bubble's time. Ann has spent 2 of 2 a day, and is banned for 48 hours.
const version1 = "" +
	"726571756573745f6775617264206275646765747320310a4b0a88eb00000000000000220d234ccf8dddca00000000003b9a" +
	"ca009b750d8962b33d62850c91d31ad2e8d0b226a0ffe5a401d0efe5a401040002d00f02"

func TestVersion1OfTheFileIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "budgets")
		data, _ := hex.DecodeString(version1)
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		status, _ := load(t, path).Inspect(t.Context(), request("ann", 2, 24*time.Hour))
		usage := limiter.Usage{Used: 2, Reset: 23 * time.Hour}
		if status.Windows[0] != usage || status.BanLeft != 47*time.Hour+time.Second {
			t.Errorf("the budget is %+v", status)
		}
	})
}

// BenchmarkLoad restores a million budgets, with the given number of charges in each.
func BenchmarkLoad(b *testing.B) {
	const budgets = 1_000_000
	for _, charges := range []int{1, 5} {
		b.Run("charges="+strconv.Itoa(charges), func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "budgets")
			store := start(b, path)
			store.Resize(1 << 30)
			for i := range budgets * charges {
				_, _ = store.Take(context.Background(), request(strconv.Itoa(i%budgets), 10, time.Hour))
			}
			store.Close()
			for b.Loop() {
				if used := load(b, path).Used(); used < budgets*128 {
					b.Fatalf("only %d bytes were restored", used)
				}
			}
			if info, err := os.Stat(path); err == nil {
				b.ReportMetric(float64(info.Size())/budgets, "file-B/budget")
			}
		})
	}
}
