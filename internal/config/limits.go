package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
)

// DefaultZone is the zone of the directives that name none.
const DefaultZone = "default"

const maxWindows = 8

// Limit allows N in any stretch of Window, or in each period of the calendar.
type Limit struct {
	N Amount `json:"n"`
	// Window defaults to the directive's time_to_live.
	Window *Window `json:"window,omitempty"`
}

// Limits is a list of limits, one limit, or just its N.
type Limits []Limit

// UnmarshalJSON implements json.Unmarshaler.
func (l *Limits) UnmarshalJSON(data []byte) error { return UnmarshalList(data, (*[]Limit)(l)) }

// UnmarshalJSON implements json.Unmarshaler.
func (l *Limit) UnmarshalJSON(data []byte) error {
	type fields Limit
	return UnmarshalObject(data, (*fields)(l), &l.N)
}

func (l Limit) String() string { return fmt.Sprintf("%s per %v", l.N, *l.Window) }

func (l Limits) String() string {
	texts := make([]string, len(l))
	for i, limit := range l {
		texts[i] = limit.String()
	}
	return strings.Join(texts, " and ")
}

// ValidateEach checks the limits as they were written, some perhaps without a window.
func (l Limits) ValidateEach() (err error) {
	if len(l) > maxWindows {
		return fmt.Errorf("a directive takes at most %d limits", maxWindows)
	}
	for _, limit := range l {
		if limit.N == "" {
			return errors.New(`a limit needs its "n"`)
		}
		err = cmp.Or(err, limit.Window.Validate())
	}
	return err
}

// Sorted returns limits that all have a window, from the shortest to the longest, and those of the calendar last.
func (l Limits) Sorted() Limits {
	return slices.SortedStableFunc(slices.Values(l), func(a, b Limit) int { return a.Window.Compare(*b.Window) })
}

// Validate checks that sorted limits go together.
func (l Limits) Validate() error {
	for i, limit := range l[1:] {
		if *limit.Window == *l[i].Window {
			return fmt.Errorf("the limits %v and %v have the same window; keep one", l[i], limit)
		}
	}
	return nil
}

// Compile returns sorted limits as the engine takes them. Days begin at midnight in location.
func (l Limits) Compile(location *time.Location) (compiled []clicklimit.Limit) {
	for _, limit := range l {
		w := limit.Window
		compiled = append(compiled, clicklimit.Limit{
			N: limit.N.Compile(), Period: time.Duration(w.Length), Calendar: w.Calendar(location), Name: w.String(),
		})
	}
	return compiled
}

// HasCalendar reports whether a limit is per day, week or month.
func (l Limits) HasCalendar() bool {
	return slices.ContainsFunc(l, func(limit Limit) bool { return limit.Window != nil && limit.Window.Unit != "" })
}

// Read adds the limit of one line: <n> [<window>].
func (l *Limits) Read(args []string) error {
	if len(args) == 0 || len(args) > 2 {
		return ErrUsage
	}
	var limit Limit
	err := limit.N.Parse(args[0])
	if len(args) == 2 {
		limit.Window = new(Window)
		err = cmp.Or(err, limit.Window.Parse(args[1]))
	}
	if err != nil {
		return fmt.Errorf("limit <n> [<window>]: %w", err)
	}
	*l = append(*l, limit)
	return nil
}
