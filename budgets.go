package requestguard

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/routing"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/oldbudgets"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// The names of budgets are part of the stored format.

// sharedName returns the zone, or else a digest of the options that shape a
// budget. The first release used it alone; nameBudgets adds the directive's place.
func (h *ClickLimit) sharedName() string {
	name := h.Zone
	if name == "" {
		ipv4, ipv6 := h.prefixBits()
		name = digestName(fmt.Sprintf("%v %q %q %d %d %v %v %d",
			h.limits(), h.User, h.Key, ipv4, ipv6, h.CountOn, h.Ban, h.MaxConcurrent))
	}
	if h.DryRun { // it must not spend a live budget, or leave bans in one
		name += "#dry"
	}
	return name
}

func digestName(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("#%x", sum[:7])
}

// inheritBudgets returns a store in which a directive without a zone finds what the first release stored for it.
func (h *ClickLimit) inheritBudgets(rt *runtime, redis *RedisLimiter) limiter.Limiter {
	store := oldbudgets.New(redis.budgetStore, redis.target.conn, redis.target.prefix, h.sharedName())
	// It claims at the start, so that an equal directive of a later config cannot come first.
	rt.starters = append(rt.starters, func() error {
		name := h.limiter.Budget()
		go func() { _ = store.Claim(name) }() // after a failure, the first request claims
		return nil
	})
	return store
}

// placedLimit is a directive without a zone, and where it stands.
type placedLimit struct {
	*ClickLimit
	twins
	ports, options string
}

// twins is the same for directives that only their server or their order tells apart.
type twins struct{ name, place, store string }

// nameBudgets gives each directive without a zone a budget of its own. It must
// run after Caddy has provisioned all routes, of which it gives no notice. So it
// runs when a name is first needed.
func (z *zone) nameBudgets() map[*ClickLimit]string {
	limits := z.placedLimits()
	// The order of the config decides only between twins that are alike in everything.
	slices.SortStableFunc(limits, func(a, b placedLimit) int { return cmp.Compare(a.options, b.options) })
	portsOf := make(map[twins][]string)
	for _, l := range limits {
		portsOf[l.twins] = append(portsOf[l.twins], l.ports)
	}
	type siblings struct {
		twins
		server *caddyhttp.Server
	}
	seen, names := make(map[siblings]int), make(map[*ClickLimit]string)
	for _, l := range limits {
		site := l.ports
		if l.twins.store != clicklimit.LocalID { // other nodes may serve the same site on other ports
			sites := slices.Compact(slices.Sorted(slices.Values(portsOf[l.twins])))
			site = fmt.Sprint(slices.Index(sites, l.ports))
		}
		key := siblings{twins: l.twins, server: l.adapter.Server}
		names[l.ClickLimit] = l.name + digestName(fmt.Sprintf("%q %q %d", l.place, site, seen[key]))
		seen[key]++
	}
	return names
}

func (z *zone) placedLimits() (limits []placedLimit) {
	places := make(map[caddyhttp.MiddlewareHandler]string)
	for server := range z.rt.adapters {
		if server != nil {
			maps.Copy(places, routingRules.Places(server))
		}
	}
	for _, h := range z.directives {
		if h.Zone != "" || h.adapter.Server == nil {
			continue
		}
		options, _ := json.Marshal(h) // it was read from JSON
		limits = append(limits, placedLimit{
			ClickLimit: h,
			twins:      twins{name: h.sharedName(), place: places[h], store: h.store.id},
			ports:      routing.Ports(h.adapter.Server),
			options:    string(options),
		})
	}
	return limits
}
