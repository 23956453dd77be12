package caddyquirks

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// HasErrorRoutes reports whether RunErrorRoutes could answer a request.
func HasErrorRoutes(server *caddyhttp.Server, r *http.Request) bool {
	hasRoutes := server != nil && server.Errors != nil && len(server.Errors.Routes) > 0
	return hasRoutes && r.Context().Value(caddyhttp.ErrorCtxKey) == nil
}

// RunErrorRoutes lets handle_errors answer, the way Caddy's server would, and
// reports whether it did. Returning the error to Caddy would leave an empty body
// wherever the routes are for another site or status.
func RunErrorRoutes(server *caddyhttp.Server, w http.ResponseWriter, r *http.Request, failure caddyhttp.HandlerError) (bool, error) {
	original := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	r.Method, r.RequestURI, *r.URL = original.Method, original.RequestURI, *original.URL
	r = server.Errors.WithError(r, failure)
	// A route that proxies every error to a spare backend must not run what was refused.
	r.Method, r.Body, r.ContentLength = http.MethodGet, http.NoBody, 0

	writer := &bareStatus{ResponseWriter: w, status: failure.StatusCode}
	nothing := caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })
	err := server.Errors.Routes.Compile(nothing).ServeHTTP(writer, r)
	return writer.answered, err
}

// bareStatus holds back a header with the error's own status until a body
// follows, since that is all that error routes write when none of them matches.
type bareStatus struct {
	http.ResponseWriter
	status         int
	held, answered bool
}

func (b *bareStatus) Unwrap() http.ResponseWriter { return b.ResponseWriter }

func (b *bareStatus) WriteHeader(status int) {
	b.held = status == b.status
	if !b.held {
		b.answered = true
		b.ResponseWriter.WriteHeader(status)
	}
}

func (b *bareStatus) begin() {
	if b.held {
		b.ResponseWriter.WriteHeader(b.status)
	}
	b.held, b.answered = false, true
}

func (b *bareStatus) Write(p []byte) (int, error) {
	b.begin()
	return b.ResponseWriter.Write(p)
}

func (b *bareStatus) FlushError() error {
	b.begin()
	return http.NewResponseController(b.ResponseWriter).Flush()
}
