package limiter

import "time"

// CalendarLimiter is a Limiter that also serves windows with a Calendar. No
// other store is ever given one.
//
// Such a window allows Limit in each period of its calendar. Its rules differ
// from those of a sliding window in these ways:
//
//   - A request counts in the period of its Request.Time. If a request of a later
//     period has passed already, it counts in that period.
//   - Policy.MaxDelay does not wait for the next period.
//   - A refund goes to the period of Request.Time, and is lost once a request of a
//     later period has passed.
//   - An overrun (see Adjuster) counts like a request, but even if it does not fit.
//     What is then over the limit is carried into the next period, and so on.
type CalendarLimiter interface {
	Limiter
	// ServesCalendars does nothing. It marks the store.
	ServesCalendars()
}

// Unit is the length of a calendar's periods.
type Unit uint8

// The units. A period begins at midnight: a week's on Monday, and a month's on the first.
const (
	Day Unit = iota
	Week
	Month
)

// Calendar cuts time into the days, weeks or months of a place.
type Calendar struct {
	Unit     Unit
	Location *time.Location
}

const (
	secondsPerDay = 24 * 60 * 60
	// firstWeekday is the number of days from a Monday to 1 January 1970.
	firstWeekday = 3
)

// Period returns the number of the period that t is in. Periods are numbered from 1970.
func (c *Calendar) Period(t time.Time) int64 {
	t = t.In(c.Location)
	switch c.Unit {
	case Month:
		year, month, _ := t.Date()
		return 12*int64(year-1970) + int64(month-time.January)
	case Week:
		return (dayOf(t) + firstWeekday) / 7
	}
	return dayOf(t)
}

// dayOf returns the number of t's date, in t's location.
func dayOf(t time.Time) int64 {
	_, offset := t.Zone()
	return (t.Unix() + int64(offset)) / secondsPerDay
}

// Start returns the first moment of a period.
func (c *Calendar) Start(period int64) time.Time {
	month, day := time.January, 1
	switch c.Unit {
	case Month:
		month += time.Month(period)
	case Week:
		day += 7*int(period) - firstWeekday
	default:
		day += int(period)
	}
	start := time.Date(1970, month, day, 0, 0, 0, 0, c.Location)

	// Some places change their clocks at midnight, and time.Date may then choose either side.
	switch {
	case c.Period(start) < period: // midnight was skipped, and this is the evening before
		_, start = start.ZoneBounds()
	case c.Period(start.Add(-1)) == period: // midnight came twice, and this is the second
		_, offset := start.Zone()
		_, earlierOffset := start.Add(-1).Zone()
		start = start.Add(time.Duration(offset-earlierOffset) * time.Second)
	}
	return start
}
