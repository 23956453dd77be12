package clicklimit

import (
	"context"
	"math"
	"net/http"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/answer"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// ResponseCost says where an answer tells what its request has cost: in a header
// or trailer, or at a path of its JSON. The zero value says that it does not.
type ResponseCost struct{ Header, JSON string }

// finding is what an answer has said so far about its request's charge.
type finding struct {
	// counts says that the charge stays, and resets that the budget is to be cleared.
	counts, resets bool
	// cost is what the request has really cost, if hasCost.
	cost    int64
	hasCost bool
}

// noteCost takes any number from zero up, and rounds a fraction up.
func (f *finding) noteCost(text string) {
	if isCost(text) {
		n, _ := strconv.ParseFloat(text, 64)
		f.cost, f.hasCost = int64(min(math.Ceil(n), MaxAmount)), true
	}
}

func isCost(text string) bool {
	n, err := strconv.ParseFloat(text, 64)
	return err == nil && n >= 0 && !math.IsInf(n, 0)
}

// readHead takes what the status and headers say.
func (r *reservation) readHead(status int) {
	header := r.W.Header()
	r.counts = !r.CountOn.IsSet() || r.CountOn.MatchHead(status, header)
	r.resets = r.ResetOn.MatchHead(status, header)
	if r.ResponseCost == (ResponseCost{}) {
		return
	}
	r.readCostHeader()
	if exchange.FirstValue(header, "Idempotent-Replayed") == "true" { // its work was paid for the first time
		r.cost, r.hasCost = min(1, r.request.Cost), true
	}
}

func (r *reservation) readCostHeader() {
	if name := http.CanonicalHeaderKey(r.ResponseCost.Header); name != "" {
		r.noteCost(strings.TrimSpace(exchange.FirstValue(r.W.Header(), name)))
		r.noteCost(strings.TrimSpace(exchange.FirstValue(r.W.Header(), http.TrailerPrefix+name)))
	}
}

// watchBody reads the body for what the head has left open, and reports whether anything is.
func (r *reservation) watchBody() bool {
	body := new(answer.Body)
	if !r.counts {
		r.CountOn.Watch(body, func() { r.counts = true })
	}
	lacksCost := !r.hasCost && (r.counts || body.IsSought())
	if !r.resets {
		r.ResetOn.Watch(body, func() { r.resets = true })
	}
	if lacksCost && r.ResponseCost.JSON != "" {
		body.Seek(r.ResponseCost.JSON, isCost, r.noteCost)
	}
	if body.IsSought() {
		body.Open(r.W.Header())
		r.body, r.writer.Tap = body, body
	}
	return body.IsSought() || lacksCost && r.ResponseCost.Header != ""
}

// readEnd takes what the end of an answer says. What could not be read errs on the strict side.
func (r *reservation) readEnd(end ending) {
	wasReadable := r.body == nil || r.body.Close()
	if !r.hasCost {
		r.readCostHeader()
	}
	if end == brokeOff || !wasReadable {
		r.counts = r.counts || len(r.CountOn.JSON) > 0
		r.cost = max(r.cost, r.request.Cost) // a stream may have told only a part
		return
	}
	lacksCost := r.ResponseCost != (ResponseCost{}) && !r.hasCost && r.counts && r.writer.Status == http.StatusOK
	if lacksCost && r.warnedOfMissingCost.CompareAndSwap(false, true) {
		r.Log.Warn("an answer does not tell its cost, so its request is charged the estimate",
			zap.String("name", r.ResponseCost.Header+r.ResponseCost.JSON), zap.String("zone", r.Zone))
	}
}

// adjust replaces the estimate by the real cost. Like settle, it is not tried again.
func (c *click) adjust(store limiter.Adjuster, cost int64) {
	adjustment := limiter.Adjustment{ChargedAt: c.decision.ChargedAt, Cost: cost}
	_ = c.decidedBy.call(func(ctx context.Context) error { return store.Adjust(ctx, c.request, adjustment) })
}

// clearBudget does so only for a request that is surely this user's.
func (c *click) clearBudget() {
	store, ok := c.decidedBy.Limiter.(limiter.Inspector)
	if ok && !c.isUserInDoubt {
		_ = c.decidedBy.call(func(ctx context.Context) error { return store.Reset(ctx, c.request) })
	}
}
