package config

import (
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"

	"github.com/caddyrequestguard/caddy-requestguard/internal/template"
)

var shorthands = sync.OnceValue(httpcaddyfile.NewShorthandReplacer)

// ParseTemplate reads text with a request's placeholders, which may have the
// Caddyfile's short names in JSON too. It returns nil for empty text.
func ParseTemplate(text string) (*template.Template, error) {
	if text == "" {
		return nil, nil
	}
	segment := caddyfile.Segment{{Text: text}}
	shorthands().ApplyToSegment(&segment)
	return template.Parse(segment[0].Text)
}

// Expand fills in the {env.*} and {file.*} of settings, once, at the load.
func Expand(settings ...*string) (err error) {
	replacer := caddy.NewReplacer()
	for _, setting := range settings {
		*setting, err = replacer.ReplaceOrErr(*setting, true, true) // an empty or unknown one is an error
		if err != nil {
			return err
		}
	}
	return nil
}
