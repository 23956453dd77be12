package caddyquirks

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// routeProbe is a handler that answers with the routes around it.
type routeProbe struct {
	// Replaces makes it put an answer in the place of its own route.
	Replaces bool `json:"replaces,omitempty"`
	seen     []string
}

func init() {
	caddy.RegisterModule(new(routeProbe))
	httpcaddyfile.RegisterHandlerDirective("route_probe", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		h.Next()
		return &routeProbe{Replaces: h.NextArg()}, nil
	})
	httpcaddyfile.RegisterDirectiveOrder("route_probe", httpcaddyfile.Before, "invoke")
}

func (*routeProbe) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.route_probe", New: func() caddy.Module { return new(routeProbe) }}
}

func (p *routeProbe) Provision(ctx caddy.Context) error {
	chain := EnclosingRoutes(ctx)
	for _, position := range chain {
		text := fmt.Sprint(len(position.Earlier))
		for _, set := range position.Route.MatcherSets {
			text += strings.Join(*set[0].(*caddyhttp.MatchPath), ",")
		}
		if strip := position.HandlePathRewrite(); strip != nil {
			text += " without " + strip.StripPathPrefix
		}
		p.seen = append(p.seen, text)
	}
	if !p.Replaces {
		return nil
	}
	return chain[len(chain)-1].Replace(ctx, func(next caddyhttp.Handler) caddyhttp.Handler {
		return caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
			_, _ = fmt.Fprint(w, "replaced ", p.seen, " ")
			return next.ServeHTTP(w, r)
		})
	})
}

func (p *routeProbe) ServeHTTP(w http.ResponseWriter, _ *http.Request, _ caddyhttp.Handler) error {
	_, err := fmt.Fprint(w, p.seen)
	return err
}

// answerOfSite serves one request with a site whose blocks are written in square brackets.
func answerOfSite(t *testing.T, site, target string) string {
	t.Helper()
	t.Setenv("XDG_DATA_HOME", t.TempDir())
	caddyfile := strings.NewReplacer("[", " {\n", "]", "\n}\n", ";", "\n").Replace(site)
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(caddyfile), nil)
	testenv.Must(t, err)
	config := new(caddy.Config)
	testenv.Must(t, json.Unmarshal([]byte(`{"logging": {"logs": {"default": {"level": "ERROR"}}}}`), config))
	testenv.Must(t, json.Unmarshal(adapted, config))
	ctx, err := caddy.ProvisionContext(config)
	testenv.Must(t, err)
	app, err := ctx.App("http")
	testenv.Must(t, err)
	w := httptest.NewRecorder()
	app.(*caddyhttp.App).Servers["srv0"].ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w.Body.String()
}

func TestAHandlerFindsTheRoutesAroundIt(t *testing.T) {
	for site, want := range map[string]string{
		":80[header /x A b;route_probe /a/b;respond 200]":                       "[1/a/b]",
		":80[route /x[respond 200];route /a*[route_probe /x;route_probe /a/b]]": "[0/a* 1/a/b]",
		":80[handle_path /a/*[route_probe /b]]":                                 "[0/a/* 1/b without /a]",
		":80[error 500;handle_errors[header /x A b;route_probe /a/b]]":          "[0 1/a/b]",
		"&(named)[route_probe /a/b];:80[invoke named]":                          "[0/a/b]",
	} {
		if got := answerOfSite(t, site, "/a/b"); got != want {
			t.Errorf("%s: got %q, want %q", site, got, want)
		}
	}
}

func TestAHandlerReplacesItsRoute(t *testing.T) {
	const two = "route_probe /x replaces;route_probe /y replaces;respond last"
	for site, want := range map[string]string{
		":80[" + two + "]":        "replaced [0/x] replaced [1/y] last",
		":80[route[" + two + "]]": "replaced [0 0/x] replaced [0 1/y] last",
	} {
		if got := answerOfSite(t, site, "/"); got != want {
			t.Errorf("%s: got %q, want %q", site, got, want)
		}
	}
}

func TestPlaceholdersFollowMatchAs(t *testing.T) {
	r := httptest.NewRequest(http.MethodGet, "/now", nil)
	r = caddyhttp.PrepareRequest(r, caddy.NewReplacer(), httptest.NewRecorder(), nil)
	matcher := caddyhttp.MatcherSet{
		caddyhttp.VarsMatcher{"{http.request.uri.path}": {"/asked"}},
		caddyhttp.MatchMethod{"PUT"},
	}
	matches, err := MatchAs(matcher, r, http.MethodPut, &url.URL{Path: "/asked"})
	if !matches || err != nil || r.Method+r.URL.Path != "GET/now" {
		t.Errorf("got %v, %v, and the request is left as %s %s", matches, err, r.Method, r.URL)
	}
}
