// Package admin serves /request_guard/ on Caddy's admin endpoint. To add a route,
// add a row to endpoints and a method to call.
package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
)

// Prefix starts the path of every route.
const Prefix = "/request_guard/"

const timeout = 30 * time.Second

// Running is what the admin API knows of the config that runs.
type Running struct {
	// Zones are sorted by name.
	Zones  []Zone
	Guards []Guard
	// Duplicates has the counts of those that the guards have caught.
	Duplicates *records.Zone
	Files      Files
	Log        *zap.Logger
}

// Files are this node's own. They may hold zones that no longer use them, or that the config no longer has.
type Files interface {
	// Records returns nil if there is no such file.
	Records() records.File
	EraseRules(ctx context.Context, users []string) error
}

// Zone is the click_limit directives that record under one name.
type Zone struct {
	Name    string
	Budgets []Budget
	Records *records.Zone
}

func (z Zone) hasDryRun() bool {
	return slices.ContainsFunc(z.Budgets, func(b Budget) bool { return b.Info.DryRun })
}

// Budget is one of a zone's sets of limits.
type Budget struct {
	Info BudgetInfo
	// Rules are the bans and overrides that it obeys.
	Rules *rules.Zone
	Limiter
}

// Limiter is the part of a click_limit directive that operators use.
type Limiter interface {
	// Lookup returns the user that an operator means by a text. Spellings returns that and all others that they may mean.
	Lookup(text string) string
	Spellings(text string) []string
	// ServesCalendars reports whether the store can serve a limit per day, week or month.
	ServesCalendars() bool
	// Inspect and Reset fail with errors.ErrUnsupported if the store cannot do them.
	Inspect(ctx context.Context, user string) (clicklimit.Status, error)
	Reset(ctx context.Context, user string) error
}

// endpoint is a path, the parameters that it takes, and what its methods do.
type endpoint struct {
	path       string
	parameters []string
	// members are those that the JSON body of a PUT may have.
	members          []string
	get, put, delete func(*call) error
	// slow is the method whose work grows with the store, and so has no timeout.
	slow string
}

var endpoints = []endpoint{
	{path: "zones", get: (*call).zones},
	{
		path: "users", parameters: []string{"user", "zone"},
		get: (*call).users, delete: (*call).eraseUser, slow: http.MethodDelete,
	},
	{path: "clicks/{zone}", parameters: []string{"user"}, get: (*call).total, delete: (*call).erase, slow: http.MethodDelete},
	{path: "clicks/{zone}/top", parameters: withPeriod("n", "by", "target"), get: (*call).top, slow: http.MethodGet},
	{path: "clicks/{zone}/targets", parameters: withPeriod("user"), get: (*call).targets, slow: http.MethodGet},
	{path: "clicks/{zone}/history", parameters: withPeriod("user", "target", "step"), get: (*call).history},
	{path: "clicks/{zone}/peaks", parameters: withPeriod("target"), get: (*call).peaks, slow: http.MethodGet},
	{path: "clicks/{zone}/export", parameters: []string{"totals", "target"}, get: (*call).export},
	{path: "duplicates", parameters: withPeriod(), get: (*call).duplicates},
	{path: "limits/{zone}", parameters: []string{"user"}, get: (*call).limits, delete: (*call).resetLimits},
	{
		path: "bans/{zone}", parameters: []string{"user", "n", "after"}, members: []string{"for"},
		get: (*call).bans, put: (*call).putBan, delete: (*call).deleteBan,
	},
	{
		path: "overrides/{zone}", parameters: []string{"user", "n", "after"}, members: []string{"limit", "for"},
		get: (*call).overrides, put: (*call).putOverride, delete: (*call).deleteOverride,
	},
	{path: "submissions", parameters: []string{"state", "host", "type", "n", "after"}, get: (*call).submissions},
	{
		path: "submissions/{id}", parameters: []string{"type"}, members: []string{"state"},
		get: (*call).submission, put: (*call).confirm, delete: (*call).release,
	},
}

