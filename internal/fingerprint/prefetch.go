package fingerprint

import (
	"net/http"
	"strings"
)

// prefetchHeaders are those by which a client says that it fetches a page that no one has asked for
// yet, each with a part of its value. They are part of no id, so this table has no revisions.
var prefetchHeaders = [...]struct{ name, value string }{
	{"Sec-Purpose", "prefetch"},   // the Fetch standard, also as "prefetch;prerender"
	{"Purpose", "prefetch"},       // Chromium, Inertia, and the pages router of Next.js
	{"X-Sec-Purpose", "prefetch"}, // Turbo, since a script may not set Sec-Purpose
	{"X-Moz", "prefetch"},         // older Firefox
	{"X-Purpose", "preview"},      // older Safari
	{"Next-Router-Prefetch", ""},  // the app router of Next.js
	{"Hx-Preloaded", "true"},      // the preload extension of htmx
}

// IsPrefetch reports whether a request says that it is a prefetch.
func IsPrefetch(all http.Header) bool {
	for _, h := range &prefetchHeaders {
		if values := all[h.name]; len(values) > 0 && strings.Contains(strings.ToLower(values[0]), h.value) {
			return true
		}
	}
	return false
}
