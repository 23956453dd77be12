package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin/admintest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/cli/report"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// run returns a command's output and error, with single spaces between words.
func run(address string, args ...string) string {
	var output strings.Builder
	cmd := &cobra.Command{SilenceErrors: true, SilenceUsage: true}
	Clicks.CobraFunc(cmd)
	cmd.SetOut(&output)
	cmd.SetErr(&output)
	cmd.SetArgs(append(args, "--address", address))
	if err := cmd.Execute(); err != nil {
		fmt.Fprint(&output, "error: ", err)
	}
	return strings.Join(strings.Fields(output.String()), " ")
}

func TestClicks(t *testing.T) {
	s := admintest.Start(t)
	s.Click("ann", 3)
	s.Click("\u202eevil", 1)
	for _, c := range [][2]string{
		{"zones", "api local 2 per 1m"},
		{"top", `2 1 ann 1 0 "\u202eevil"`},
		{"top -n 1 --json", `[{"user":"ann","clicks":2,"rejected":1}]`},
		{"get ann", "clicks 2 rejected 1 limit 2 per 1m: 2 used, 0 left"},
		{"get ann", "banned for another"},
		{"export --totals", "api,ann,2,1"},
		{"report", ">ann<"},
		{"report --timezone Asia/Tokyo", "All times are in Asia/Tokyo"},
		{"report --json", `"peaks":{"users":2,"median":1,`},
		{"top --from 1h --by rejected", "USER 2 1 ann"},
		{"targets", "TARGET 3 1 /"},
		{"targets ann --json", `{"targets":[{"target":"/","clicks":2,"rejected":1}]}`},
		{"history ann --step 365d", "FROM 2 1 20"},
		{"report --from 0 --timezone Asia/Shanghai", ">ann<"},
		{"top --target /nothing", "has no such target"},
		{"peaks", "users 2 median 1 a minute"},
		{"reset ann", "clicks 2 rejected 1 limit 2 per 1m: 0 used"},
		{"reset ann --erase", "erased the records of 2 passed and 1 rejected requests clicks 0"},
		{"reset ann --erase", "erased nothing"},
		{"targets a b", "error: write: caddy clicks targets [<user>]"},
		{"report --timezone Mars", "is unknown"},
		{"get", "error: write: caddy clicks get <user>"},
		{"get ann --key", "uses no key"},
		{"top -z web", `error: there is no zone "web"; choose api`},
		{"top -n 0", "error: n must be from 1"},
	} {
		if got := run(s.Address, strings.Fields(c[0])...); !strings.Contains(got, c[1]) {
			t.Errorf("%s: got %.300s, want %s", c[0], got, c[1])
		}
	}
	if got := run(testenv.FreeAddr(t), "top"); !strings.Contains(got, "is it running?") {
		t.Errorf("without a Caddy: got %s", got)
	}
}

func TestALongTimeIsInDays(t *testing.T) {
	for n, want := range map[int64]string{90: "1m30s", 48 * 3600: "48h", 27*86400 + 3601: "27d2h"} {
		if got := report.InSeconds(n); got != want {
			t.Errorf("%d s: got %s, want %s", n, got, want)
		}
	}
}
