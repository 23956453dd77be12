package routing

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"

	"github.com/caddyrequestguard/caddy-requestguard/internal/caddyquirks"
)

// matchAsAsked lets the matchers of a guard's own route see the request as the
// client sent it, too. The other handlers of that route must match as before:
// the Caddyfile adapter joins neighbours that have the same matcher.
func (rules Rules) matchAsAsked(ctx caddy.Context, chain []caddyquirks.RoutePosition) error {
	own := chain[len(chain)-1]
	if own.Route.Terminal || own.Route.Group != "" { // whether it matches decides about other routes
		return nil
	}
	var view clientView
	for _, position := range chain {
		if strip := position.HandlePathRewrite(); strip != nil {
			view.strips = append(view.strips, strip)
			view.prefix += strings.ToLower(strip.StripPathPrefix)
		}
	}
	asked, changed := view.wrap(own.Route.MatcherSets)
	if !changed {
		return nil
	}
	if !slices.ContainsFunc(describeRoute(own.Route).Handle, func(h handler) bool { return !rules.isGuard(h.Name) }) {
		own.Route.MatcherSets = asked
		return nil
	}
	if chain[0].InServer && !mayRewriteIn(routesUpTo(chain[0])) {
		return nil
	}
	return own.Replace(ctx, (&mixedRoute{rules: rules, route: own.Route, asked: asked}).compile)
}

// AsAsked returns matchers that see a request both as it is and as the client sent it.
func AsAsked(sets caddyhttp.MatcherSets) caddyhttp.MatcherSets {
	wrapped, _ := clientView{}.wrap(sets)
	return wrapped
}

// clientView is how a guard sees the request that the client sent.
type clientView struct {
	// strips are those of the handle_path blocks around the guard. Together they remove prefix.
	strips []*rewrite.Rewrite
	prefix string
}

// wrap returns matchers in which each that reads the request line is an
// askedMatcher. It wraps within a "not", so that "not path /a" leaves out a
// request that either was or is for /a.
func (v clientView) wrap(sets []caddyhttp.MatcherSet) (wrapped []caddyhttp.MatcherSet, changed bool) {
	for _, set := range sets {
		set = slices.Clone(set)
		for i, matcher := range set {
			if not, ok := matcher.(*caddyhttp.MatchNot); ok {
				inner, innerChanged := v.wrap(not.MatcherSets)
				set[i] = &caddyhttp.MatchNot{MatcherSets: inner}
				changed = changed || innerChanged
			} else if readsRequestLine(caddy.GetModuleName(matcher)) {
				set[i] = &askedMatcher{matcher: caddyhttp.MatcherSet{matcher}, view: v, namesPrefix: v.isNamedBy(matcher)}
				changed = true
			}
		}
		wrapped = append(wrapped, set)
	}
	return wrapped, changed
}

// readsRequestLine leaves out the file matcher, which is about what will be served.
func readsRequestLine(matcher string) bool {
	switch matcher {
	case "path", "path_regexp", "query", "method", "expression", "vars", "vars_regexp":
		return true
	}
	return false
}

func (v clientView) isNamedBy(matcher any) bool {
	paths, ok := matcher.(*caddyhttp.MatchPath)
	return ok && v.prefix != "" && namesPrefix(*paths, v.prefix)
}

// namesPrefix reports whether one of the paths is written with a stripped prefix still in it.
func namesPrefix(paths []string, prefix string) bool {
	start := "/" + strings.Trim(strings.ToLower(prefix), "/") + "/"
	return slices.ContainsFunc(paths, func(path string) bool { return strings.HasPrefix(strings.ToLower(path), start) })
}

// askedMatcher matches a request as it is now, or as the client sent it.
type askedMatcher struct {
	// matcher is a set of one, since a set can call both of Caddy's matcher interfaces.
	matcher     caddyhttp.MatcherSet
	view        clientView
	namesPrefix bool
}

// MatchWithError implements caddyhttp.RequestMatcherWithError.
func (m *askedMatcher) MatchWithError(r *http.Request) (bool, error) {
	matches, err := m.matcher.MatchWithError(r)
	if matches || err != nil {
		return matches, err
	}
	method, target, rewritten := asSent(r)
	if !rewritten {
		return false, nil
	}
	if m.namesPrefix && m.matchesAs(r, method, target) {
		return true, nil
	}
	return m.matchesAs(r, method, m.view.strip(r, target)), nil
}

// matchesAs takes an error for a mismatch: an expression that is written for
// the rewritten request need not make sense of the original.
func (m *askedMatcher) matchesAs(r *http.Request, method string, target *url.URL) bool {
	matches, err := caddyquirks.MatchAs(m.matcher, r, method, target)
	return matches && err == nil
}

func asSent(r *http.Request) (method string, target *url.URL, rewritten bool) {
	sent, ok := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	if !ok {
		return r.Method, r.URL, false
	}
	return sent.Method, sent.URL, sent.Method != r.Method || *sent.URL != *r.URL
}

func (v clientView) strip(r *http.Request, target *url.URL) *url.URL {
	if len(v.strips) == 0 {
		return target
	}
	repl := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	stripped := &http.Request{URL: new(*target)}
	for _, strip := range v.strips {
		rewrite.Rewrite{StripPathPrefix: strip.StripPathPrefix}.Rewrite(stripped, repl)
	}
	return stripped.URL
}

// mixedRoute is a route that holds guards and other handlers. The guards run if
// asked matches, and the others if the route's own matchers do.
type mixedRoute struct {
	rules Rules
	route *caddyhttp.Route
	asked caddyhttp.MatcherSets
}

func (m *mixedRoute) compile(next caddyhttp.Handler) caddyhttp.Handler {
	return caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		if _, _, rewritten := asSent(r); !rewritten {
			return m.route.Compile(next).ServeHTTP(w, r)
		}
		guardsRun, err := m.asked.AnyMatchWithError(r)
		if err != nil {
			return err
		}
		othersRun, err := m.route.MatcherSets.AnyMatchWithError(r)
		if err != nil {
			return err
		}
		if guardsRun && othersRun {
			return m.route.Compile(next).ServeHTTP(w, r)
		}
		chain := next
		for _, h := range slices.Backward(m.route.Handlers) {
			isGuard := m.rules.isGuard(caddy.GetModuleName(h))
			if isGuard && guardsRun || !isGuard && othersRun {
				chain = prepend(h, chain)
			}
		}
		return chain.ServeHTTP(w, r)
	})
}

func prepend(h caddyhttp.MiddlewareHandler, next caddyhttp.Handler) caddyhttp.Handler {
	return caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error { return h.ServeHTTP(w, r, next) })
}
