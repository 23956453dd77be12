package caddyquirks

import (
	"context"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// ServeWithContext runs a handler under another context. It changes the request
// in place, because Caddy's placeholders hold that very request: on a copy,
// {http.request.body} would leave the backend an empty body.
func ServeWithContext(ctx context.Context, next caddyhttp.Handler, w http.ResponseWriter, r *http.Request) error {
	if former := r.Context(); former != ctx {
		*r = *r.WithContext(ctx)
		defer func() { *r = *r.WithContext(former) }()
	}
	return next.ServeHTTP(w, r)
}
