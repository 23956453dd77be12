package requestguard

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyrequestguard/caddy-requestguard/internal/caddyhost"
	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/telemetry"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// ClickLimit records each user's clicks and limits them.
type ClickLimit struct {
	Options

	// StoreRaw holds the store's settings. A custom store is named by its "name".
	StoreRaw json.RawMessage `json:"store,omitempty" caddy:"namespace=http.handlers.click_limit.limiters inline_key=name"`

	// Limit lists the windows, which are charged all or none. A bare number
	// stands for one limit. Default: 10.
	Limit config.Limits `json:"limit,omitempty"`

	// Timezone is where the days of a limit per "day", "week" or "month" begin,
	// such as "Asia/Shanghai". Default: UTC.
	Timezone string `json:"timezone,omitempty"`

	// Key takes the place of User for a secret, which is recorded as a digest.
	// A constant makes one budget for all.
	Key config.UserSource `json:"key,omitempty"`

	// MaxBody is the largest body in which User or Key is looked for; a larger one gets 413. Default: 1MiB.
	MaxBody config.Size `json:"max_body,omitempty"`

	// IPv4Prefix and IPv6Prefix are the bits that addresses with one budget
	// have in common. Default: 32 and 64.
	IPv4Prefix *int `json:"ipv4_prefix,omitempty"`
	IPv6Prefix *int `json:"ipv6_prefix,omitempty"`

	// Zone names a budget and its records, which then survive an edit of the limits.
	// Without it, the directive has a budget of its own.
	Zone string `json:"zone,omitempty"`

	// Cost is what a request takes. Default: 1.
	Cost config.Amount `json:"cost,omitempty"`

	// ResponseCost says where the answer tells the real cost. Cost is then the estimate that a request reserves.
	ResponseCost config.ResponseCost `json:"response_cost,omitzero"`

	// CountOn charges only these answers, and refunds the rest.
	CountOn config.Conditions `json:"count_on,omitempty"`

	// ResetOn clears the user's budget after these answers.
	ResetOn config.Conditions `json:"reset_on,omitempty"`

	// Ban refuses a user who passes the limit for this long.
	Ban config.Duration `json:"ban,omitempty"`

	// Delay holds a request that would fit within this time, in place of refusing it.
	Delay config.Duration `json:"delay,omitempty"`

	// MaxConcurrent is the most requests of one user in flight at once.
	MaxConcurrent int64 `json:"max_concurrent,omitempty"`

	// Jitter adds up to this fraction to Retry-After.
	Jitter float64 `json:"jitter,omitempty"`

	// Headers is on (RateLimit and RateLimit-Policy), off, or legacy (those and
	// X-RateLimit-*). Default: on.
	Headers config.Keyword `json:"headers,omitempty"`

	// Record says where clicks are kept. Default: Redis with type redis, else a
	// SQLite file in Caddy's data directory.
	Record *config.Record `json:"record,omitempty"`

	// Target names what was clicked, as "{http.request.uri.path}" does. It splits the records, and not the budget.
	Target config.Target `json:"target,omitempty"`

	// Anonymize keeps addresses out of the records, the bans and the log.
	Anonymize config.Anonymize `json:"anonymize,omitzero"`

	// Retention is how long minutes are kept before only the totals hold them. Default: 30d.
	Retention *config.Duration `json:"retention,omitempty"`

	// MaxRecords caps the zone's users and their minutes together.
	// Default: 20 million in SQL, 1 million in Redis.
	MaxRecords int64 `json:"max_records,omitempty"`

	// limiter is nil if the directive is off.
	limiter *clicklimit.Limiter
	adapter *caddyhost.Adapter
	store   guest
}

var validZone = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

// fieldWithoutBraces matches a constant that was surely meant to name a part of the request.
var fieldWithoutBraces = regexp.MustCompile(`(?i)^((header|query|form|json|cookie)[ .]|http\.|x-|\$)[^{]*$|^(authorization|client_ip|remote_host)$`)

// CaddyModule implements caddy.Module.
func (*ClickLimit) CaddyModule() caddy.ModuleInfo {
	return moduleInfo[ClickLimit]("http.handlers.click_limit")
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (h *ClickLimit) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if h.limiter == nil {
		return next.ServeHTTP(w, r)
	}
	x, trails := h.adapter.Exchange(w, r, next)
	return h.limiter.Serve(x, &trails.Clicks)
}

