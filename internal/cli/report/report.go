// Package report draws what happened in a period as one self-contained HTML page.
package report

import (
	_ "embed"
	"html/template"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

//go:embed report.html
var source string

var page = template.Must(template.New("").Funcs(template.FuncMap{
	"comma": humanize.Comma, "visible": Visible, "inSeconds": InSeconds, "mark": admin.DryRunMark,
	"percent": func(part, whole int64) string {
		return strconv.FormatFloat(100*float64(part)/float64(max(1, whole)), 'f', 2, 64)
	},
}).Parse(source))

// Report is all that the page shows.
type Report struct {
	admin.Period
	// Step is the time of one point.
	Step  string `json:"step,omitempty"`
	Zones []Zone `json:"zones"`
	// Writes is nil unless there is a repeat_submit.
	Writes *Writes `json:"repeat_submit,omitempty"`

	Now      time.Time      `json:"-"`
	Location *time.Location `json:"-"`
	// Rows is the length of a table, and Most the number at which the bans and the stuck writes were cut off.
	Rows, Most int `json:"-"`
}

// Zone is the section about one zone. Its bans are those of the present.
type Zone struct {
	admin.ZoneInfo
	DryRun  bool                 `json:"dry_run,omitempty"`
	Points  []admin.Point        `json:"points"`
	Peaks   records.Peaks        `json:"peaks"`
	Top     []records.Row        `json:"top"`
	Refused []records.Row        `json:"most_rejected"`
	Targets []admin.TargetCounts `json:"targets"`
	Bans    []admin.Ban          `json:"bans"`
}

// Writes is the section about repeat_submit. Its stuck writes are those of the present.
type Writes struct {
	Results []admin.Duplicates `json:"results"`
	Paths   []admin.Duplicates `json:"paths"`
	Stuck   int                `json:"stuck"`
}

// Write writes the page.
func (r *Report) Write(w io.Writer) error { return page.Execute(w, r) }

// End returns that of the period, whose last step may not be over yet.
func (r *Report) End() time.Time {
	if r.To.After(r.Now) {
		return r.Now
	}
	return r.To
}

// Long writes a time in the report's timezone.
func (r *Report) Long(t time.Time) string { return t.In(r.Location).Format("2 January 2006, 15:04") }

// Short is Long without the year.
func (r *Report) Short(t time.Time) string { return t.In(r.Location).Format("2 Jan 15:04") }

// Count writes the length of a list that may have been cut off.
func (r *Report) Count(length int) string {
	if length >= r.Most {
		return humanize.Comma(int64(length)) + " or more"
	}
	return humanize.Comma(int64(length))
}

// Sum returns the counts of all points.
func (z Zone) Sum() (sum records.Counts) {
	for _, p := range z.Points {
		sum.Add(p.Counts)
	}
	return sum
}

// Scale returns a round, even number that no point's bar exceeds.
func (z Zone) Scale() int64 {
	var tallest int64
	for _, p := range z.Points {
		tallest = max(tallest, p.Requests())
	}
	for power := int64(1); ; power *= 10 {
		for _, factor := range []int64{2, 4, 6, 10} {
			if factor*power >= tallest {
				return factor * power
			}
		}
	}
}

// Levels returns the labels of the chart's scale, from the top.
func (z Zone) Levels() []int64 { return []int64{z.Scale(), z.Scale() / 2, 0} }

// Ticks returns the times at the chart's start, middle and end.
func (z Zone) Ticks() []time.Time {
	last := len(z.Points) - 1
	return []time.Time{z.Points[0].Time, z.Points[last/2].Time, z.Points[last].Time}
}

// Sum returns the duplicates of all results.
func (w *Writes) Sum() (sum admin.Duplicates) {
	for _, d := range w.Results {
		sum.Caught += d.Caught
		sum.DryRun += d.DryRun
	}
	return sum
}

// Visible quotes a name that has characters which a reader could not see, or
// which would steer a terminal or the direction of text.
func Visible(name string) string {
	isHidden := func(r rune) bool { return !strconv.IsGraphic(r) }
	if strings.HasPrefix(name, `"`) || strings.TrimSpace(name) != name || strings.ContainsFunc(name, isHidden) {
		return strconv.QuoteToGraphic(name)
	}
	return name
}
