package caddyquirks

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Caddy does not tell a handler which route holds it. But it provisions a list
// of routes in place: all matchers first, then each route's handlers in turn,
// and it clears a route's raw handlers once they are loaded. So the first route
// that still has raw handlers holds the one that is being provisioned. Caddy
// compiles the list only after that, so the handler may still change it.

// RoutePosition is a route whose handlers are being provisioned.
type RoutePosition struct {
	// Earlier are the routes before it in its list. They are fully provisioned.
	Earlier caddyhttp.RouteList
	// Route has its matchers, and its handlers only as JSON.
	Route *caddyhttp.Route
	// InServer says that the list is the server's own, before which no handler runs.
	InServer bool

	list *caddyhttp.RouteList
}

// EnclosingRoutes returns the routes around the handler that ctx provisions,
// from the outermost to its own. The chain begins below anything that is not a
// server or a subroute, such as a named route or a handle_response.
func EnclosingRoutes(ctx caddy.Context) []RoutePosition {
	server, _ := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	modules := ctx.Modules()
	if server == nil || len(modules) == 0 {
		return nil
	}
	var chain []RoutePosition
	for _, module := range modules[:len(modules)-1] {
		switch parent := module.(type) {
		case *caddyhttp.App:
			chain = appendPosition(nil, &server.Routes, server.Errors)
			if len(chain) > 0 {
				chain[0].InServer = true
			}
		case *caddyhttp.Subroute:
			chain = appendPosition(chain, &parent.Routes, parent.Errors)
		default:
			chain = nil
		}
	}
	return chain
}

func appendPosition(chain []RoutePosition, list *caddyhttp.RouteList, errors *caddyhttp.HTTPErrorConfig) []RoutePosition {
	routes := RoutesOf(*list)
	i := slices.IndexFunc(routes, func(route caddyhttp.Route) bool { return len(route.HandlersRaw) > 0 })
	switch {
	case i >= 0:
		return append(chain, RoutePosition{Earlier: routes[:i], Route: &routes[i], list: list})
	case errors != nil:
		return appendPosition(chain, &errors.Routes, nil)
	}
	return chain
}

// Replace makes serve run in place of the route, with the rest of the list as
// its next handler. Caddy goes on to provision the route as usual.
func (p RoutePosition) Replace(ctx caddy.Context, serve caddyhttp.Middleware) error {
	if list := editedListIn(*p.list); list != nil {
		list.replacements[p.Route] = serve
		return nil
	}
	list := &editedList{routes: *p.list, replacements: map[*caddyhttp.Route]caddyhttp.Middleware{p.Route: serve}}
	*p.list = caddyhttp.RouteList{{Handlers: []caddyhttp.MiddlewareHandler{list}}}
	return p.list.ProvisionHandlers(ctx, nil)
}

// RoutesOf returns the routes of a list as they were configured, also after Replace.
func RoutesOf(routes caddyhttp.RouteList) caddyhttp.RouteList {
	if list := editedListIn(routes); list != nil {
		return list.routes
	}
	return routes
}

// editedList is a handler that serves a list of routes, some of them replaced.
type editedList struct {
	routes       caddyhttp.RouteList
	replacements map[*caddyhttp.Route]caddyhttp.Middleware
}

func editedListIn(routes caddyhttp.RouteList) *editedList {
	if len(routes) != 1 || len(routes[0].Handlers) != 1 {
		return nil
	}
	list, _ := routes[0].Handlers[0].(*editedList)
	return list
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (l *editedList) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	for i := len(l.routes) - 1; i >= 0; i-- {
		if serve := l.replacements[&l.routes[i]]; serve != nil {
			next = serve(next)
		} else {
			next = l.routes[i].Compile(next)
		}
	}
	return next.ServeHTTP(w, r)
}
