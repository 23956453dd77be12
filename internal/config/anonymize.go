package config

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// minSecret is the length below which a secret could itself be found by trying.
const minSecret = 16

// Anonymize says whether addresses are replaced by digests. Its JSON is true, false, or an object with the secret.
type Anonymize struct {
	// Secret is what the digests depend on. It may be an {env.*} or {file.*}.
	// Default: a random one, which is kept in the plugin's data folder.
	Secret string `json:"secret,omitempty"`

	isOn bool
}

// IsOn reports whether addresses are replaced.
func (a Anonymize) IsOn() bool { return a.isOn }

// UnmarshalJSON implements json.Unmarshaler.
func (a *Anonymize) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, &a.isOn)
	}
	type fields Anonymize
	a.isOn = true
	return caddy.StrictUnmarshalJSON(data, (*fields)(a))
}

// Option reads it from a Caddyfile.
func (a *Anonymize) Option() Option {
	return Option{Usage: "anonymize [<secret>|off]", Read: func(args []string) error {
		var word Keyword
		if len(args) > 1 || len(args) == 1 && args[0] == "" {
			return ErrUsage
		}
		_ = word.Parse(strings.Join(args, "")) // any word parses
		a.isOn = word != Off
		if len(args) == 1 && word != On && word != Off {
			a.Secret = args[0]
		}
		return nil
	}}
}

// ExpandedSecret returns the secret that is written, or nil.
func (a Anonymize) ExpandedSecret() ([]byte, error) {
	if a.Secret == "" {
		return nil, nil
	}
	if err := Expand(&a.Secret); err != nil {
		return nil, fmt.Errorf("anonymize: %w", err)
	}
	secret := strings.TrimSpace(a.Secret)
	if len(secret) < minSecret {
		return nil, fmt.Errorf("the secret of anonymize needs at least %d characters; openssl rand -hex 16 makes one", minSecret)
	}
	return []byte(secret), nil
}
