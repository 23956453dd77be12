// Package cors lets a script of another origin read a refusal, where the backend
// would have let it read the answer.
//
// A refused request never reaches the backend, so the backend cannot say whether
// its origin has access. This package remembers what the backend said last time,
// to a request or a preflight with the same origin, site, method and path.
package cors

import (
	"hash/maphash"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/capture"
)

const (
	allowOrigin      = "Access-Control-Allow-Origin"
	allowCredentials = "Access-Control-Allow-Credentials"
	exposeHeaders    = "Access-Control-Expose-Headers"

	// exposed are the headers of a refusal that a browser would hide from a script.
	exposed = "Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, " +
		"X-Should-Retry, Stripe-Should-Retry, Grpc-Status, Grpc-Message"

	// grantTTL is as long as any browser remembers a preflight.
	grantTTL = 24 * time.Hour
)

// access is what a backend lets an origin read.
type access uint8

const (
	noAccess        access = iota
	anyOrigin              // answers to requests without credentials, like any other origin
	thisOrigin             // the same, but the origin is named
	withCredentials        // also answers to requests with cookies
)

// accessOf reads a response's headers as a browser does.
func accessOf(header http.Header, origin string) access {
	switch allowed := header[allowOrigin]; {
	case len(allowed) != 1:
		return noAccess
	case allowed[0] == "*":
		return anyOrigin
	case allowed[0] != origin:
		return noAccess
	case slices.Equal(header[allowCredentials], []string{"true"}):
		return withCredentials
	}
	return thisOrigin
}

// grant is the access that the backend gave to the requests with one id.
type grant struct {
	id     uint64
	access access
	expiry time.Time
}

// Grants holds recent grants in a fixed space. A new one may push another out,
// which the backend's next answer puts back. The zero value is ready to use.
type Grants struct {
	slots [1 << 15]atomic.Pointer[grant]
}

var seed = maphash.MakeSeed()

// IsCrossOrigin reports whether a script of another origin may have sent a request.
func IsCrossOrigin(header http.Header) bool {
	return header["Origin"] != nil && exchange.FirstValue(header, "Sec-Fetch-Site") != "same-origin" &&
		exchange.FirstValue(header, "Sec-Fetch-Mode") != "navigate"
}

// Watcher is the writer of a response to a cross-origin request. It notes what the response grants.
type Watcher struct {
	capture.Writer
	origin      string
	isPreflight bool
	id          uint64
	slot        *atomic.Pointer[grant]
	// isRefusal is set if the response is a guard's own, which says nothing of the backend.
	isRefusal bool
}

// Watch returns the writer to use in place of x.W. Its Finish must be called at the end of the request.
func (g *Grants) Watch(x exchange.Exchange) *Watcher {
	w := &Watcher{origin: exchange.FirstValue(x.R.Header, "Origin")}
	w.Writer = capture.Writer{ResponseWriter: x.W, Listener: w}
	method, url := x.Original()
	if asked := exchange.FirstValue(x.R.Header, "Access-Control-Request-Method"); asked != "" && method == http.MethodOptions {
		method, w.isPreflight = asked, true
	}
	w.id = maphash.Comparable(seed, [...]string{w.origin, exchange.SiteOf(x.R), method, url.EscapedPath()})
	w.slot = &g.slots[w.id%uint64(len(g.slots))]
	return w
}

// Began implements capture.Listener.
func (w *Watcher) Began(status int) {
	granted := accessOf(w.Header(), w.origin)
	if w.isPreflight && status >= http.StatusMultipleChoices {
		granted = noAccess
	}
	known := w.slot.Load()
	switch {
	case w.isRefusal:
	case granted != noAccess:
		w.slot.Store(&grant{id: w.id, access: granted, expiry: time.Now().Add(grantTTL)})
	case known != nil && known.id == w.id && status < http.StatusInternalServerError: // a failure withdraws nothing
		w.slot.CompareAndSwap(known, nil)
	}
}

// Completed implements capture.Listener.
func (*Watcher) Completed() {}

// Finish notes the grant of a handler that has set its headers and written nothing.
func (w *Watcher) Finish() {
	if w.Header()[allowOrigin] != nil {
		w.BeginIfNeeded()
	}
}

// ShareRefusal gives the refusal that is about to be written to w the headers that
// let a script read it. It does nothing unless w is, or wraps, a Watcher.
func ShareRefusal(w http.ResponseWriter) {
	var watcher *Watcher
	var granted access
	for {
		if found, ok := w.(*Watcher); ok {
			found.isRefusal = true
			watcher, granted = found, max(granted, found.granted())
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			break
		}
		w = wrapper.Unwrap()
	}
	if watcher != nil {
		setHeaders(watcher.Header(), watcher.origin, granted)
	}
}

func (w *Watcher) granted() access {
	known := w.slot.Load()
	if known == nil || known.id != w.id || time.Now().After(known.expiry) {
		return noAccess
	}
	return known.access
}

func setHeaders(header http.Header, origin string, granted access) {
	// By itself this gives no access. It also serves a site whose own config grants it.
	header[exposeHeaders] = append(slices.Clip(header[exposeHeaders]), exposed)
	header["Vary"] = append(slices.Clip(header["Vary"]), "Origin")
	if granted == noAccess || header[allowOrigin] != nil {
		return
	}
	if granted == anyOrigin {
		origin = "*"
	}
	header[allowOrigin] = []string{origin}
	if granted == withCredentials {
		header[allowCredentials] = []string{"true"}
	}
}
