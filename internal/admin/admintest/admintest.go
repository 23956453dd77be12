// Package admintest serves the admin API without Caddy, for its own tests and those of the command line.
package admintest

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	checkermem "github.com/caddyrequestguard/caddy-requestguard/checker/memstore"
	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange/exchangetest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/telemetry"
	"github.com/caddyrequestguard/caddy-requestguard/internal/template"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
	limitermem "github.com/caddyrequestguard/caddy-requestguard/limiter/memstore"
)

// Server has the zone "api", which allows a user 2 clicks a minute and then bans
// them for an hour, and a store of claims.
type Server struct {
	Address string
	Claims  checker.Lister

	t       *testing.T
	limiter *clicklimit.Limiter
}

// Start returns a server that ends with the test.
func Start(t *testing.T) *Server {
	reporter := exchangetest.Reporter()
	observer := &telemetry.RecordsObserver{Zone: "api"}
	observer.ReportTo(telemetry.NewStores(t.Context(), reporter).Health(telemetry.Records, "sql"))
	store := sqlrecords.New(testenv.ConnectSQL(t, "sqlite:"+filepath.Join(t.TempDir(), "clicks.db")), "api")
	buffer := records.NewBuffer(store, records.Limits{Retention: time.Hour, MaxRecords: 1000}, quota.New(1<<20), observer)
	t.Cleanup(func() { testenv.Retire(t, buffer) })
	zone := &records.Zone{Buffers: []*records.Buffer{buffer}}

	options := clicklimit.Config{
		Zone: "api", Budget: func() string { return "api" }, IPv4Bits: 32, IPv6Bits: 64, Buffer: buffer, Records: zone,
		Limits: []clicklimit.Limit{{N: clicklimit.Amount{Fixed: 2}, Period: time.Minute}},
		Cost:   clicklimit.Amount{Fixed: 1}, Policy: limiter.Policy{Ban: time.Hour},
	}
	file := testenv.ConnectSQL(t, "sqlite:"+filepath.Join(t.TempDir(), "rules.db"))
	options.Rules = rules.New(sqlrules.New(file, "api"), rules.Options{Observe: func(rules.Task, error) {}})
	options.ParseLimits = config.OverrideCompiler(time.UTC)
	t.Cleanup(options.Rules.Close)
	options.User, _ = template.Parse("{X-User}")
	options.Target, _ = template.Parse("{http.request.uri.path}")
	options.Rejections.Status = http.StatusTooManyRequests
	node := &clicklimit.Node{Local: limitermem.New(1 << 20)}
	local := clicklimit.Store{Limiter: node.Local, Observe: func(error) {}}
	s := &Server{t: t, Claims: checkermem.New(1 << 20), limiter: clicklimit.New(options, local, node, reporter)}

	info := admin.BudgetInfo{Type: "local", Limits: config.Limits{{N: "2", Window: &config.Window{Length: config.Duration(time.Minute)}}}}
	budgets := []admin.Budget{{Info: info, Rules: options.Rules, Limiter: s.limiter}}
	s.listen(admin.Running{
		Zones:      []admin.Zone{{Name: "api", Records: zone, Budgets: budgets}},
		Guards:     []admin.Guard{s},
		Duplicates: new(records.Zone),
		Files:      s,
		Log:        zap.NewNop(),
	})
	return s
}

// listen answers errors as Caddy's admin endpoint does.
func (s *Server) listen(running admin.Running) {
	mux := http.NewServeMux()
	for _, route := range admin.Routes(func() admin.Running { return running }) {
		mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
			if failure, ok := errors.AsType[caddy.APIError](route.Handler.ServeHTTP(w, r)); ok {
				w.WriteHeader(failure.HTTPStatus)
				_ = json.NewEncoder(w).Encode(map[string]string{"error": failure.Error()})
			}
		})
	}
	server := httptest.NewServer(mux)
	s.t.Cleanup(server.Close)
	s.Address = server.Listener.Addr().String()
}

// Records implements admin.Files.
func (*Server) Records() records.File { return nil }

// EraseRules implements admin.Files.
func (*Server) EraseRules(context.Context, []string) error { return nil }

// Click sends requests of a user through the zone's limiter.
func (s *Server) Click(user string, times int) { s.ClickOn("/", user, times) }

// ClickOn is Click for a path, which is the zone's target.
func (s *Server) ClickOn(path, user string, times int) {
	for range times {
		r := exchangetest.Request(s.t.Context(), "GET "+path, "", "X-User: "+user)
		x := exchangetest.New(httptest.NewRecorder(), r, func(http.ResponseWriter, *http.Request) {})
		testenv.Must(s.t, s.limiter.Serve(x, new(clicklimit.Trail)))
	}
}
