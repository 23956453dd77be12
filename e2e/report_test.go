package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// writeADay writes made-up clicks of the last 23 hours: a daily wave of users, and a script that floods one path.
func writeADay(t *testing.T, dsn, zone string) (sum records.Counts) {
	random, now := rand.New(rand.NewPCG(1, 4)), records.MinuteOf(time.Now())
	targets := []string{"/search", "/products", "/cart/add", "/like", "/checkout", "/login", "/reviews"}
	var rows []records.Row
	for age := range records.Minute(23 * 60) {
		for range int(9 + 7*math.Sin(float64(age)/229)) {
			r := records.Row{User: fmt.Sprint("user-", 1000+int(random.ExpFloat64()*600)), Minute: now - 1 - age}
			r.Target, r.Clicks = targets[int(random.ExpFloat64()*2)%len(targets)], 1+int64(random.ExpFloat64()*6)
			r.Rejected = random.Int64N(200) / 199 * r.Clicks
			rows = append(rows, r)
		}
		if age > 400 && age < 440 {
			flood := records.Counts{Clicks: 60, Rejected: 60 + random.Int64N(90)}
			rows = append(rows, records.Row{User: "203.0.113.9", Minute: now - age, Target: "/like", Counts: flood})
		}
	}
	store := sqlrecords.New(testenv.ConnectSQL(t, dsn), zone)
	_, err := store.Write(t.Context(), records.Batch{Writer: "day", Seq: 1, Rows: records.Sum(rows, records.ByAll), MaxRecords: 1e6})
	testenv.Must(t, err)
	for _, r := range rows {
		sum.Add(r.Counts)
	}
	return sum
}

// TestTheReportInABrowser also takes the picture in the docs.
func TestTheReportInABrowser(t *testing.T) {
	browser, dsn := startBrowser(t), "sqlite:"+filepath.Join(t.TempDir(), "clicks.db")
	const guards = "repeat_submit\nclick_limit /shop 60 1m [ zone shop; target {path}; record sql %s ]\n"
	n := startRelease(t, fmt.Sprintf(guards, dsn))
	look := func(name, flag string, want ...string) {
		file := filepath.Join(t.TempDir(), "report.html")
		n.cli(t, "report", "-o", file, "-n", "5", flag)
		browser.open(t, "file://"+file)
		testenv.Must(t, browser.shows(want...))
		browser.screenshot(t, name)
	}
	look("report-empty", "--since=1h", "No requests in this period", "Duplicates caught 0")

	sum := writeADay(t, dsn, "shop")
	n.cli(t, "ban", "203.0.113.9", "--for", "24h")
	for i := range 40 {
		n.expect(t, post([]string{"/checkout", "/checkout", "/reviews"}[i%3], fmt.Sprint(i)), "200", "409 duplicate")
	}
	n.expect(t, post("/checkout", "keyed", "Idempotency-Key: 1"), "200", "200 replayed", "200 replayed")
	clicks := fmt.Sprintf("Clicks %d,%03d", sum.Clicks/1000, sum.Clicks%1000)
	look("report", "--timezone=Europe/Berlin", clicks, "203.0.113.9\t2,340", "Banned now 1", "2 more", "Duplicates caught 42")

	// A period that starts and ends within a bar of the chart.
	type zone struct{ Points, Targets []counts }
	var exact struct{ Zones []zone }
	testenv.Must(t, json.Unmarshal([]byte(n.cli(t, "report", "--json", "--from=1307m", "--to=103m")), &exact))
	var difference int
	for _, point := range exact.Zones[0].Points {
		difference += point.Clicks
	}
	equal(t, "the chart has a part of the day", difference > 0 && difference < int(sum.Clicks), true)
	for _, target := range exact.Zones[0].Targets {
		difference -= target.Clicks
	}
	equal(t, "the chart's clicks less the targets'", difference, 0)

	testenv.Must(t, n.Reload(site("click_limit 1 1m [ user {query.u}; dry_run ]")))
	n.pipeline(t, 103_000, func(i int) string {
		return fmt.Sprintf("GET /?u=user-%d HTTP/1.1\r\nHost: a\r\n\r\n", i%100_000)
	})
	look("report-100000", "--since=1h", "Users 100,000", "Rejected (dry run) 3,000")
}
