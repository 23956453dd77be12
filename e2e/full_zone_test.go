package e2e

import (
	"encoding/csv"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// exported returns the number of rows in an export of the default zone, and their clicks.
func (n node) exported(t *testing.T, flags ...string) (rows, clicks int) {
	t.Helper()
	lines, err := csv.NewReader(strings.NewReader(n.cli(t, append([]string{"export"}, flags...)...))).ReadAll()
	testenv.Must(t, err)
	for _, line := range lines[1:] {
		count, err := strconv.Atoi(line[2])
		testenv.Must(t, err)
		clicks += count
	}
	return len(lines) - 1, clicks
}

func TestOneTimeVisitorsCostNoOneTheirHistory(t *testing.T) {
	const visitors, maxRecords = 7500, 8000
	eachRecordStore(t, func(t *testing.T, store recordStore) {
		n := startRelease(t, fmt.Sprintf("click_limit 9 1m [ user {query.u}; max_records %d; %s ]", maxRecords, store.option))
		n.expect(t, get("/?u=ann"), "200", "200", "200")
		n.pipeline(t, visitors, func(i int) string { return fmt.Sprintf("GET /?u=%d HTTP/1.1\r\nHost: a\r\n\r\n", i) })
		n.awaitLog(t, "are folded into (overflow)")
		n.expect(t, get("/?u=bob"), "200", "200")

		// An export is read in pages, so it adds up only once the trim is over.
		eventually(t, "exact sums within the cap", func() bool {
			users, total := n.exported(t, "--totals")
			minutes, sumOfMinutes := n.exported(t)
			folded := int(n.metric("records_folded_users_total") + n.metric("records_overflow_total"))
			const overflowUser = 1
			return users+minutes <= maxRecords && users-overflowUser+folded == visitors+2 &&
				total == visitors+5 && sumOfMinutes == total
		})
		equal(t, "the zone's history", n.sumOfHistory(t, "default", ""), counts{Clicks: visitors + 5})
		for user, want := range map[string]counts{"user=ann": {Clicks: 3}, "user=bob": {Clicks: 2}} {
			equal(t, "the total of "+user, n.counts(t, "default?"+user), want)
			equal(t, "the history of "+user, n.sumOfHistory(t, "default", user), want)
		}
	})
}
