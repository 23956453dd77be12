package admin_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/admin/admintest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func TestBans(t *testing.T) {
	s := admintest.Start(t)
	expect(t, s, "GET bans/api", `200 {"bans":[]}`)
	s.Click("ann", 3)
	expect(t, s, "GET bans/api", `{"bans":[{"user":"ann","banned_for":3`)

	s.Click("bob", 1)
	expect(t, s, `PUT bans/api?user=bob {"for": "2d"}`, `{"user":"bob","banned_for":17`)
	s.Click("bob", 1)
	expect(t, s, "GET clicks/api?user=bob", `"clicks":1,"rejected":1`)
	expect(t, s, "GET limits/api?user=bob", `"banned":true`)
	expect(t, s, "GET bans/api", `"by_operator":true},{"user":"ann"`)

	expect(t, s, "DELETE bans/api?user=bob", `{"user":"bob","banned_for":0}`)
	expect(t, s, "GET limits/api?user=bob", `"used":1`)
	expect(t, s, "DELETE bans/api?user=ann", `{"user":"ann","banned_for":0}`)
	s.Click("ann", 1)
	expect(t, s, "GET clicks/api?user=ann", `"clicks":3,"rejected":1`)

	expect(t, s, `PUT bans/api?user=2001:db8::1 {"for": 60}`, `"user":"2001:db8::/64"`)
	expect(t, s, "DELETE limits/api?user=2001:db8::2", `"banned":false`)
	expect(t, s, "GET bans/api", `{"bans":[]}`)
	expect(t, s, `PUT bans/api {"key": "secret", "for": "1h"}`, records.Key("secret"))
}

func TestPagesListEachBannedUserOnce(t *testing.T) {
	s := admintest.Start(t)
	want := []string{"a b", "ann", "bob", "cy", "di"}
	for _, user := range want[:4] {
		s.Click(user, 3)
	}
	expect(t, s, `PUT bans/api?user=ann {"for": "5m"}`, `"banned_for":3`) // the automatic ban is the longer one
	expect(t, s, `PUT bans/api?user=bob {"for": "2d"}`, "200")
	expect(t, s, `PUT bans/api?user=di {"for": "1m"}`, "200")
	for n := 1; n <= 8; n++ {
		var got []string
		for after, more := "", true; more; more = after != "" {
			response, err := http.Get(fmt.Sprintf("http://%s%sbans/api?n=%d&after=%s", s.Address, admin.Prefix, n, after))
			testenv.Must(t, err)
			var page admin.BanList
			testenv.Must(t, json.NewDecoder(response.Body).Decode(&page))
			testenv.Must(t, response.Body.Close())
			for _, ban := range page.Bans {
				got = append(got, ban.User)
			}
			after = page.Next
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("pages of %d: got %q, want %q", n, got, want)
		}
	}
}

func TestOverrides(t *testing.T) {
	s := admintest.Start(t)
	const limit = `"limit":[{"n":4,"window":"10m"},{"n":9,"window":"1h"}]`
	expect(t, s, "GET overrides/api", `200 {"overrides":[]}`)
	expect(t, s, "GET overrides/api?user=ann", "404")
	s.Click("ann", 2)
	expect(t, s, `PUT overrides/api?user=ann {"limit": [{"n": 9, "window": "1h"}, {"n": 4, "window": "10m"}]}`,
		`200 {"user":"ann",`+limit+`}`)
	s.Click("ann", 2)
	expect(t, s, "GET limits/api?user=ann", `"limit":9,"window":"1h","used":4,"remaining":5`)
	expect(t, s, "GET limits/api?user=bob", `"limit":2,"window":"1m"`)
	expect(t, s, `PUT overrides/api?user=bob {"limit": {"n": 1, "window": "1s"}, "for": "1h"}`, `"expires_in":3`)
	expect(t, s, "GET overrides/api", limit+`},{"user":"bob"`)
	expect(t, s, "GET overrides/api?n=1", limit+`}],"next":"`)

	expect(t, s, "DELETE limits/api?user=ann", `"limit":4,"window":"10m","used":0`)
	expect(t, s, "DELETE overrides/api?user=ann", `200 {"user":"ann","limit":[]}`)
	expect(t, s, "GET limits/api?user=ann", `"limit":2,"window":"1m"`)
}

func TestMistakenRulesAreNamed(t *testing.T) {
	s := admintest.Start(t)
	const ban, override = "PUT bans/api?user=a ", "PUT overrides/api?user=a "
	for line, want := range map[string]string{
		`PUT bans/api {"for": "1h"}`: "name one user",
		"DELETE bans/api":            "name one user",
		"DELETE overrides/api":       "name one user",
		"GET bans/api?n=1001":        "n must be from 1 to 1000",
		"GET bans/api?after=x":       "after must be",
		ban:                          "needs its length",
		ban + `{"for": "soon"}`:      "is not a duration",
		ban + `{"for": 0}`:           "must be from 1ms",
		ban + `{"until": "1h"}`:      "takes [key for]",
		override + `{"for": "1h"}`:   "needs a limit",
		override + `{"limit": 5}`:    "the limit 5 needs its",

		override + `{"limit": {"n": -1, "window": 1}}`:                            "is not a count",
		override + `{"limit": {"n": 1, "window": 0}}`:                             "window must be from",
		override + `{"limit": {"n": "{env.N}", "window": 1}}`:                     "no placeholders",
		override + `{"limit": [{"n": 1, "window": 1}, {"n": 2, "window": "1s"}]}`: "the same window",
	} {
		expect(t, s, line, "400")
		expect(t, s, line, want)
	}
}
