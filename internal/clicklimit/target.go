package clicklimit

import (
	"regexp"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// target returns what the request clicked, as the records show it, or "".
func (c *click) target() string {
	if c.Target == nil {
		return ""
	}
	return records.Target(c.Target.Fill(targetValues{c}))
}

// targetValues are a request's placeholders, without what must not be stored.
type targetValues struct{ *click }

func (v targetValues) Placeholder(name string) string {
	keys := v.fieldKeys
	if v.Key != nil {
		keys = []string{v.Key.Resolve(userValues(v))}
	}
	if name == "http.request.uri" || name == "http.request.uri.path" {
		_, asked := v.Original() // before any rewrite
		return fingerprint.ReadablePath(asked, keys...)
	}
	return publicValue(v.anonymized(userValues(v).Placeholder(name)), keys)
}

var (
	// urlPattern matches a value that is a URL or a part of one, as that of Referer is.
	urlPattern = regexp.MustCompile(`^/|://|[?#;]\S*=`)
	// privateParts matches the login of a URL, and its query and fragment.
	privateParts = regexp.MustCompile(`(?s)(://)[^/?#]*@|[?#].*`)
)

// publicValue hides what may be a secret. A label such as "Save; go on?" stays as it is.
func publicValue(value string, keys []string) string {
	if urlPattern.MatchString(value) {
		return fingerprint.PublicPath(privateParts.ReplaceAllString(value, "$1"), keys...)
	}
	if plain := strings.ReplaceAll(value, ";", " "); fingerprint.PublicPath(plain, keys...) != plain {
		return "*"
	}
	return value
}
