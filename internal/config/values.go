// Package config holds the kinds of values that options have, the settings of
// connections, and the reader of Caddyfile blocks. A value is parsed by the same
// code whether it comes from a Caddyfile or from JSON.
package config

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/dustin/go-humanize"

	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
)

// Value is an option's argument. A Caddyfile token and a JSON scalar go
// through the same parser.
type Value interface{ Parse(text string) error }

func unmarshalScalar(data []byte, v Value) error {
	text := string(data)
	if text == "null" {
		return nil
	}
	if data[0] == '"' {
		if err := json.Unmarshal(data, &text); err != nil {
			return err
		}
	}
	return v.Parse(strings.TrimSpace(text))
}

// UnmarshalObject takes a scalar for the object's main field.
func UnmarshalObject[T any](data []byte, object *T, main Value) error {
	if data[0] != '{' {
		return unmarshalScalar(data, main)
	}
	return caddy.StrictUnmarshalJSON(data, object)
}

// UnmarshalList takes one item for a list of it.
func UnmarshalList[T any](data []byte, list *[]T) error {
	if data[0] != '[' && string(data) != "null" {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, list)
}

// Duration is text such as "5s" or "1d", or a number of seconds, up to a year.
type Duration time.Duration

// Year is the longest duration.
const Year = 366 * 24 * time.Hour

// Parse implements Value.
func (d *Duration) Parse(text string) error {
	seconds, err := strconv.ParseFloat(text, 64)
	parsed := time.Duration(math.Round(min(seconds, 2*Year.Seconds()) * float64(time.Second)))
	if err != nil && !strings.HasSuffix(text, "M") { // that could mean months
		parsed, err = caddy.ParseDuration(strings.ToLower(text))
	}
	switch {
	case err != nil || math.IsNaN(seconds) || seconds < 0 || parsed < 0:
		return fmt.Errorf("%q is not a duration: write 500ms, 5s, 10m, 2h, 30d or a number of seconds", text)
	case seconds > Year.Seconds():
		return fmt.Errorf("the duration %s is over a year: a bare number is seconds, not nanoseconds", text)
	case parsed > Year:
		return fmt.Errorf("the duration %s is over a year, which is the most", text)
	}
	*d = Duration(parsed)
	return nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, d) }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d Duration) String() string {
	text := time.Duration(d).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Or returns the duration, or fallback if it is not set.
func (d *Duration) Or(fallback time.Duration) time.Duration {
	if d == nil {
		return fallback
	}
	return time.Duration(*d)
}

// Within fails for a duration that is set and out of range.
func (d *Duration) Within(option string, least, most time.Duration) error {
	if d != nil && (time.Duration(*d) < least || time.Duration(*d) > most) {
		return fmt.Errorf("%s must be from %v to %v, not %v", option, Duration(least), Duration(most), *d)
	}
	return nil
}

// Size is text such as "64MiB" or "10MB", or a number of bytes.
type Size int64

// Parse implements Value.
func (s *Size) Parse(text string) error {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes == 0 || bytes > 1<<50 {
		return fmt.Errorf("%q is not a size: write a positive one, such as 512KiB, 10MB or 1GiB", text)
	}
	*s = Size(bytes)
	return nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Size) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, s) }

func (s Size) String() string { return humanize.IBytes(uint64(s)) }

// Within fails for a size that is set and out of range.
func (s Size) Within(option string, least, most Size) error {
	if s != 0 && (s < least || s > most) {
		return fmt.Errorf("%s must be from %v to %v, not %v", option, least, most, s)
	}
	return nil
}

// Keyword is one of an option's words, in any letter case. JSON's true and
// false stand for on and off.
type Keyword string

// The two words of a switch.
const (
	On  = "on"
	Off = "off"
)

// Parse implements Value.
func (k *Keyword) Parse(text string) error {
	if !strings.Contains(text, "{") {
		text = strings.ToLower(text)
	}
	switch text {
	case "true":
		*k = On
	case "false":
		*k = Off
	default:
		*k = Keyword(text)
	}
	return nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (k *Keyword) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, k) }

// OneOf fails for a keyword that is set and is none of the words.
func (k Keyword) OneOf(option string, words ...string) error {
	if k == "" || slices.Contains(words, string(k)) {
		return nil
	}
	return fmt.Errorf("%s must be %s, not %q", option, Either(words), k)
}

// Either joins words as "a, b or c".
func Either(words []string) string {
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}

// Amount is a whole number, or text with a placeholder that gives one.
type Amount string

// Parse implements Value.
func (a *Amount) Parse(text string) error {
	if n, ok := clicklimit.ParseAmount(text); ok {
		text = strconv.FormatInt(n, 10)
	} else if t, err := ParseTemplate(text); err != nil || t == nil || t.IsConstant() {
		return fmt.Errorf("%q is not a count: write a whole number from 0 to 10^12, or a placeholder", text)
	}
	*a = Amount(text)
	return nil
}

// Compile returns the amount as the engine takes it. It must have been parsed.
func (a Amount) Compile() clicklimit.Amount {
	if n, ok := clicklimit.ParseAmount(string(a)); ok {
		return clicklimit.Amount{Fixed: n}
	}
	t, _ := ParseTemplate(string(a))
	return clicklimit.Amount{Template: t}
}

// UnmarshalJSON implements json.Unmarshaler.
func (a *Amount) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, a) }

// MarshalJSON implements json.Marshaler.
func (a Amount) MarshalJSON() ([]byte, error) {
	if n, ok := clicklimit.ParseAmount(string(a)); ok {
		return json.Marshal(n)
	}
	return json.Marshal(string(a))
}

// Status is an HTTP status such as 401, a class such as "4xx", or "none".
type Status string

// Parse implements Value.
func (s *Status) Parse(text string) error {
	text = strings.ToLower(text)
	code, err := strconv.Atoi(strings.Replace(text, "xx", "00", 1))
	if text != "none" && (err != nil || len(text) != 3 || code < 200 || code > 599) {
		return fmt.Errorf("%q is not a status: write a code such as 401, or a class such as 4xx", text)
	}
	*s = Status(text)
	return nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Status) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, s) }

// Statuses is a list of them.
type Statuses []Status

// Match reports whether a status code is in the list.
func (list Statuses) Match(code int) bool {
	text := strconv.Itoa(code)
	return slices.ContainsFunc(list, func(s Status) bool {
		return string(s) == text || len(s) == 3 && s[0] == text[0] && s[1] == 'x'
	})
}

// IntWithin fails for a number that is out of range.
func IntWithin[N int | int64](option string, n, least, most N) error {
	if n < least || n > most {
		return fmt.Errorf("%s must be from %d to %d, not %d", option, least, most, n)
	}
	return nil
}
