// Package answer reads what a backend's answer says, for the options release_on,
// count_on, reset_on and cost. It reads a body on its way to the client, and
// neither keeps it nor holds it back.
package answer

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
)

// Conditions match an answer if any one of them does. The zero value matches none.
type Conditions struct {
	// Status is nil where no condition is on the status.
	Status  func(status int) bool
	Headers []Header
	JSON    []Member
}

// Header is a condition on a header.
type Header struct {
	Name string
	// Value is empty for any. A * at its start or end stands for any text, as in Caddy's header matcher.
	Value string
}

// Member is a condition on the value at a dotted path of a JSON body.
type Member struct{ Path, Value string }

// IsSet reports whether there is any condition.
func (c *Conditions) IsSet() bool { return c.Status != nil || len(c.Headers)+len(c.JSON) > 0 }

// MatchHead reports whether the status or a header matches.
func (c *Conditions) MatchHead(status int, header http.Header) bool {
	return c.Status != nil && c.Status(status) || c.MatchHeader(header)
}

// MatchHeader reports whether a header matches.
func (c *Conditions) MatchHeader(header http.Header) bool {
	for _, condition := range c.Headers {
		if slices.ContainsFunc(header.Values(condition.Name), condition.matches) {
			return true
		}
	}
	return false
}

func (h Header) matches(value string) bool {
	text, anyStart := strings.CutPrefix(h.Value, "*")
	text, anyEnd := strings.CutSuffix(text, "*")
	switch {
	case text == "" || anyStart && anyEnd:
		return strings.Contains(value, text)
	case anyStart:
		return strings.HasSuffix(value, text)
	case anyEnd:
		return strings.HasPrefix(value, text)
	}
	return value == text
}

// Watch makes body call matched for each JSON document that matches.
func (c *Conditions) Watch(body *Body, matched func()) {
	for _, member := range c.JSON {
		number := fingerprint.SpellNumber(member.Value)
		matches := func(text string) bool { return text == member.Value || text == number }
		body.Seek(member.Path, matches, func(string) { matched() })
	}
}
