package clicklimit

import (
	"context"
	"net/http"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/answer"
	"github.com/caddyrequestguard/caddy-requestguard/internal/heartbeat"
	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/capture"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// reservation is a slot, a charge that depends on the answer, or both. It settles them
// before the client can know that they are due, so that its next request finds them settled.
type reservation struct {
	*click
	holdsSlot bool
	// awaitsAnswer is set until the answer has said what becomes of the charge.
	awaitsAnswer bool
	finding
	// body is set where the answer's body is read.
	body *answer.Body

	writer    capture.Writer
	heartbeat heartbeat.Heartbeat
	// cancel ends a request that runs apart from its client.
	cancel context.CancelFunc
}

// ending is how an answer has ended.
type ending bool

const (
	whole    ending = true
	brokeOff ending = false
)

func (r *reservation) pass() error {
	r.writer = capture.Writer{ResponseWriter: r.W, Listener: r}
	ctx := r.R.Context()
	if r.Policy.Provisional {
		// The request outlasts its client until its answer is known. Cancelled at
		// once, a wrong guess could not be told from a good request that was abandoned.
		ctx, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
		defer r.cancel()
		stop := context.AfterFunc(r.ClientContext(), func() { time.AfterFunc(verdictTime, r.cancel) })
		defer stop()
	}
	status, end := http.StatusInternalServerError, brokeOff // of a panic
	defer func() { r.finish(status, end) }()
	err := r.Next(ctx, &r.writer)
	if err != nil {
		status = r.StatusOf(err)
		return err
	}
	status, end = http.StatusOK, ending(ctx.Err() == nil && !r.writer.CutShort())
	return nil
}

// Began implements capture.Listener. It settles the charge, unless the rest of the answer has a say.
func (r *reservation) Began(status int) {
	if !r.awaitsAnswer {
		return
	}
	r.readHead(status)
	if status != http.StatusSwitchingProtocols && r.watchBody() {
		// Or a client could hang up just before the part that costs. r.cancel bounds this.
		r.writer.DrainsAll = r.Policy.Provisional
		return
	}
	r.settleCharge(limiter.Settlement{})
	if r.Policy.Provisional {
		context.AfterFunc(r.ClientContext(), r.cancel)
	}
}

// Completed implements capture.Listener.
func (r *reservation) Completed() { r.finish(r.writer.Status, whole) }

// finish settles what is still reserved. status is for a request whose response has not begun.
func (r *reservation) finish(status int, end ending) {
	settlement := limiter.Settlement{Leave: r.holdsSlot}
	r.holdsSlot = false
	switch {
	case r.awaitsAnswer && r.writer.Status == 0:
		r.readHead(status)
		r.settleCharge(settlement)
	case r.awaitsAnswer:
		r.readEnd(end)
		r.settleCharge(settlement)
	case settlement.Leave:
		r.settle(settlement)
	}
}

// settleCharge acts on the finding. settlement says whether the slot is freed too.
func (r *reservation) settleCharge(settlement limiter.Settlement) {
	r.awaitsAnswer = false
	settlement.Refund = !r.counts
	isProvisional, isRefusedLater := r.Policy.Provisional, !r.charged
	store, canAdjust := r.decidedBy.Limiter.(limiter.Adjuster)
	if canAdjust && !isRefusedLater && r.counts && r.hasCost {
		r.adjust(store, r.cost)
		isProvisional = false
	}
	if isProvisional || settlement.Leave {
		r.settle(settlement)
	}
	if r.resets && !isRefusedLater {
		r.clearBudget()
	}
}

// Beat implements heartbeat.Beater. If it fails, the next beat tries again.
func (r *reservation) Beat() {
	if store, ok := r.decidedBy.Limiter.(limiter.PolicyLimiter); ok {
		_ = r.decidedBy.call(func(ctx context.Context) error { return store.Renew(ctx, r.request) })
	}
}
