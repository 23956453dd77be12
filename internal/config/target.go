package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
	"github.com/caddyrequestguard/caddy-requestguard/internal/template"
)

// Target names what was clicked: text with placeholders.
type Target string

var (
	// neverInTarget matches the placeholders that hold a whole query, a cookie or a file.
	neverInTarget = regexp.MustCompile(`^http\.request\.((orig_)?uri(\.(prefixed_)?query(_escaped)?|_escaped)$|cookie\.)|^file\.`)
	// namedPart matches those that end in the name of a header, a parameter or a variable.
	namedPart = regexp.MustCompile(`^(?:http\.request\.(?:header|uri\.query)|http\.response\.header|http\.vars|env)\.(.+)$`)
)

// Template returns nil if there is no target. The target must be valid.
func (t Target) Template() *template.Template {
	parsed, _ := ParseTemplate(string(t))
	return parsed
}

// Validate fails for a placeholder that would put a query, a credential or the directive's key into the records.
func (t Target) Validate(key UserSource) error {
	parsed, err := ParseTemplate(string(t))
	if parsed == nil || err != nil {
		return err
	}
	keyParts := key.placeholders()
	for _, name := range parsed.Placeholders {
		part := namedPart.FindStringSubmatch(name)
		isKey := part != nil && slices.ContainsFunc(keyParts, func(used string) bool { return strings.EqualFold(used, name) })
		if neverInTarget.MatchString(name) || isKey || part != nil && fingerprint.MayHoldSecret(part[1]) {
			return fmt.Errorf("target {%s} could put a query or a secret into the records; "+
				"write one such as {path} or {query.button}, or give its values names with map", name)
		}
	}
	return nil
}

// placeholders returns those that give the source's value, or a part of it.
func (u UserSource) placeholders() []string {
	if f := u.Field(); f != nil {
		return []string{"http.request.header." + f.Name, "http.request.uri.query." + f.Name}
	}
	if parsed := u.Template(); parsed != nil {
		return parsed.Placeholders
	}
	return nil
}
