package clicklimit

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// maxVariants bounds a directive's cache of variants. A miss only costs the time to make one.
const maxVariants = 1024

// variants holds a directive's variants by the text of their limits. A variant is
// the same directive with the limits of an override, and charges the same budgets.
type variants struct {
	byLimits sync.Map
	count    atomic.Int64
}

// findRule returns an operator's rule for a user, or nil.
func (l *Limiter) findRule(kind rules.Kind, user string) *rules.Rule {
	if l.Rules == nil {
		return nil
	}
	return l.Rules.Find(kind, user)
}

// limiterOf returns the limiter whose limits apply to a user, and the override if that is a variant.
func (l *Limiter) limiterOf(user string) (*Limiter, *rules.Rule) {
	override := l.findRule(rules.Override, user)
	if override == nil {
		return l, nil
	}
	if known, ok := l.variants.byLimits.Load(override.Limits); ok {
		return known.(*Limiter), override
	}
	limits, err := l.ParseLimits(override.Limits)
	if err != nil { // a later release may have written it
		l.Log.Error("an override cannot be read, so the directive's limits apply",
			zap.String("zone", l.Zone), zap.String("user", user), zap.Error(err))
		return l, nil
	}
	config := l.Config
	config.Limits = limits
	variant := New(config, *l.store, l.node, l.Reporter)
	if variant.hasCalendar && !l.ServesCalendars() { // it was written while the zone had another store
		l.Log.Error("the custom store cannot serve an override per day, week or month, so the directive's limits apply",
			zap.String("zone", l.Zone), zap.String("user", user))
		return l, nil
	}
	if count := l.variants.count.Add(1); count%maxVariants == 0 {
		l.variants.byLimits.Clear()
	}
	l.variants.byLimits.Store(override.Limits, variant)
	return variant, override
}

// ServesCalendars reports whether the store can serve a limit with a Calendar.
func (l *Limiter) ServesCalendars() bool {
	_, ok := l.store.Limiter.(limiter.CalendarLimiter)
	return ok
}

// checkBan refuses a user whom an operator has banned. Their budget is not asked.
func (c *click) checkBan() *problem.Problem {
	ban := c.findRule(rules.Ban, c.request.User)
	if ban == nil {
		return nil
	}
	left := max(ban.End.Left(), 1)
	c.decision = limiter.Decision{Verdict: limiter.Banned, Wait: left, Reset: left}
	return &problem.Problem{Reason: problem.Banned, Wait: left}
}

// noteBan lists a ban that this request has begun, unless only this node knows of it, during an outage.
func (c *click) noteBan() {
	if c.Rules != nil && c.decidedBy == c.store {
		c.Rules.NoteBan(c.request.User, c.Policy.Ban)
	}
}

// Status is the state of a user's budget, under the limits that apply to them. BanLeft includes an operator's ban.
type Status struct {
	limiter.Status
	// Override is nil where the directive's own limits apply.
	Override *rules.Rule
}

// Inspect returns the state of a user's budget.
func (l *Limiter) Inspect(ctx context.Context, user string) (status Status, err error) {
	inspector, ok := l.store.Limiter.(limiter.Inspector)
	if !ok {
		return status, errNoInspector
	}
	l, status.Override = l.limiterOf(user)
	status.Status, err = inspector.Inspect(ctx, l.requestOf(user))
	if ban := l.findRule(rules.Ban, user); ban != nil {
		status.BanLeft = max(status.BanLeft, ban.End.Left())
	}
	return status, err
}

// Reset forgets a user's charges and automatic ban, also those that this node decided alone during an outage.
func (l *Limiter) Reset(ctx context.Context, user string) error {
	inspector, ok := l.store.Limiter.(limiter.Inspector)
	if !ok {
		return errNoInspector
	}
	l, _ = l.limiterOf(user)
	request := l.requestOf(user)
	return errors.Join(l.node.Local.Reset(ctx, request), inspector.Reset(ctx, request))
}
