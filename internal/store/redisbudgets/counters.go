package redisbudgets

import (
	_ "embed"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/periods"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

var (
	//go:embed counters.lua
	countersSource string
	//go:embed calendar.lua
	calendarSource string
)

// countersBytes is the length of a budget's counters, in Redis and in a reply.
const countersBytes = 72

// script comes in two forms, so that a budget without a calendar pays nothing for them.
type script struct{ sliding, withCalendar *redisconn.Script }

func newScript(source string) script {
	return script{
		sliding:      redisconn.NewScript(logSource+source, redisconn.AtMostOnce),
		withCalendar: redisconn.NewScript(logSource+source+countersSource+calendarSource, redisconn.AtMostOnce),
	}
}

// ServesCalendars implements limiter.CalendarLimiter.
func (*Store) ServesCalendars() {}

// appendCalendar adds a request's windows with a calendar to its params, in the layout that counters.lua reads.
func appendCalendar(params []byte, calendar []limiter.Window, r *limiter.Request) []byte {
	for _, w := range calendar {
		unit := w.Calendar.Unit
		params = redisconn.AppendNumbers(params, int64(unit), w.Limit, w.Calendar.Period(r.Time),
			redisconn.Micros(periods.Longest(unit)), periods.MaxCarried(unit))
	}
	return params
}

// cutCounters takes off the start of a reply that calendar.lua has added. A new key counts against its client.
func (s *Store) cutCounters(reply string, r *limiter.Request) (counters *periods.Counters, rest string) {
	counters = new(periods.Counters)
	for i := range counters {
		number := func(field int) int64 { return redisconn.Number(reply, 24*i+8*field) }
		counters[i] = periods.Counter{Period: number(0), Used: number(1), Limit: number(2)}
	}
	if lifetime := redisconn.Duration(reply, countersBytes); lifetime > 0 {
		s.quota.AddEntry(quota.ShareOf(r.Client), keyBytes+countersBytes, lifetime)
	}
	return counters, reply[countersBytes+8:]
}
