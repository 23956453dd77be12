package cli

import (
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin/admintest"
)

func TestBansAndOverrides(t *testing.T) {
	s := admintest.Start(t)
	s.Click("\u202eevil", 3)
	for _, c := range [][2]string{
		{"ban bob --for 2d", "user bob banned for another 4"},
		{"bans", `operator bob`},
		{"bans", `limit "\u202eevil"`},
		{"bans -n 1 --json", `"by_operator":true}]}`},
		{"get bob", "banned for another"},
		{"reset bob --json", `"banned":false`},
		{"unban \u202eevil", "banned no"},
		{"bans --json", `{"bans":[]}`},
		{"ban bob", "error: say how long"},
		{"ban bob --for soon", "is not a duration"},

		{"override ann --limit 9/1h --limit 5/1m", "override 5 per 1m and 9 per 1h"},
		{"get ann", "limit 5 per 1m: 0 used, 5 left limit 9 per 1h: 0 used, 9 left override"},
		{"override bob --limit 7/1s --for 1h", "7 per 1s, for another"},
		{"override ann --json", `{"user":"ann","limit":[{"n":5,"window":"1m"},{"n":9,"window":"1h"}]}`},
		{"overrides", "9 per 1h ann 7 per 1s, for another"},
		{"override cy --limit 50/month", "override 50 per month"},
		{"get cy", "limit 50 per month (UTC): 0 used, 50 left"},
		{"override ann --remove", "override none"},
		{"override ann", "error: that user has no override"},
		{"override ann --limit 5", "as <n>/<window>"},
		{"override ann --for 1h", "needs a --limit"},
		{"override ann --remove --limit 5/1s", "error:"},
	} {
		if got := run(s.Address, strings.Fields(c[0])...); !strings.Contains(got, c[1]) {
			t.Errorf("%s: got %.300s, want %s", c[0], got, c[1])
		}
	}
}