func withPeriod(others ...string) []string { return append(others, "from", "to", "timezone") }

// Routes returns the API's routes. They call running for each request, since
// Caddy sets up its admin endpoint before it loads the config.
func Routes(running func() Running) (routes []caddy.AdminRoute) {
	var paths []string
	for _, e := range endpoints {
		serve := func(w http.ResponseWriter, r *http.Request) error { return e.serve(w, r, running()) }
		routes = append(routes, caddy.AdminRoute{Pattern: Prefix + e.path, Handler: caddy.AdminHandlerFunc(serve)})
		paths = append(paths, e.path)
	}
	notFound := func(http.ResponseWriter, *http.Request) error {
		return apiError(http.StatusNotFound, "no such path; under %s there are %s", Prefix, strings.Join(paths, ", "))
	}
	return append(routes, caddy.AdminRoute{Pattern: Prefix, Handler: caddy.AdminHandlerFunc(notFound)})
}

// call is one request to the admin API.
type call struct {
	Running
	ctx   context.Context
	w     http.ResponseWriter
	r     *http.Request
	query url.Values
	// body holds the members of the request's JSON object, and key the secret among them.
	body map[string]json.RawMessage
	key  string
	// named is the user that the query or the body names.
	named string
	// zone is the one that the path names.
	zone Zone
}

func (e endpoint) serve(w http.ResponseWriter, r *http.Request, running Running) error {
	methods := map[string]func(*call) error{http.MethodGet: e.get, http.MethodPut: e.put, http.MethodDelete: e.delete}
	handle := methods[r.Method]
	if handle == nil {
		return apiError(http.StatusMethodNotAllowed, "%s does not take %s", e.path, r.Method)
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return apiError(http.StatusBadRequest, "the query is malformed; percent-encode its values")
	}
	if query.Has(keyMember) {
		return errKeyInQuery
	}
	for name := range query {
		if !slices.Contains(e.parameters, name) {
			return apiError(http.StatusBadRequest, "unknown parameter %q; %s takes %v", name, e.path, e.parameters)
		}
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	if r.Method == e.slow {
		ctx = r.Context()
	}
	c := &call{Running: running, ctx: ctx, w: w, r: r, query: query}
	if err := cmp.Or(c.findZone(r.PathValue("zone")), c.readBody(e)); err != nil {
		return err
	}

	err = handle(c)
	_, hasStatus := errors.AsType[caddy.APIError](err)
	switch {
	case err == nil || hasStatus:
		return err
	case errors.Is(err, records.ErrOff):
		return apiError(http.StatusNotFound, "%w", err)
	case errors.Is(err, errors.ErrUnsupported):
		return apiError(http.StatusNotImplemented, "%w", err)
	}
	return apiError(http.StatusServiceUnavailable, "the store failed: %w", err)
}

func (c *call) findZone(name string) error {
	var names []string
	for _, z := range c.Zones {
		if z.Name == name {
			c.zone = z
		}
		names = append(names, z.Name)
	}
	if c.zone.Name != name {
		return apiError(http.StatusNotFound, "no zone %q; the zones are %v", name, names)
	}
	return nil
}

func apiError(status int, format string, args ...any) error {
	return caddy.APIError{HTTPStatus: status, Err: fmt.Errorf(format, args...)}
}

func answer[T any](c *call, body T) error {
	c.w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(c.w).Encode(body) // a client that has left needs no answer
	return nil
}

// asked returns what the request names a user by.
func (c *call) asked() (string, error) {
	switch {
	case (c.named == "") == (c.key == ""):
		return "", apiError(http.StatusBadRequest,
			`name one user, with ?user=, the body {"user": "..."} or, for a zone that uses key, the body {"key": "..."}`)
	case c.key != "":
		return records.Key(c.key), nil
	}
	return c.named, nil
}

// user returns the user that the request names, as a budget's directive would record it.
func (c *call) user(budget Budget) (string, error) {
	asked, err := c.asked()
	return budget.Lookup(asked), err
}
