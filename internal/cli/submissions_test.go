package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/admin/admintest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit/label"
)

func TestSubmissions(t *testing.T) {
	s, noon := admintest.Start(t), time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
	pay := s.Stick(checker.ID{1}, label.Label{Method: "POST", Path: "/pay", Started: noon, Key: label.TagOf("shop.test", "k1")})
	odd := s.Stick(checker.ID{2}, label.Label{Method: "PUT", Path: "/\x1b", Started: noon.Add(-time.Hour), DryRun: true})
	for _, c := range [][2]string{
		{"", odd + ` 2027-01-04T11:00:00Z unknown (dry run) "PUT /\x1b" ` + pay + " 2027-01-04T12:00:00Z unknown POST /pay"},
		{"list -n 1 --json", `{"submissions":[{"id":"` + pay + `","method":"POST","path":"/pay","started":"2027-01-04T12:00:00Z"`},
		{"find - --host shop.test", pay},
		{"find k2 --host shop.test", "error: no request with that key is stuck on shop.test"},
		{"find k2 --host shop.test --json", `{"submissions":[]}`},
		{"find k1", "error: say which host"},
		{"get " + pay, "state unknown store local request POST /pay"},
		{"get " + pay + " --type redis", "error: no claim guards this id"},
		{"done " + pay, "state done"},
		{"release " + odd + " --json", `"state":"released"`},
		{"--json", `{"submissions":[]}`},
		{"release", "error: write: caddy submissions release <id>"},
		{"release ../zones", "error: an id is the 64 hex digits"},
		{"stuck", "error: unknown command"},
	} {
		var output strings.Builder
		cmd := &cobra.Command{SilenceErrors: true, SilenceUsage: true}
		Submissions.CobraFunc(cmd)
		cmd.SetIn(strings.NewReader("k1\n"))
		cmd.SetOut(&output)
		cmd.SetArgs(append(strings.Fields(c[0]), "--address", s.Address))
		if err := cmd.Execute(); err != nil {
			fmt.Fprint(&output, "error: ", err)
		}
		if got := strings.Join(strings.Fields(output.String()), " "); !strings.Contains(got, c[1]) {
			t.Errorf("%s: got %.400s, want %s", c[0], got, c[1])
		}
	}
}
