package e2e

import (
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func rulesSite(store string) string {
	return `
		click_limit /login 1 1d [ zone login; user {header.X-User}; ban 2d; record off; ` + store + ` ]
		click_limit /api 1 1d [ zone api; key {header.X-Key}; record off; ` + store + ` ]
	`
}

func TestBansAndOverridesOnOneNode(t *testing.T) {
	t.Parallel()
	n := start(t, rulesSite("type local"), "debug")
	testBansAndOverrides(t, n, n)
}

func TestBansAndOverridesReachAllNodes(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	// The ACL is the documented one.
	server.Do(strings.Fields("ACL SETUSER guard on >password ~request_guard:* " +
		"+@read +@write +@scripting +@connection +time +info +wait +cluster|slots +cluster|shards")...)
	directives := rulesSite("type redis redis://guard:password@" + server.Addr + patient)
	testBansAndOverrides(t, start(t, directives, "debug"), start(t, directives))
}

// testBansAndOverrides acts as an operator on one node, and as users on the other.
func testBansAndOverrides(t *testing.T, a, b node) {
	const banned, customer = "sk_first_secret", "sk_second_secret"
	ann, thief, shop := get("/login", "X-User: ann"), get("/api", "X-Key: "+banned), get("/api", "X-Key: "+customer)
	b.expect(t, ann, "200", "429 banned")
	b.expect(t, thief, "200", "429 limited")
	b.expect(t, shop, "200", "429 limited")
	eventually(t, "ann in the list", func() bool { return strings.Contains(a.admin("GET", "bans/login").body, `"ann"`) })

	a.adminWith("PUT", "bans/api", `{"key": "`+banned+`", "for": "1h"}`).is(t, "200")
	b.await(t, thief, "429 banned")
	a.cli(t, "override", "-z", "api", "--key", customer, "--limit", "2/1h", "--limit", "3/2d")
	const policy = `"api-1h";q=2;w=3600, "api-48h";q=3;w=172800`
	equal(t, "the policy", b.await(t, shop, "200").header.Get("RateLimit-Policy"), policy)
	if log := a.Log(); strings.Contains(log, banned) || strings.Contains(log, customer) {
		t.Errorf("a key is in the log:\n%s", log)
	}

	b.restart()
	b.expect(t, thief, "429 banned")
	equal(t, "the policy after a restart", b.expect(t, shop, "429 limited").header.Get("RateLimit-Policy"), policy)
	contains(t, "get", b.cli(t, "get", "-z", "api", "--key", customer), "2 per 1h: 2 used, 0 left")
	contains(t, "bans", b.cli(t, "bans", "-z", "login", "--json"), `{"bans":[{"user":"ann","banned_for":17`)
	contains(t, "bans", b.admin("GET", "bans/api").body, `"by_operator":true`)

	a.cli(t, "reset", "-z", "api", "--key", banned)
	b.await(t, thief, "200")
	a.admin("DELETE", "bans/login?user=ann").is(t, "200")
	b.await(t, ann, "200")
	contains(t, "bans", b.admin("GET", "bans/login").body, `{"bans":[]}`)
	a.adminWith("DELETE", "overrides/api", `{"key": "`+customer+`"}`).is(t, "200")
	eventually(t, "the directive's limit", func() bool {
		return b.do(shop).header.Get("RateLimit-Policy") == `"api-24h";q=1;w=86400`
	})
	equal(t, "errors", a.metric("store_errors_total")+b.metric("store_errors_total"), 0)
}

func TestBansAreListedWithoutAWritableDirectory(t *testing.T) {
	t.Parallel()
	n, _ := startUnwritable(t)
	testenv.Must(t, n.Reload(site(rulesSite("type local [ persist off ]"))))
	n.expect(t, get("/login", "X-User: ann"), "200", "429 banned")
	contains(t, "bans", n.admin("GET", "bans/login").body, `"user":"ann"`)
	contains(t, "the error", n.adminWith("PUT", "bans/login?user=bob", `{"for": "1h"}`).is(t, "503").body, "rules.db")
	n.admin("DELETE", "limits/login?user=ann").is(t, "200")
	n.expect(t, get("/login", "X-User: ann"), "200")
}
