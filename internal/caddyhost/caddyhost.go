// Package caddyhost is the adapter between Caddy and the two engines: it
// implements exchange.Host, and gives Caddy the engines' placeholders.
package caddyhost

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/caddyquirks"
	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit"
)

// Warnings gives each warning about a config once.
type Warnings struct {
	Log *zap.Logger

	ofProxy        atomic.Bool
	ofPlaceholders sync.Map
}

// Adapter turns the requests of one Caddy server into exchanges.
type Adapter struct {
	// Server is nil for a handler outside any server.
	Server   *caddyhttp.Server
	Warnings *Warnings
}

// Trails is what the directives that one request meets share.
type Trails struct {
	Submissions repeatsubmit.Trail
	Clicks      clicklimit.Trail

	replacer *caddy.Replacer
	clientIP string
	// client is the request's context before any directive detached it.
	client context.Context
}

// trailsName is the placeholder that holds a request's Trails, and that no config can write.
// The request's vars will not do: a dial of the proxy may read them at any time, from another goroutine.
const trailsName = "\x00request_guard"

// Exchange returns a request as the engines see it.
func (a *Adapter) Exchange(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) (exchange.Exchange, *Trails) {
	replacer := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	value, _ := replacer.Get(trailsName)
	trails, ok := value.(*Trails)
	if !ok {
		trails = &Trails{replacer: replacer, clientIP: a.clientIP(r), client: r.Context()}
		replacer.Map(trails.placeholder)
	}
	return exchange.Exchange{W: w, R: r, Host: &host{Adapter: a, Trails: trails, r: r, next: next}}, trails
}

func (t *Trails) placeholder(name string) (any, bool) {
	switch name {
	case trailsName:
		return t, true
	case "http.repeat_submit.id":
		return t.Submissions.ID()
	}
	if field, ok := strings.CutPrefix(name, "http.click_limit."); ok {
		return t.Clicks.Placeholder(field)
	}
	return nil, false
}

// clientIP returns Caddy's idea of it, and warns if that is likely a proxy's.
func (a *Adapter) clientIP(r *http.Request) string {
	client, _ := caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	isForwarded := r.Header["X-Forwarded-For"] != nil && !a.Warnings.ofProxy.Load()
	if isForwarded && caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey) != true {
		addr, _ := netip.ParseAddr(client)
		isNearby := client == "" || addr.IsPrivate() || addr.IsLoopback()
		if isNearby && a.Warnings.ofProxy.CompareAndSwap(false, true) {
			a.Warnings.Log.Warn("X-Forwarded-For comes from a private peer that Caddy does not trust, so all clients "+
				"behind it count as one; if it is your proxy, name it in the trusted_proxies server option "+
				"(trusted_proxies_unix for a socket)", zap.String("peer", r.RemoteAddr))
		}
	}
	if client == "" {
		return records.UnixSocket
	}
	return client
}

// host implements exchange.Host for one request at one directive.
type host struct {
	*Adapter
	*Trails
	r    *http.Request
	next caddyhttp.Handler
}

func (h *host) ClientIP() string               { return h.Trails.clientIP }
func (h *host) ClientContext() context.Context { return h.client }
func (h *host) Expand(text string) string      { return h.replacer.ReplaceKnown(text, "") }

func (h *host) Original() (string, *url.URL) {
	original := h.r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	return original.Method, original.URL
}

func (h *host) Next(ctx context.Context, w http.ResponseWriter) error {
	return caddyquirks.ServeWithContext(ctx, h.next, w, h.r)
}

func (h *host) StatusOf(err error) int {
	if failure, ok := errors.AsType[caddyhttp.HandlerError](err); ok && failure.StatusCode != 0 {
		return failure.StatusCode
	}
	return http.StatusInternalServerError
}

func (h *host) Backend(resend exchange.ResendPolicy) exchange.Backend {
	return &caddyquirks.Backend{Next: h.next, Request: h.r, Replacer: h.replacer, Resend: resend}
}

func (h *host) ErrorPage(w http.ResponseWriter, refusal exchange.Refusal) (bool, error) {
	if !caddyquirks.HasErrorRoutes(h.Server, h.r) {
		return false, nil
	}
	h.replacer.Set("http.request_guard.reason", refusal.Code)
	h.replacer.Set("http.request_guard.retry_after", refusal.RetryAfter)
	h.replacer.Set("http.request_guard.id", refusal.ID)
	failure := caddyhttp.HandlerError{StatusCode: refusal.Status, Err: errors.New(refusal.Detail)}
	return caddyquirks.RunErrorRoutes(h.Server, w, h.r, failure)
}
