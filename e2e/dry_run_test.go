package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestDryRunsAreMarked(t *testing.T) {
	t.Parallel()
	n := start(t, `
		click_limit /dry/click 1 1h [ dry_run; ban 1h ]
		click_limit /live/click 1 1h [ ban 1h ]
		repeat_submit /dry/* [ dry_run ]
		repeat_submit /live/*
		respond /*/lost 504
		respond 201`, "debug")
	n.expect(t, get("/dry/click"), "201", "201", "201")
	n.expect(t, get("/live/click"), "201", "429 banned")
	n.expect(t, post("/dry/lost", "x"), "504", "504", "504")
	n.expect(t, post("/live/lost", "x"), "504", "409 outcome_unknown")

	for series, want := range map[string]float64{
		`clicks_total{dry_run="true",result="passed",zone="default"}`:  1,
		`clicks_total{dry_run="true",result="banned",zone="default"}`:  2,
		`clicks_total{dry_run="false",result="passed",zone="default"}`: 1,
		`clicks_total{dry_run="false",result="banned",zone="default"}`: 1,
		`submissions_total{dry_run="true",result="first"}`:             1,
		`submissions_total{dry_run="true",result="outcome_unknown"}`:   2,
		`submissions_total{dry_run="false",result="first"}`:            1,
		`submissions_total{dry_run="false",result="outcome_unknown"}`:  1,
		`outcomes_total{dry_run="true",outcome="unknown"}`:             1,
		`outcomes_total{dry_run="false",outcome="unknown"}`:            1,
	} {
		equal(t, series, n.metric(series), want)
	}

	marks := dryRunMarks(n.Log())
	for what, want := range map[string]string{
		"request refused":         "true true false true true false",
		"outcome unknown":         "true false",
		"request_guard_limit":     "true true false",
		"request_guard_ban":       "true false",
		"request_guard_duplicate": "true true false",
	} {
		equal(t, what, strings.Join(marks[what], " "), want)
	}
}

// dryRunMarks returns the values of dry_run in a log, by the line's message or the event's name.
func dryRunMarks(log string) map[string][]string {
	type mark struct {
		DryRun *bool `json:"dry_run"`
	}
	marks := make(map[string][]string)
	for text := range strings.Lines(log) {
		var line struct {
			mark
			Msg, Name string
			Data      mark
		}
		_ = json.Unmarshal([]byte(text), &line) // other lines have no mark
		if line.DryRun != nil {
			marks[line.Msg] = append(marks[line.Msg], fmt.Sprint(*line.DryRun))
		}
		if line.Msg == "event" && line.Data.DryRun != nil {
			marks[line.Name] = append(marks[line.Name], fmt.Sprint(*line.Data.DryRun))
		}
	}
	return marks
}
