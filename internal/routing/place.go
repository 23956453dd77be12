package routing

import (
	"net"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/intercept"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyrequestguard/caddy-requestguard/internal/caddyquirks"
)

// Places returns where each guard of a provisioned server stands: the matchers
// of the routes around it, its site's hosts among them. A place says nothing
// of other routes, so it stays when they are added, removed or reordered.
// Places are part of the stored format of budgets.
func (rules Rules) Places(server *caddyhttp.Server) map[caddyhttp.MiddlewareHandler]string {
	finder := placeFinder{rules, make(map[caddyhttp.MiddlewareHandler]string)}
	finder.search(server.Routes, server.Errors, "")
	for name, named := range server.NamedRoutes {
		finder.search(caddyhttp.RouteList{*named}, nil, "&("+name+") ")
	}
	return finder.places
}

type placeFinder struct {
	rules  Rules
	places map[caddyhttp.MiddlewareHandler]string
}

func (f placeFinder) search(routes caddyhttp.RouteList, errors *caddyhttp.HTTPErrorConfig, outer string) {
	for _, r := range caddyquirks.RoutesOf(routes) {
		place := outer
		if len(r.MatcherSets) > 0 {
			place += string(encode(describeMatchers(r.MatcherSets))) + " "
		}
		for _, h := range r.Handlers {
			f.searchHandler(h, place)
		}
	}
	if errors != nil {
		f.search(errors.Routes, nil, outer+"errors ")
	}
}

func (f placeFinder) searchHandler(h caddyhttp.MiddlewareHandler, place string) {
	var responses []caddyhttp.ResponseHandler
	switch parent := h.(type) {
	case *caddyhttp.Subroute:
		f.search(parent.Routes, parent.Errors, place)
	case *reverseproxy.Handler:
		responses = parent.HandleResponse
	case *intercept.Intercept:
		responses = parent.HandleResponse
	default:
		if f.rules.isGuard(caddy.GetModuleName(h)) {
			f.places[h] = place
		}
	}
	for _, response := range responses {
		f.search(response.Routes, nil, place+"response "+string(encode(response.Match))+" ")
	}
}

// Ports tells a server from the others. It is empty for ports 80 and 443, since
// Caddy makes two servers of a site that has both.
func Ports(server *caddyhttp.Server) string {
	var ports []string
	for _, address := range server.Listen {
		_, port, err := net.SplitHostPort(address)
		if err != nil { // a socket
			port = address
		}
		if port != "80" && port != "443" {
			ports = append(ports, port)
		}
	}
	slices.Sort(ports)
	return strings.Join(slices.Compact(ports), " ")
}