// Provision implements caddy.Provisioner.
func (h *ClickLimit) Provision(ctx caddy.Context) error {
	enabled, err := h.enabled()
	if err := cmp.Or(h.validate(), h.validateLimits(), err); err != nil || !enabled {
		return err
	}
	rt, err := runtimeOf(ctx)
	if err != nil {
		return err
	}
	h.adapter = rt.adapter(ctx)
	store, err := h.provisionStore(ctx, rt)
	if err != nil {
		return err
	}
	z, err := rt.joinZone(h)
	if err != nil {
		return err
	}
	engine := h.engineConfig()
	engine.Budget = sync.OnceValue(func() string { return cmp.Or(z.budgetNames()[h], h.sharedName()) })
	engine.Records = &z.records
	if engine.Field != nil && engine.Field.InBody() {
		rt.needRoomForBodies("click_limit", engine.Field.MaxBody)
	}
	if err := h.provisionRecords(ctx, z, &engine); err != nil {
		return err
	}
	engine.Rules, err = rt.rulesOf(h)
	if err != nil {
		return err
	}
	reporter := rt.reporter(ctx).For(telemetry.Directive{DryRun: h.DryRun})
	h.limiter = clicklimit.New(engine, store, rt.clicks, reporter)
	return routingRules.Fit(ctx)
}

// validate checks each option by itself, and validateLimits what needs them all.
func (h *ClickLimit) validate() error {
	who := cmp.Or(h.User, h.Key)
	switch {
	case h.User != "" && h.Key != "":
		return errors.New("key takes the place of user: write one of them")
	case who.Field() == nil && fieldWithoutBraces.MatchString(string(who)):
		return fmt.Errorf("%q has no placeholder, so it would be one budget for all; "+
			"write one such as {header.X-Api-Key}, or a field such as json email", who)
	case h.Zone != "" && !validZone.MatchString(h.Zone):
		return fmt.Errorf("zone %q must be up to 64 letters, digits, '_', '-' and '.', and start with a letter or digit", h.Zone)
	case !(h.Jitter >= 0 && h.Jitter <= 1):
		return fmt.Errorf("jitter must be a fraction from 0 to 1, not %v", h.Jitter)
	case h.CountOn.HasNone():
		return errors.New("count_on takes statuses such as 401 or 4xx; leave it out to count all")
	case h.ResetOn.HasNone():
		return errors.New("reset_on takes statuses such as 302 or 2xx; leave it out to reset nothing")
	}
	err := h.Key.Validate("key")
	_, zoneErr := config.Timezone(h.Timezone)
	ipv4, ipv6 := h.prefixBits()
	return cmp.Or(
		err,
		zoneErr,
		h.Limit.ValidateEach(),
		h.Options.validate(local, "redis", custom),
		h.CountOn.Validate("count_on"),
		h.ResetOn.Validate("reset_on"),
		h.ResponseCost.Validate(),
		h.Record.Validate(),
		h.Target.Validate(h.Key),
		h.TimeToLive.Within("time_to_live", time.Millisecond, config.Year),
		h.Delay.Within("delay", 0, time.Hour),
		h.Retention.Within("retention", time.Minute, config.Year),
		config.IntWithin("ipv4_prefix", ipv4, 0, 32),
		config.IntWithin("ipv6_prefix", ipv6, 0, 128),
		config.IntWithin("max_concurrent", h.MaxConcurrent, 0, 1_000_000),
		config.IntWithin("max_records", cmp.Or(h.MaxRecords, 100), 100, clicklimit.MaxAmount),
		h.Headers.OneOf("headers", config.On, config.Off, "legacy"),
	)
}

func (h *ClickLimit) validateLimits() error {
	if f := h.userField(); h.MaxBody != 0 && (f == nil || !f.InBody()) {
		return errors.New("max_body is for a key or user from a form or JSON; to bound all bodies, use request_body")
	}
	if h.Target != "" && h.Record != nil && h.Record.Type == config.Off {
		return errors.New("target splits the records, and record off keeps none; write one of them")
	}
	if h.Timezone != "" && !h.Limit.HasCalendar() {
		return errors.New("timezone needs a limit per day, week or month; a window such as 1d slides, and has no midnight")
	}
	return h.limits().Validate()
}

