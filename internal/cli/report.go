package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/cli/report"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
)

// mostListed bounds what the report reads of the lists that have no total.
const mostListed = 1000

func (c *commandLine) report() (err error) {
	page := &report.Report{Now: time.Now(), Rows: c.count, Most: mostListed}
	page.Location, err = config.Timezone(c.timezone)
	if err != nil {
		return err
	}
	if c.count < 1 {
		return errors.New("--number must be 1 or more")
	}
	for _, z := range c.zones {
		section, err := c.reportZone(page, z)
		if err != nil {
			return fmt.Errorf("zone %s: %w", z.Zone, err)
		}
		page.Zones = append(page.Zones, section)
	}
	if c.running.CountsDuplicates && c.zone == "" {
		if err := c.reportWrites(page); err != nil {
			return fmt.Errorf("repeat_submit: %w", err)
		}
	}
	return c.write(func(w io.Writer) error {
		if c.asJSON {
			return json.NewEncoder(w).Encode(page)
		}
		return page.Write(w)
	})
}

// fixPeriod makes the period of the first answer that of the whole report, though time passes between the requests.
func (c *commandLine) fixPeriod(page *report.Report, period admin.Period) {
	page.Period = period
	c.from, c.to = period.From.Format(time.RFC3339), period.To.Format(time.RFC3339)
}

func (c *commandLine) reportZone(page *report.Report, z admin.ZoneInfo) (section report.Zone, err error) {
	section.ZoneInfo = z
	openBans := func(l admin.BanList) ([]admin.Ban, string) { return l.Bans, l.Next }
	section.Bans, err = fetchPages(c, "bans/"+z.Zone+"?", mostListed, openBans)
	if err != nil || !z.Recorded {
		return section, err
	}
	peaks, err := readRecords[admin.Peaks](c, z.Zone, "peaks")
	if err != nil {
		return section, err
	}
	c.fixPeriod(page, peaks.Period)
	n := strconv.Itoa(c.count)
	top, topErr := readRecords[admin.TopUsers](c, z.Zone, "top", "n", n)
	refused, refusedErr := readRecords[admin.TopUsers](c, z.Zone, "top", "n", n, "by", "rejected")
	targets, targetsErr := readRecords[admin.TargetList](c, z.Zone, "targets")
	section.DryRun, section.Peaks = peaks.DryRun, peaks.Peaks
	section.Top, section.Refused, section.Targets = top.Users, refused.Users, targets.Targets
	section.Points, err = c.chartPoints(page, z.Zone)
	return section, cmp.Or(topErr, refusedErr, targetsErr, err)
}

// chartPoints returns a zone's history. That has whole steps, so the first and the last are cut down to the period.
func (c *commandLine) chartPoints(page *report.Report, zone string) ([]admin.Point, error) {
	history, err := readRecords[admin.History](c, zone, "history")
	if err != nil {
		return nil, err
	}
	page.Step = config.Duration(history.Step * int64(time.Second)).String()
	cut := func(point *admin.Point, from, to time.Time) error {
		if !from.Before(to) {
			return nil
		}
		outside, err := readRecords[admin.History](c, zone, "history",
			"from", from.Format(time.RFC3339), "to", to.Format(time.RFC3339), "step", "1m")
		for _, minute := range outside.Points {
			point.Add(minute.Negated())
		}
		return err
	}
	points := history.Points
	return points, cmp.Or(cut(&points[0], history.From, page.From), cut(&points[len(points)-1], page.To, history.To))
}

func (c *commandLine) reportWrites(page *report.Report) error {
	list, err := fetch[admin.DuplicateList](c, http.MethodGet, "duplicates"+c.query())
	if err != nil {
		return err
	}
	c.fixPeriod(page, list.Period)
	open := func(l admin.SubmissionList) ([]admin.Submission, string) { return l.Submissions, l.Next }
	stuck, err := fetchPages(c, "submissions?state=unknown", mostListed, open)
	page.Writes = &report.Writes{Results: list.Results, Paths: list.Paths, Stuck: len(stuck)}
	return err
}
