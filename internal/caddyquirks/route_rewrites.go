package caddyquirks

import (
	"net/http"
	"net/url"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

// MatchAs reports whether r would match with another method and URL. It changes
// r for that moment and not a copy, since placeholders in a matcher read the
// request that the server made.
func MatchAs(matcher caddyhttp.MatcherSet, r *http.Request, method string, target *url.URL) (bool, error) {
	ownMethod, ownURL := r.Method, *r.URL
	defer func() { r.Method, *r.URL = ownMethod, ownURL }()
	r.Method, *r.URL = method, *target
	return matcher.MatchWithError(r)
}

// HandlePathRewrite returns the rewrite with which handle_path begins its block,
// if that is among the routes before p. The adapter leaves no other trace of
// handle_path, so a block that begins with "uri strip_prefix" counts as one.
func (p RoutePosition) HandlePathRewrite() *rewrite.Rewrite {
	if len(p.Earlier) == 0 || len(p.Earlier[0].MatcherSets) > 0 || len(p.Earlier[0].Handlers) == 0 {
		return nil
	}
	first, _ := p.Earlier[0].Handlers[0].(*rewrite.Rewrite)
	if first == nil || first.StripPathPrefix == "" {
		return nil
	}
	return first
}
