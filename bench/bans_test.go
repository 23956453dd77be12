package bench

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange/exchangetest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisbudgets"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisrules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
	"github.com/caddyrequestguard/caddy-requestguard/limiter/memstore"
)

// BenchmarkBans reads page after page of 100 bans through the admin API's handler.
// The zone has a million users, of whom every tenth is banned.
func BenchmarkBans(b *testing.B) {
	b.Run("local", func(b *testing.B) {
		file := testenv.ConnectSQL(b, "sqlite:"+filepath.Join(b.TempDir(), "rules.db"))
		readBans(b, memstore.New(1<<30), sqlrules.New(file, "z"))
	})
	b.Run("redis", func(b *testing.B) {
		conn := startRedis(b, false).conn
		readBans(b, redisbudgets.New(conn, "bench", time.Now), redisrules.New(conn, "bench", "z"))
	})
}

// BenchmarkBansNone measures the two look-ups of a request in a zone without bans or overrides.
func BenchmarkBansNone(b *testing.B) {
	file := testenv.ConnectSQL(b, "sqlite:"+filepath.Join(b.TempDir(), "rules.db"))
	zone := rules.New(sqlrules.New(file, "z"), rules.Options{Observe: func(rules.Task, error) {}})
	defer zone.Close()
	for b.Loop() {
		if zone.Find(rules.Override, "ann") != nil || zone.Find(rules.Ban, "ann") != nil {
			b.Fatal("there is a rule")
		}
	}
}

func fillBans(b *testing.B, budgets limiter.Limiter, store rules.Store) {
	const users, chunk = 1_000_000, 1000
	var group errgroup.Group
	group.SetLimit(256)
	for first := 0; first < users; first += chunk {
		group.Go(func() error {
			r := limiter.Request{Budget: "z", Windows: []limiter.Window{{Limit: 1, Period: time.Hour}}, Cost: 1}
			r.Policy.Ban = time.Hour
			var bans []rules.Item
			for click := range chunk + chunk/10 { // the first users come twice
				r.User = address(first + click%chunk)
				r.Client = r.User
				decision, err := budgets.Take(ctx, r)
				if err != nil {
					return err
				}
				if decision.Verdict == limiter.NewlyBanned {
					bans = append(bans, rules.Item{User: r.User, End: rules.After(time.Hour)})
				}
			}
			return store.Index(ctx, bans)
		})
	}
	testenv.Must(b, group.Wait())
}

func readBans(b *testing.B, budgets limiter.Limiter, store rules.Store) {
	fillBans(b, budgets, store)
	zone := rules.New(store, rules.Options{Observe: func(rules.Task, error) {}})
	defer zone.Close()
	config := clicklimit.Config{Budget: func() string { return "z" }, Limits: []clicklimit.Limit{{Period: time.Hour}}, Rules: zone}
	engine := clicklimit.New(config, clicklimit.Store{Limiter: budgets}, new(clicklimit.Node), exchangetest.Reporter())
	running := admin.Running{Zones: []admin.Zone{{Name: "z", Budgets: []admin.Budget{{Rules: zone, Limiter: engine}}}}}
	mux := http.NewServeMux()
	for _, route := range admin.Routes(func() admin.Running { return running }) {
		mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
			testenv.Must(b, route.Handler.ServeHTTP(w, r))
		})
	}
	after := ""
	for b.Loop() {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, fmt.Sprint(admin.Prefix, "bans/z?after=", after), nil))
		var page admin.BanList
		testenv.Must(b, json.Unmarshal(w.Body.Bytes(), &page))
		if len(page.Bans) != 100 && (after == "" || page.Next != "") {
			b.Fatalf("a page has %d bans", len(page.Bans))
		}
		after = page.Next
	}
}
