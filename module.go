// Package requestguard adds two directives to Caddy: repeat_submit, which runs
// a repeated write once, and click_limit, which records and limits clicks.
//
// This package holds their configs, and builds what runs from them. The work is
// done by the engines in internal/repeatsubmit and internal/clicklimit.
package requestguard

import (
	"context"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/cli"
)

// The namespaces of guest modules. A checker implements checker.Checker or
// checker.Leaser, and a limiter limiter.Limiter.
const (
	CheckerNamespace = "http.handlers.repeat_submit.checkers"
	LimiterNamespace = "http.handlers.click_limit.limiters"
)

const appID = "request_guard"

func init() {
	for _, module := range []caddy.Module{
		new(App), new(RepeatSubmit), new(ClickLimit), new(adminAPI),
		new(LocalChecker), new(RedisChecker), new(SQLChecker), new(LocalLimiter), new(RedisLimiter),
	} {
		caddy.RegisterModule(module)
	}
	httpcaddyfile.RegisterGlobalOption(appID, parseGlobalOption)
	httpcaddyfile.RegisterHandlerDirective("click_limit", parseClickLimit)
	httpcaddyfile.RegisterHandlerDirective("repeat_submit", parseRepeatSubmit)
	// Both follow authentication. repeat_submit also follows encode, so that it
	// keeps responses as the backend sent them.
	httpcaddyfile.RegisterDirectiveOrder("click_limit", httpcaddyfile.After, "request_header")
	httpcaddyfile.RegisterDirectiveOrder("repeat_submit", httpcaddyfile.Before, "invoke")
	caddycmd.RegisterCommand(cli.Clicks)
	caddycmd.RegisterCommand(cli.Submissions)
	caddy.OnExit(func(context.Context) { thisProcess().exit() })
}

func moduleInfo[T any, P interface {
	*T
	caddy.Module
}](id caddy.ModuleID) caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: id, New: func() caddy.Module { return P(new(T)) }}
}

// adminAPI adds the routes of package admin to Caddy's admin endpoint.
type adminAPI struct{}

// CaddyModule implements caddy.Module.
func (*adminAPI) CaddyModule() caddy.ModuleInfo { return moduleInfo[adminAPI]("admin.api." + appID) }

// Routes implements caddy.AdminRouter.
func (*adminAPI) Routes() []caddy.AdminRoute {
	return admin.Routes(func() admin.Running {
		app, err := caddy.ActiveContext().AppIfConfigured(appID)
		if err != nil {
			return admin.Running{}
		}
		return app.(*App).runtime.describe()
	})
}

var (
	_ caddy.App                   = (*App)(nil)
	_ caddy.Provisioner           = (*App)(nil)
	_ caddy.CleanerUpper          = (*App)(nil)
	_ caddy.AdminRouter           = (*adminAPI)(nil)
	_ caddy.Provisioner           = (*RepeatSubmit)(nil)
	_ caddy.Provisioner           = (*ClickLimit)(nil)
	_ caddyhttp.MiddlewareHandler = (*RepeatSubmit)(nil)
	_ caddyhttp.MiddlewareHandler = (*ClickLimit)(nil)
)
