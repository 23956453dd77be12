package clicklimit

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
)

// totalTimeout is the most that the placeholder "clicks" can cost a request.
const totalTimeout = 500 * time.Millisecond

// Trail is what the directives that one request meets know of each other. The zero value is ready to use.
type Trail struct{ last *click }

// Placeholder returns {http.click_limit.<name>}, which describes the last directive that the request has met.
// Numbers stay numbers, so that an expression can compare them.
func (t *Trail) Placeholder(name string) (value any, known bool) {
	c := t.last
	if c == nil {
		return nil, false
	}
	switch name {
	case "zone":
		return c.Zone, true
	case "user":
		return c.request.User, true
	case "limit":
		return c.request.Windows[c.decision.Window].Limit, true
	case "remaining":
		return c.decision.Remaining, true
	case "reset":
		return problem.Seconds(c.decision.Reset), true
	case "clicks":
		return c.total(), true
	}
	return nil, false
}

// total is empty, and never a wrong number, when the store cannot tell.
func (c *click) total() string {
	ctx, cancel := context.WithTimeout(context.Background(), totalTimeout)
	defer cancel()
	total, err := c.Records.Total(ctx, c.request.User)
	if err != nil {
		c.Log.Warn("{http.click_limit.clicks} is unknown", zap.Error(err))
		return ""
	}
	return decimal(total.Clicks)
}
