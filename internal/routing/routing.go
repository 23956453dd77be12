// Package routing fits a guard into Caddy's routes: it lets the guard's matcher
// see the request that the client sent, finds guards that no request can reach,
// and says where each guard stands. It works on the routes that Caddy loads, so
// a Caddyfile and JSON are treated alike.
package routing

import (
	"encoding/json"
	"slices"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyrequestguard/caddy-requestguard/internal/caddyquirks"
)

// Guard is a guard's handler as JSON.
type Guard struct {
	// Name is that of its directive.
	Name    string
	Options json.RawMessage
}

// Rules are what the package needs to know about guards.
type Rules struct {
	// Names are the names of the guards' handlers.
	Names []string
	// Enabled reports whether a guard is switched on.
	Enabled func(Guard) bool
	// Conflict returns an error if one request must not meet both guards.
	// overrides says that this is no mistake if earlier is the narrower one.
	Conflict func(earlier, later Guard) (overrides bool, err error)
}

func (rules Rules) isGuard(name string) bool { return slices.Contains(rules.Names, name) }

// Fit is called while ctx provisions a guard. It fails if the routes up to the
// guard's hold a guard that cannot run as it is written.
func (rules Rules) Fit(ctx caddy.Context) error {
	chain := caddyquirks.EnclosingRoutes(ctx)
	if len(chain) == 0 {
		return nil
	}
	// The outermost route is checked as a whole, so once is enough.
	if !slices.ContainsFunc(chain[1:], rules.followsGuard) {
		if err := rules.check(routesUpTo(chain[0])); err != nil {
			return err
		}
	}
	return rules.matchAsAsked(ctx, chain)
}

// followsGuard reports whether Fit has been called for an earlier route of a list.
func (rules Rules) followsGuard(p caddyquirks.RoutePosition) bool {
	for _, earlier := range p.Earlier {
		for _, h := range earlier.Handlers {
			name := caddy.GetModuleName(h)
			if rules.isGuard(name) && rules.Enabled(Guard{Name: name, Options: encode(h)}) {
				return true
			}
		}
	}
	return false
}

// routesUpTo describes a route, after those that a request may pass on its way there.
func routesUpTo(p caddyquirks.RoutePosition) []route {
	var routes []route
	for i := range p.Earlier {
		if earlier := &p.Earlier[i]; !earlier.Terminal { // a request that enters another site never comes back
			routes = append(routes, describeRoute(earlier))
		}
	}
	return append(routes, describeRoute(p.Route))
}
