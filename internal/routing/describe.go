package routing

import (
	"encoding/json"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyrequestguard/caddy-requestguard/internal/caddyquirks"
)

// route describes one of Caddy's routes in the same way, whether Caddy has
// loaded it already or still holds it as JSON.
type route struct {
	Group    string    `json:"group"`
	Match    matchers  `json:"match"`
	Handle   []handler `json:"handle"`
	Terminal bool      `json:"terminal"`
}

// matchers match if any of their sets does, or if there is no set.
type matchers []matcherSet

// matcherSet holds matchers by their name, and matches if all of them do.
type matcherSet map[string]json.RawMessage

// handler holds what bears on routing, of all kinds of handlers.
type handler struct {
	Name string `json:"handler"`

	// These are of subroute.
	Routes []route         `json:"routes"`
	Errors json.RawMessage `json:"errors"`
	// This is of rewrite.
	URI string `json:"uri"`
	// These are of static_response, reverse_proxy and file_server.
	Status         caddyhttp.WeakString `json:"status_code"`
	HandleResponse json.RawMessage      `json:"handle_response"`
	PassThru       bool                 `json:"pass_thru"`

	raw json.RawMessage
}

// UnmarshalJSON keeps what it can read. Caddy reports what is malformed, and
// another plugin's handler may use the same names for other things.
func (h *handler) UnmarshalJSON(data []byte) error {
	type fields handler
	_ = json.Unmarshal(data, (*fields)(h))
	h.raw = append(json.RawMessage(nil), data...)
	return nil
}

// answers reports whether a handler never calls the next one.
func (h *handler) answers() bool {
	switch h.Name {
	case "static_response": // it goes on after 103 Early Hints, which a placeholder may give too
		return h.Status != "103" && !hasPlaceholder(string(h.Status))
	case "reverse_proxy": // forward_auth goes on through handle_response
		return h.HandleResponse == nil
	case "file_server":
		return !h.PassThru
	}
	return h.Name == "error"
}

func describeRoute(r *caddyhttp.Route) route {
	described := route{Group: r.Group, Match: describeMatchers(r.MatcherSets), Terminal: r.Terminal}
	for _, loaded := range r.Handlers {
		described.Handle = append(described.Handle, describeHandler(loaded))
	}
	for _, raw := range r.HandlersRaw {
		var h handler
		_ = h.UnmarshalJSON(raw) // it does not fail
		described.Handle = append(described.Handle, h)
	}
	return described
}

func describeHandler(loaded caddyhttp.MiddlewareHandler) handler {
	var h handler
	if subroute, ok := loaded.(*caddyhttp.Subroute); ok {
		routes := caddyquirks.RoutesOf(subroute.Routes)
		for i := range routes {
			h.Routes = append(h.Routes, describeRoute(&routes[i]))
		}
		if subroute.Errors != nil {
			h.Errors = encode(subroute.Errors)
		}
	} else {
		_ = h.UnmarshalJSON(encode(loaded)) // it does not fail
	}
	h.Name = caddy.GetModuleName(loaded)
	return h
}

func describeMatchers(sets []caddyhttp.MatcherSet) matchers {
	var described matchers
	for _, set := range sets {
		byName := make(matcherSet)
		for _, matcher := range set {
			if asked, ok := matcher.(*askedMatcher); ok {
				matcher = asked.matcher[0]
			}
			name := caddy.GetModuleName(matcher)
			if not, ok := matcher.(*caddyhttp.MatchNot); ok { // loading it has cleared its JSON
				matcher = describeMatchers(not.MatcherSets)
			}
			byName[name] = encode(matcher)
		}
		described = append(described, byName)
	}
	return described
}

// encode gives null for the rare module that cannot be written back as JSON.
func encode[T any](module T) json.RawMessage {
	data, err := json.Marshal(module)
	if err != nil {
		return json.RawMessage("null")
	}
	return data
}

// decode gives the zero value for JSON of another shape, which proves nothing.
func decode[T any](data json.RawMessage) (value T) {
	if json.Unmarshal(data, &value) != nil {
		var zero T
		return zero
	}
	return value
}
