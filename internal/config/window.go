package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a container may have no zone files

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// units are the words for limiter.Day, limiter.Week and limiter.Month.
var units = []string{limiter.Day: "day", limiter.Week: "week", limiter.Month: "month"}

// Window is a duration that slides, or a period of the calendar: "day", "week" or "month".
type Window struct {
	Length Duration
	// Unit is one of those words, or empty for a window with a Length.
	Unit string
}

// Parse implements Value.
func (w *Window) Parse(text string) error {
	if word := strings.ToLower(text); slices.Contains(units, word) {
		*w = Window{Unit: word}
		return nil
	}
	*w = Window{}
	if err := w.Length.Parse(text); err != nil {
		return fmt.Errorf("%w; for a period of the calendar, write %s", err, Either(units))
	}
	return nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (w *Window) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, w) }

// MarshalText implements encoding.TextMarshaler.
func (w Window) MarshalText() ([]byte, error) { return []byte(w.String()), nil }

func (w Window) String() string { return cmp.Or(w.Unit, w.Length.String()) }

// Validate fails for a window that is set and too short.
func (w *Window) Validate() error {
	if w == nil || w.Unit != "" {
		return nil
	}
	return w.Length.Within("a limit's window", time.Millisecond, Year)
}

// Compare orders windows as limiter.Request wants them.
func (w Window) Compare(other Window) int {
	byUnit := cmp.Compare(slices.Index(units, w.Unit), slices.Index(units, other.Unit))
	return cmp.Or(byUnit, cmp.Compare(w.Length, other.Length))
}

// Calendar returns nil for a window that slides.
func (w Window) Calendar(location *time.Location) *limiter.Calendar {
	if w.Unit == "" {
		return nil
	}
	return &limiter.Calendar{Unit: limiter.Unit(slices.Index(units, w.Unit)), Location: location}
}

// Timezone returns the place with a name such as "Asia/Shanghai". No name means UTC.
func Timezone(name string) (*time.Location, error) {
	location, err := time.LoadLocation(name)
	if err != nil || location == time.Local { // nodes may differ in that one
		return nil, fmt.Errorf("timezone %q is unknown: write a name such as UTC, Asia/Shanghai or America/New_York", name)
	}
	return location, nil
}
