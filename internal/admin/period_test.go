package admin

import (
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func TestStepsFollowTheClockOfTheTimezone(t *testing.T) {
	for _, c := range []struct {
		timezone, from string
		length, step   time.Duration
		want           string
	}{
		{"UTC", "2026-03-07T10:07:00Z", 20 * time.Minute, 15 * time.Minute, "07 10:00+00, 07 10:15+00, 07 10:30+00"},
		{"UTC", "2026-03-07T10:07:00Z", 3 * day, 7 * day, "02 00:00+00, 09 00:00+00, 16 00:00+00"},
		{"Asia/Kathmandu", "2026-03-07T10:07:00Z", time.Hour, time.Hour, "07 15:00+05, 07 16:00+05, 07 17:00+05"},
		{"America/New_York", "2026-03-07T17:00:00Z", 2 * day, day, "07 00:00-05, 08 00:00-05, 09 00:00-04, 10 00:00-04"},
		{"America/New_York", "2026-11-01T05:00:00Z", 2 * time.Hour, time.Hour, "01 01:00-04, 01 01:00-05, 01 02:00-05"},
		{"America/New_York", "2026-11-01T05:00:00Z", 7 * time.Hour, 6 * time.Hour, "01 00:00-04, 01 06:00-05, 01 12:00-05"},
	} {
		location, err := config.Timezone(c.timezone)
		testenv.Must(t, err)
		from, err := time.Parse(time.RFC3339, c.from)
		testenv.Must(t, err)
		var starts []string
		for _, start := range (Period{From: from.In(location), To: from.Add(c.length)}).split(c.step) {
			starts = append(starts, start.Format("02 15:04-07"))
		}
		if got := strings.Join(starts, ", "); got != c.want {
			t.Errorf("%s in steps of %v: got %s, want %s", c.timezone, c.step, got, c.want)
		}
	}
}
