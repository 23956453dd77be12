package clicklimit

import (
	"math/rand/v2"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/cors"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/telemetry"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// click is one request's way through one limiter.
type click struct {
	*Limiter
	exchange.Exchange
	// earlier is the request's click at the directive before, if there is one.
	earlier *click
	// isUserInDoubt is set where the backend may take the request for another user's.
	isUserInDoubt bool
	// fieldKeys are the values of the Field, if that is a secret.
	fieldKeys []string

	request  limiter.Request
	decision limiter.Decision
	// decidedBy is the store that made the decision.
	decidedBy *Store
	// charged is set while the request stands charged.
	charged bool
	// legacy is nil without LegacyHeaders.
	legacy *legacyWriter

	// counted is what this click has added to the records, if isRecorded.
	isRecorded bool
	counted    records.Row
}

// Serve takes a request through the limiter: identify its user, charge their
// budget, apply the policies, and then pass the request on or refuse it.
func (l *Limiter) Serve(x exchange.Exchange, trail *Trail) error {
	if cors.IsCrossOrigin(x.R.Header) {
		watcher := l.node.grants.Watch(x)
		defer watcher.Finish()
		x.W = watcher
	}
	if isPreflight(x.R) {
		return x.Pass()
	}
	c := &click{Limiter: l, Exchange: x, earlier: trail.last}
	if l.Field != nil {
		return c.serveByField(trail)
	}
	return c.serve(c.identify(), trail)
}

// serve is the rest of the way, once the user is known.
func (c *click) serve(user string, trail *Trail) error {
	c.Limiter, _ = c.limiterOf(user)
	c.request = c.requestOf(user)
	if c.isChargedEarlier() {
		return c.Pass()
	}
	trail.last = c
	if c.Headers == LegacyHeaders {
		c.legacy = newLegacyWriter(c.W)
		defer c.legacy.BeginIfNeeded() // whoever answers an error sends the headers too
		c.W = c.legacy
	}

	if p := c.charge(); p != nil {
		return c.refuse(p)
	}
	if c.charged && c.hasPolicy {
		return c.passWithPolicy()
	}
	c.notePass()
	return c.Pass()
}

// isPreflight recognises a browser's CORS question, which is free. It has no
// credentials and no body, or its headers would make password guesses free too.
func isPreflight(r *http.Request) bool {
	asks := r.Method == http.MethodOptions && r.Header["Origin"] != nil && r.Header["Access-Control-Request-Method"] != nil
	return asks && r.ContentLength == 0 && !fingerprint.HasCredentials(r.Header)
}

// isChargedEarlier reports whether an earlier directive has charged this request to the same budget.
func (c *click) isChargedEarlier() bool {
	for earlier := c.earlier; earlier != nil; earlier = earlier.earlier {
		if earlier.request.User == c.request.User && earlier.SharesBudget(c.Limiter) {
			return true
		}
	}
	return false
}

// notePass counts a request that passes, and writes its headers.
func (c *click) notePass() {
	c.passed.Inc()
	if isClick(c.R) {
		c.record(asClick)
	} else {
		c.record(records.Counts{})
	}
	if c.charged {
		c.writeHeaders(nil)
	}
}

// refuse answers with a problem, or in a dry run only takes note of it.
func (c *click) refuse(p *problem.Problem) error {
	c.report(p)
	if c.DryRun {
		c.record(asRejection)
		return c.Pass()
	}
	// A rejection costs nothing, in any budget.
	for earlier := c.earlier; earlier != nil; earlier = earlier.earlier {
		if earlier.charged {
			earlier.settle(limiter.Settlement{Refund: true})
		}
		earlier.recount(asRejection)
	}
	c.record(asRejection)
	if p.Reason.Status == 0 {
		c.writeHeaders(p.Reason)
	}
	p.Wait += time.Duration(rand.Float64() * c.Jitter * float64(p.Wait))
	return c.Rejections.Write(&c.Exchange, p)
}

func (c *click) report(p *problem.Problem) {
	code, user := p.Reason.Code, c.request.User
	c.results.Of(code).Inc()
	if line := c.Log.Check(zap.InfoLevel, "request refused"); line != nil {
		line.Write(zap.String("reason", code), zap.String("zone", c.Zone), zap.String("user", user),
			zap.Duration("wait", p.Wait))
	}
	data := func() telemetry.EventData {
		return telemetry.EventData{
			"reason": code, "zone": c.Zone, "user": user, "retry_after": problem.Seconds(p.Wait), "dry_run": c.DryRun,
		}
	}
	if p.Reason.Status == 0 {
		c.Events.Emit("request_guard_limit", data)
	}
	if c.decision.Verdict == limiter.NewlyBanned {
		c.noteBan()
		c.Events.Emit("request_guard_ban", data)
	}
}
