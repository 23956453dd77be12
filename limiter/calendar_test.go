package limiter_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

func calendar(t *testing.T, unit limiter.Unit, zone string) *limiter.Calendar {
	location, err := time.LoadLocation(zone)
	if err != nil {
		t.Fatal(err)
	}
	return &limiter.Calendar{Unit: unit, Location: location}
}

func TestThePeriodOfAMoment(t *testing.T) {
	for _, c := range []struct {
		unit                    limiter.Unit
		zone, at, start, length string
	}{
		{limiter.Day, "UTC", "2026-03-08T23:59:59Z", "2026-03-08T00:00:00Z", "24h0m0s"},
		{limiter.Day, "America/New_York", "2026-03-09T03:59:59Z", "2026-03-08T00:00:00-05:00", "23h0m0s"},
		{limiter.Day, "America/New_York", "2026-11-02T04:59:59Z", "2026-11-01T00:00:00-04:00", "25h0m0s"},
		{limiter.Day, "America/Havana", "2024-03-10T12:00:00Z", "2024-03-10T01:00:00-04:00", "23h0m0s"},
		{limiter.Day, "America/Havana", "2024-11-03T12:00:00Z", "2024-11-03T00:00:00-04:00", "25h0m0s"},
		{limiter.Week, "UTC", "2027-01-03T12:00:00Z", "2026-12-28T00:00:00Z", "168h0m0s"},
		{limiter.Week, "Asia/Shanghai", "2027-01-03T16:00:00Z", "2027-01-04T00:00:00+08:00", "168h0m0s"},
		{limiter.Month, "Europe/Berlin", "2026-02-28T23:00:00Z", "2026-03-01T00:00:00+01:00", "743h0m0s"},
		{limiter.Month, "UTC", "2028-02-29T12:00:00Z", "2028-02-01T00:00:00Z", "696h0m0s"},
	} {
		at, _ := time.Parse(time.RFC3339, c.at)
		calendar := calendar(t, c.unit, c.zone)
		period := calendar.Period(at)
		start := calendar.Start(period)
		if length := calendar.Start(period + 1).Sub(start); start.Format(time.RFC3339) != c.start || length.String() != c.length {
			t.Errorf("%+v: starts at %v and lasts %v", c, start, length)
		}
	}
}

// These places skip or repeat midnight, or change by half an hour.
func TestEachPeriodStartsWhereTheLastOneEnds(t *testing.T) {
	for _, zone := range []string{
		"America/Santiago", "America/Havana", "America/Sao_Paulo", "Asia/Beirut", "Asia/Amman", "Africa/Cairo",
		"Atlantic/Azores", "Australia/Lord_Howe", "Pacific/Kiritimati",
	} {
		for _, unit := range []limiter.Unit{limiter.Day, limiter.Week, limiter.Month} {
			c := calendar(t, unit, zone)
			for period := c.Period(time.Date(2015, 1, 1, 0, 0, 0, 0, time.UTC)); c.Start(period).Year() < 2045; period++ {
				if start := c.Start(period); c.Period(start) != period || c.Period(start.Add(-1)) != period-1 {
					t.Fatalf("%s: period %d of unit %d does not start at %v", zone, period, unit, start)
				}
			}
		}
	}
}
