package report

import (
	"fmt"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// Table lists names with two counts each, and draws those as a bar.
type Table struct {
	Title string
	// Columns are the headings of the name, of what passed, and of what did not.
	Columns [3]string
	Lines   []Line
}

// Line is one of a Table.
type Line struct {
	Name string
	records.Counts
	// IsRest is set for the sum of the lines that were left out.
	IsRest bool
}

// Longest returns the requests of the line that has most.
func (t Table) Longest() (longest int64) {
	for _, line := range t.Lines {
		longest = max(longest, line.Requests())
	}
	return longest
}

// cut keeps some lines, and adds the others up in one, so that the table's sum stays.
func (t Table) cut(lines int) Table {
	if len(t.Lines) <= lines+1 {
		return t
	}
	rest := Line{Name: fmt.Sprintf("%d more", len(t.Lines)-lines), IsRest: true}
	for _, line := range t.Lines[lines:] {
		rest.Add(line.Counts)
	}
	t.Lines = append(t.Lines[:lines], rest)
	return t
}

// tableOf returns a table with a line for each item.
func tableOf[T any](title string, columns [3]string, items []T, lineOf func(T) Line) Table {
	table := Table{Title: title, Columns: columns}
	for _, item := range items {
		table.Lines = append(table.Lines, lineOf(item))
	}
	return table
}

// TablesOf returns those of a zone. The page leaves out those without lines.
func (r *Report) TablesOf(z Zone) []Table {
	rejected := "Rejected" + admin.DryRunMark(z.DryRun)
	ofUser := func(user records.Row) Line { return Line{Name: user.User, Counts: user.Counts} }
	ofTarget := func(t admin.TargetCounts) Line { return Line{Name: t.Target, Counts: t.Counts} }
	if len(z.Targets) == 1 && z.Targets[0].Target == records.OtherTarget {
		z.Targets = nil
	}
	return []Table{
		tableOf("Busiest users", [3]string{"User", "Clicks", rejected}, z.Top, ofUser),
		tableOf("Most rejected users", [3]string{"User", "Clicks", rejected}, z.Refused, ofUser),
		tableOf("What was clicked", [3]string{"Target", "Clicks", rejected}, z.Targets, ofTarget).cut(r.Rows),
	}
}

// DuplicateTables returns those of repeat_submit.
func (r *Report) DuplicateTables() []Table {
	lineOf := func(d admin.Duplicates) Line {
		return Line{Name: d.Result + d.Path, Counts: records.Counts{Clicks: d.DryRun, Rejected: d.Caught}}
	}
	return []Table{
		tableOf("What the duplicates got", [3]string{"Result", "Dry run", "Caught"}, r.Writes.Results, lineOf),
		tableOf("Where they were sent", [3]string{"Path", "Dry run", "Caught"}, r.Writes.Paths, lineOf).cut(r.Rows),
	}
}

// FirstBans returns those of a zone that fit into a table.
func (r *Report) FirstBans(z Zone) []admin.Ban { return z.Bans[:min(r.Rows, len(z.Bans))] }

// InSeconds writes a time as a duration, or in days and hours if it is long.
func InSeconds(n int64) string {
	d := time.Duration(n) * time.Second
	if d <= 48*time.Hour {
		return config.Duration(d).String()
	}
	hours := (d + time.Hour - 1) / time.Hour
	return fmt.Sprintf("%dd%dh", hours/24, hours%24)
}
