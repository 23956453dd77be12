package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/cli/report"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// query returns the flags that narrow what is read, and further names and values.
func (c *commandLine) query(more ...string) string {
	query := url.Values{}
	flags := []string{"from", c.from, "to", c.to, "timezone", c.timezone, "target", c.target}
	for pair := range slices.Chunk(append(flags, more...), 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return "?" + query.Encode()
}

// readRecords asks one of the endpoints under clicks/{zone}.
func readRecords[T any](c *commandLine, zone, endpoint string, more ...string) (T, error) {
	return send[T](c, http.MethodGet, "clicks/"+zone+"/"+endpoint+c.query(more...), c.user)
}

// showRecords shows the answer of such an endpoint.
func showRecords[T any](c *commandLine, table func(T) [][]string, endpoint string, more ...string) error {
	result, err := readRecords[T](c, c.zone, endpoint, more...)
	if err != nil {
		return err
	}
	return show(c, result, table)
}

// checkTarget only warns, since the minutes of a target that was dropped can still be read.
func (c *commandLine) checkTarget(stderr io.Writer) error {
	list, err := fetch[admin.TargetList](c, http.MethodGet, "clicks/"+c.zone+"/targets")
	isAsked := func(t admin.TargetCounts) bool { return t.Target == records.Target(c.target) }
	if err == nil && !slices.ContainsFunc(list.Targets, isAsked) {
		_, err = fmt.Fprintf(stderr, "The zone %s has no such target; caddy clicks targets lists those that it has.\n", c.zone)
	}
	return err
}

// countsHeader and countsRow put the name last, where its width shifts nothing.
func countsHeader(name string, isDryRun bool) [][]string {
	return [][]string{{"CLICKS", "REJECTED" + admin.DryRunMark(isDryRun), name}}
}

func countsRow(counts records.Counts, name string) []string {
	return []string{fmt.Sprint(counts.Clicks), fmt.Sprint(counts.Rejected), report.Visible(name)}
}

func (c *commandLine) listZones() error {
	c.running.Zones = c.zones
	return show(c, c.running, func(l admin.ZoneList) [][]string {
		rows := [][]string{{"ZONE", "TYPE", "LIMITS"}}
		for _, z := range l.Zones {
			for _, budget := range z.Budgets {
				rows = append(rows, []string{z.Zone, budget.Type, budget.LimitsText()})
			}
		}
		return rows
	})
}

func (c *commandLine) top() error {
	return showRecords(c, func(top admin.TopUsers) [][]string {
		rows := countsHeader("USER", top.DryRun)
		for _, u := range top.Users {
			rows = append(rows, countsRow(u.Counts, u.User))
		}
		return rows
	}, "top", "n", strconv.Itoa(c.count), "by", c.by)
}

func (c *commandLine) targets() error {
	return showRecords(c, func(list admin.TargetList) [][]string {
		rows := countsHeader("TARGET", list.DryRun)
		for _, t := range list.Targets {
			rows = append(rows, countsRow(t.Counts, t.Target))
		}
		return rows
	}, "targets")
}

func (c *commandLine) history() error {
	return showRecords(c, func(history admin.History) [][]string {
		rows := countsHeader("FROM", history.DryRun)
		for _, p := range history.Points {
			rows = append(rows, countsRow(p.Counts, p.Time.Format(time.RFC3339)))
		}
		return rows
	}, "history", "step", c.step)
}

func (c *commandLine) peaks() error {
	return showRecords(c, func(p admin.Peaks) [][]string {
		perMinute := func(n int64) string { return fmt.Sprint(n, " a minute") }
		return [][]string{
			{"users", fmt.Sprint(p.Users)},
			{"median", perMinute(p.Median)}, {"99th percentile", perMinute(p.P99)}, {"most", perMinute(p.Most)},
		}
	}, "peaks")
}

func (c *commandLine) duplicates() error {
	list, err := fetch[admin.DuplicateList](c, http.MethodGet, "duplicates"+c.query())
	if err != nil {
		return err
	}
	return show(c, list, func(list admin.DuplicateList) [][]string {
		section := func(name string, counts []admin.Duplicates) [][]string {
			rows := [][]string{{"CAUGHT", "DRY RUN", name}}
			for _, d := range counts {
				rows = append(rows, []string{fmt.Sprint(d.Caught), fmt.Sprint(d.DryRun), report.Visible(d.Result + d.Path)})
			}
			return rows
		}
		return slices.Concat(section("RESULT", list.Results), [][]string{nil}, section("PATH", list.Paths))
	})
}

func (c *commandLine) export() error {
	body, err := c.request(http.MethodGet, "clicks/"+c.zone+"/export"+c.query("totals", strconv.FormatBool(c.totals)))
	if err != nil {
		return err
	}
	defer body.Close()
	return c.write(func(w io.Writer) error {
		if _, err := io.Copy(w, body); err != nil {
			return fmt.Errorf("the export is incomplete; Caddy's log has the cause: %w", err)
		}
		return nil
	})
}