// limits returns them with their defaults, from the shortest window to the longest, and those of the calendar last.
func (h *ClickLimit) limits() config.Limits {
	limits := slices.Clone(h.Limit)
	if len(limits) == 0 {
		limits = config.Limits{{N: "10"}}
	}
	for i := range limits {
		limits[i].Window = cmp.Or(limits[i].Window, &config.Window{Length: config.Duration(h.TimeToLive.Or(time.Second))})
	}
	return limits.Sorted()
}

// timezone returns the name of the calendar's zone, or "" if no limit follows the calendar.
func (h *ClickLimit) timezone() string {
	if !h.Limit.HasCalendar() {
		return ""
	}
	return cmp.Or(h.Timezone, "UTC")
}

func (h *ClickLimit) prefixBits() (ipv4, ipv6 int) {
	return *cmp.Or(h.IPv4Prefix, new(32)), *cmp.Or(h.IPv6Prefix, new(64))
}

func (h *ClickLimit) zoneName() string { return cmp.Or(h.Zone, config.DefaultZone) }

// engineConfig returns the validated options with their defaults.
func (h *ClickLimit) engineConfig() clicklimit.Config {
	c := clicklimit.Config{
		Zone: h.zoneName(),
		Cost: cmp.Or(h.Cost, "1").Compile(),
		Policy: limiter.Policy{
			Ban:           time.Duration(h.Ban),
			MaxDelay:      time.Duration(h.Delay),
			MaxConcurrent: h.MaxConcurrent,
			Provisional:   len(h.CountOn) > 0 || h.ResponseCost.IsSet(),
		},
		CountOn:      h.CountOn.Compile(),
		ResetOn:      h.ResetOn.Compile(),
		ResponseCost: h.ResponseCost.Compile(),
		Headers:      clicklimit.Headers(h.Headers),
		Jitter:       h.Jitter,
		OnError:      h.onError(exchange.Local),
		DryRun:       h.DryRun,
		Rejections:   h.rejections(http.StatusTooManyRequests),
	}
	location, _ := config.Timezone(h.Timezone)
	c.Limits = h.limits().Compile(location)
	c.ParseLimits = config.OverrideCompiler(location)
	c.User, c.Key, c.Field = h.User.Template(), h.Key.Template(), h.userField()
	c.Target = h.Target.Template()
	c.IPv4Bits, c.IPv6Bits = h.prefixBits()
	return c
}

// provisionStore also fails for an option that the user wrote and the store cannot serve.
func (h *ClickLimit) provisionStore(ctx caddy.Context, rt *runtime) (store clicklimit.Store, err error) {
	h.store, err = h.loadStore(ctx, h, &h.StoreRaw, LimiterNamespace)
	if err != nil {
		return store, err
	}
	module, ok := h.store.module.(limiter.Limiter)
	if !ok {
		return store, fmt.Errorf("the custom store %q does not implement limiter.Limiter", h.store.name)
	}
	if redis, ok := module.(*RedisLimiter); ok && h.Zone == "" {
		module = h.inheritBudgets(rt, redis)
	}
	store = clicklimit.Store{Limiter: module, ID: h.store.id, Timeout: h.store.timeout}
	store.Observe = rt.stores.Health(telemetry.Budgets, h.store.name).Observe
	if err := h.checkAnswersServed(module); err != nil {
		return store, err
	}
	if _, ok := module.(limiter.CalendarLimiter); !ok && h.Limit.HasCalendar() {
		return store, h.store.cannotServe("limiter.CalendarLimiter", usedOption{"a limit per day, week or month", true})
	}
	if _, ok := module.(limiter.PolicyLimiter); ok {
		return store, nil
	}
	return store, h.store.cannotServe("limiter.PolicyLimiter",
		usedOption{"ban", h.Ban > 0},
		usedOption{"delay", h.Delay > 0},
		usedOption{"max_concurrent", h.MaxConcurrent > 0},
		usedOption{"count_on", len(h.CountOn) > 0})
}
