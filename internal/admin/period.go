package admin

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

const (
	maxPoints = 50_000
	// fewPoints is the most that a history without a step has.
	fewPoints = 200
	day       = 24 * time.Hour
)

// steps are those that a history without one chooses from.
var steps = []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour, 6 * time.Hour, day, 7 * day}

// Period is the whole minutes that an answer covers: those from From on and before To. It is zero for all time.
type Period struct {
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
}

// filter returns one for the period's minutes.
func (p Period) filter() records.Filter {
	if p.To.IsZero() {
		return records.Filter{}
	}
	return records.Filter{From: records.MinuteOf(p.From), To: max(1, records.MinuteOf(p.To))}
}

// text returns a parameter in which a + may not have been encoded, as that of an offset.
func (c *call) text(name string) string {
	return strings.ReplaceAll(strings.TrimSpace(c.query.Get(name)), " ", "+")
}

// minSeconds tells seconds since 1970 from a number that was meant as a year, a date or a count of days.
const minSeconds = 100_000_000

// moment reads a parameter that is a time, a date, seconds since 1970, or a duration ago.
func (c *call) moment(name string, location *time.Location, fallback time.Time) (time.Time, error) {
	text, now := c.text(name), time.Now().In(location)
	switch strings.ToLower(text) {
	case "":
		return fallback, nil
	case "now":
		return now, nil
	case "today":
		text = now.Format(time.DateOnly)
	case "yesterday":
		text = now.AddDate(0, 0, -1).Format(time.DateOnly)
	}
	if n := len(time.DateOnly); len(text) > n && text[n] == '+' { // a space between the date and the time
		text = text[:n] + "T" + text[n+1:]
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, location); err == nil {
			return t, nil
		}
	}
	seconds, err := strconv.ParseUint(text, 10, 36)
	isNumber := err == nil
	if isNumber && (seconds == 0 || seconds >= minSeconds) {
		return time.Unix(int64(seconds), 0), nil
	}
	var ago config.Duration
	if isNumber || ago.Parse(strings.TrimPrefix(text, "-")) != nil {
		return fallback, apiError(http.StatusBadRequest, "%s must be like 2030-01-31T12:00:00Z, 2030-01-31, today, "+
			"seconds since 1970, or 24h or 7d for that long ago, up to a year", name)
	}
	return now.Add(-time.Duration(ago)), nil
}

// period reads the parameters from, to and timezone. Without them it is the last 24 hours, in UTC.
func (c *call) period() (Period, error) {
	location, err := config.Timezone(c.text("timezone"))
	if err != nil {
		return Period{}, apiError(http.StatusBadRequest, "%w", err)
	}
	end, endErr := c.moment("to", location, time.Now())
	start, startErr := c.moment("from", location, end.Add(-day))
	switch err := cmp.Or(startErr, endErr); {
	case err != nil:
		return Period{}, err
	case !start.Before(end):
		return Period{}, apiError(http.StatusBadRequest, "from must be before to; a date stands for the start of that day")
	case start.Year() < 1969 || end.Unix() < 0 || records.MinuteOf(end) >= records.LastMinute:
		return Period{}, apiError(http.StatusBadRequest, "from and to must be in the years from 1970 to 5000")
	}
	from, to := start.Truncate(time.Minute), end.Add(time.Minute-1).Truncate(time.Minute)
	return Period{From: from.In(location), To: to.In(location)}, nil
}

// periodOrAllTime is period for an answer that has no start unless the request gives one.
func (c *call) periodOrAllTime() (Period, error) {
	period, err := c.period()
	switch {
	case c.text("from") != "":
		return period, err
	case c.text("to") != "":
		return Period{From: time.Unix(0, 0), To: period.To}, err
	}
	return Period{}, err
}

// step returns the parameter of that name, or else the shortest that gives a period few points.
func (c *call) step(p Period) (step time.Duration, err error) {
	length := p.To.Sub(p.From)
	for _, step = range steps {
		if length/step <= fewPoints {
			break
		}
	}
	if text := c.query.Get("step"); text != "" {
		err := (*config.Duration)(&step).Parse(text)
		if err != nil || step <= 0 || step%time.Minute != 0 {
			return 0, apiError(http.StatusBadRequest, "step must be whole minutes, such as 1m, 1h or 1d")
		}
	}
	if length/step > maxPoints {
		return 0, apiError(http.StatusBadRequest, "from and to must be at most %d steps apart", maxPoints)
	}
	return step, nil
}

// split returns the starts of the steps that cover a period, and then the end of the last. They
// are whole multiples of the step by the period's clock. One of over an hour keeps to that clock
// when it is changed, so a day still starts at midnight, and then has 23 or 25 hours. Weeks start on Monday.
func (p Period) split(step time.Duration) (starts []time.Time) {
	_, offset := p.From.Zone()
	seconds := int64(step / time.Second)
	var origin int64 // a reading of the clock, in seconds since 1970, at which a step starts
	if step%(7*day) == 0 {
		origin = -3 * int64(day/time.Second) // a Monday
	}
	clock := origin + (p.From.Unix()+int64(offset)-origin)/seconds*seconds
	for ; len(starts) == 0 || starts[len(starts)-1].Before(p.To); clock += seconds {
		start := time.Unix(clock-int64(offset), 0).In(p.From.Location())
		if reading := time.Unix(clock, 0).UTC(); step > time.Hour {
			year, month, date := reading.Date()
			start = time.Date(year, month, date, reading.Hour(), reading.Minute(), 0, 0, p.From.Location())
		}
		if len(starts) == 0 && start.After(p.From) { // in an hour that the clock shows twice
			start = p.From
		}
		if len(starts) == 0 || start.After(starts[len(starts)-1]) {
			starts = append(starts, start)
		}
	}
	return starts
}
