package clicklimit

import (
	"context"
	"net/http"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/field"
	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/spool"
	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// UserField is a field of the request that says who is calling.
type UserField struct {
	field.Field
	// IsSecret is set for the option key.
	IsSecret bool
	// MaxBody is the largest body in which the field is looked for.
	MaxBody int64
}

// serveByField is Serve for a directive whose user is in a field. A request whose
// field cannot be read is refused: under its address, it would escape the user's limit.
func (c *click) serveByField(trail *Trail) (err error) {
	var p *problem.Problem
	body, isSpooled := c.R.Body.(*spool.Body) // by an earlier directive
	if !isSpooled && c.Field.InBody() {
		body = new(spool.Body)
		defer func() { c.FreeBody(body, err) }()
		p = c.spool(body)
	}
	var found field.Found
	if p == nil {
		found, p = c.readField(body)
	}
	switch {
	case p != nil:
		c.request = c.requestOf(c.userOfAddress(c.ClientIP()))
		trail.last = c
		return c.refuse(p)
	case len(found.Values) == 0:
		c.isUserInDoubt = true
		return c.serve(c.userOfAddress(c.ClientIP()), trail)
	}
	c.isUserInDoubt = !found.IsCertain
	if c.Field.IsSecret {
		c.fieldKeys = found.Values
	}
	return c.serveEach(found.Values, trail)
}

func (c *click) spool(body *spool.Body) *problem.Problem {
	if c.R.Method == http.MethodConnect { // a tunnel, whose body has no end
		return nil
	}
	if err := c.SpoolBody(body, c.Field.MaxBody, c.node.Bodies); err != nil {
		return problem.OfBodyError(err, c.Field.MaxBody, c.Log)
	}
	return nil
}

func (c *click) readField(body *spool.Body) (field.Found, *problem.Problem) {
	found, err := c.Field.Read(&c.Exchange, body)
	if err != nil {
		detail := "The request's field " + c.Field.Name + " cannot be read: " + err.Error() + "."
		return found, &problem.Problem{Reason: problem.FieldUnreadable, Detail: detail}
	}
	isMissing := len(found.Values) == 0 && c.Field.InBody() && body.Size() > 0
	if isMissing && c.warnedOfMissingField.CompareAndSwap(false, true) {
		c.Log.Warn("a request's body lacks the field that names its user, so it counts under its address",
			zap.Stringer("field", c.Field), zap.String("zone", c.Zone))
	}
	return found, nil
}

// serveEach charges the budget of every value, since there is no telling which one
// the backend takes. The request meets the limiter once for each, as if it were several.
func (c *click) serveEach(values []string, trail *Trail) error {
	if len(values) > 1 {
		following := *c
		c.Host = detour{Host: c.Host, next: func(w http.ResponseWriter) error {
			following.W, following.earlier = w, trail.last
			return following.serveEach(values[1:], trail)
		}}
	}
	if c.Field.IsSecret {
		return c.serve(records.Key(values[0]), trail)
	}
	return c.serve(c.userOfName(values[0]), trail)
}

// detour is a host that puts something before the handlers that follow.
type detour struct {
	exchange.Host
	next func(http.ResponseWriter) error
}

// Next needs no context, since the next click derives its own in the same way.
func (d detour) Next(_ context.Context, w http.ResponseWriter) error { return d.next(w) }
