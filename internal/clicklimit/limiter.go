// Package clicklimit is the engine of click_limit: it charges each request to
// its user's budget, refuses those that do not fit, and counts both.
//
// A budget is what one user may still do under a directive's limits.
// Limiter.Serve in click.go shows a request's whole way.
package clicklimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddyrequestguard/caddy-requestguard/internal/answer"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/cors"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/spool"
	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/telemetry"
	"github.com/caddyrequestguard/caddy-requestguard/internal/template"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// Config is a directive's options, with their defaults filled in.
type Config struct {
	// Zone is the name under which the directive's clicks are recorded and reported.
	Zone string
	// Budget returns the name of the directive's budgets, which may be known only
	// once the whole config has loaded.
	Budget func() string

	// Limits run from the shortest window to the longest, and then come those with a Calendar.
	Limits []Limit
	Cost   Amount
	Policy limiter.Policy
	// CountOn, if set, says which answers keep a provisional charge, and ResetOn which clear the budget.
	CountOn, ResetOn answer.Conditions
	// ResponseCost, if set, makes Cost an estimate, which is provisional.
	ResponseCost ResponseCost

	// User, Key and Field say who is calling. At most one is set, and a Key is a secret.
	User, Key *template.Template
	Field     *UserField
	// IPv4Bits and IPv6Bits are the bits that addresses with one budget have in common.
	IPv4Bits, IPv6Bits int
	// AnonymizingSecret, if set, gives the secret of the digests that take the place of addresses.
	AnonymizingSecret func() []byte

	Headers    Headers
	Jitter     float64
	OnError    exchange.OnError
	DryRun     bool
	Rejections problem.Writer

	// Buffer takes the directive's counts, unless it is nil. Records are those of the whole zone.
	Buffer  *records.Buffer
	Records *records.Zone
	// RecordIf, if set, chooses the requests to record, and Target names what they click.
	RecordIf func(*http.Request) bool
	Target   *template.Template

	// Rules are the zone's bans and overrides, unless it is nil. ParseLimits reads the limits of an override.
	Rules       *rules.Zone
	ParseLimits func(text string) ([]Limit, error)
}

// Limit allows N in any stretch of Period, or in each period of Calendar if that is set.
type Limit struct {
	N        Amount
	Period   time.Duration
	Calendar *limiter.Calendar
	// Name is the period as the headers show it.
	Name string
}

// Store is where a directive keeps its budgets.
type Store struct {
	limiter.Limiter
	// ID is the same for all directives that share the store.
	ID string
	// Timeout is zero for a store that bounds its own calls.
	Timeout time.Duration
	Observe func(error)
}

// call runs one call to the store under its deadline. That does not end with
// the request, since a call that is cut off may still take effect.
func (s *Store) call(do func(context.Context) error) error {
	ctx := context.Background()
	if s.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Timeout)
		defer cancel()
	}
	err := do(ctx)
	s.Observe(err)
	return err
}

// FullStore is all that a store can implement.
type FullStore interface {
	limiter.Adjuster
	limiter.CalendarLimiter
	limiter.Inspector
}

// LocalID is the Store.ID of Node.Local.
const LocalID = "local"

// Node is what all limiters of a process share, across reloads.
type Node struct {
	// Local is this node's own store.
	Local FullStore
	// Bodies bounds the bodies of requests that wait, and Held their number.
	Bodies *spool.Room
	Held   *quota.Quota
	// Stopping is closed when the process begins to exit.
	Stopping <-chan struct{}

	grants cors.Grants
}

// Limiter is one click_limit directive.
type Limiter struct {
	Config
	telemetry.Reporter
	node *Node

	store *Store
	// fallback decides while store fails. It is nil unless on_error is local.
	fallback *Store

	// windows hold the limits that are the same for all requests.
	windows     []limiter.Window
	limitsVary  bool
	hasPolicy   bool
	hasCalendar bool
	policyNames policyNames
	// fixedPolicy is the header RateLimit-Policy, unless the limits or the periods vary.
	fixedPolicy string
	results     telemetry.Results
	passed      prometheus.Counter
	variants    variants

	warnedOfMissingField, warnedOfMissingCost atomic.Bool
}

// New returns a limiter that is ready to serve.
func New(config Config, store Store, node *Node, reporter telemetry.Reporter) *Limiter {
	l := &Limiter{Config: config, Reporter: reporter, node: node, store: &store}
	if config.OnError == exchange.Local && store.ID != LocalID {
		l.fallback = &Store{Limiter: node.Local, Observe: func(error) {}}
	}
	for _, limit := range config.Limits {
		l.windows = append(l.windows, limiter.Window{Limit: limit.N.Fixed, Period: limit.Period, Calendar: limit.Calendar})
		l.hasCalendar = l.hasCalendar || limit.Calendar != nil
		l.limitsVary = l.limitsVary || limit.N.Template != nil
	}
	l.hasPolicy = config.Policy != limiter.Policy{} || config.ResetOn.IsSet()
	l.policyNames = newPolicyNames(&config)
	l.fixedPolicy = l.policyHeader(l.windows, time.Now())
	l.results = l.Metrics.Clicks(telemetry.Directive{Zone: l.Zone, DryRun: l.DryRun}, problem.CodesOfClickLimit)
	l.passed = l.results.Of("passed")
	return l
}

// SharesBudget reports whether two directives charge a user to the same budget.
func (l *Limiter) SharesBudget(other *Limiter) bool {
	return l.Budget() == other.Budget() && l.store.ID == other.store.ID
}

// errNoInspector is the answer about a budget in a store that cannot show it.
var errNoInspector = fmt.Errorf("the custom store does not implement limiter.Inspector: %w", errors.ErrUnsupported)

func (l *Limiter) requestOf(user string) limiter.Request {
	r := limiter.Request{Budget: l.Budget(), User: user, Windows: l.windows, Cost: l.Cost.Fixed, Policy: l.Policy}
	if l.hasCalendar {
		r.Time = time.Now()
	}
	return r
}
