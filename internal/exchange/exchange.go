// Package exchange is one request as the two engines see it: plain net/http,
// and the few things that they need from the server around them.
package exchange

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/spool"
)

// Exchange is a request, the writer of its response, and the server that it came through.
type Exchange struct {
	W http.ResponseWriter
	R *http.Request
	Host
}

// Host is the server's side of one request. Package caddyhost implements it for Caddy.
type Host interface {
	// ClientIP returns the client's address, as far as trusted proxies tell it.
	ClientIP() string
	// ClientContext ends when the client leaves, even if the request runs on.
	ClientContext() context.Context
	// Original returns the method and URL that the client sent, before any rewrite.
	Original() (method string, url *url.URL)
	// AuthenticatedUser returns the user that the server has logged in, or "".
	AuthenticatedUser() string
	// Placeholder returns the value of a placeholder, or "".
	Placeholder(name string) string
	// RawPlaceholder is Placeholder with the host as the client spelled it.
	RawPlaceholder(name string) string
	// Expand fills in the placeholders of a message.
	Expand(text string) string

	// Next runs the handlers that follow, under ctx.
	Next(ctx context.Context, w http.ResponseWriter) error
	// StatusOf returns the status with which the server will answer an error of Next.
	StatusOf(err error) int
	// Backend returns a way to run the handlers that follow and learn what reached the backend.
	Backend(resend ResendPolicy) Backend
	// ErrorPage lets the server's own error pages answer a refusal, and reports whether one did.
	ErrorPage(w http.ResponseWriter, refusal Refusal) (answered bool, err error)
}

// Backend watches one request's way to the application.
type Backend interface {
	// Serve is Host.Next.
	Serve(ctx context.Context, w http.ResponseWriter) error
	// Delivery says what is known so far. err is that of Serve, if it has returned one.
	Delivery(err error) Delivery
}

// ResendPolicy says whether an HTTP client may send a request again after its connection broke.
type ResendPolicy bool

// The values of a ResendPolicy.
const (
	AllowResend  ResendPolicy = true
	ForbidResend ResendPolicy = false
)

// Delivery is what became of a request between the guard and the backend. It is
// zero for a request that the server answered by itself.
type Delivery struct {
	// NeverSent is proof that a proxy tried, and that no backend got the request.
	NeverSent bool
	// Unanswered means that a backend may have got the request, and did not answer.
	Unanswered bool
	// Status is that of the backend's answer, before any handler replaced it.
	Status int
	// SeveralAnswers means that more than one backend answered, so Status is only the last one's.
	SeveralAnswers bool
}

// Refusal is what an error page can say about a refused request.
type Refusal struct {
	Status           int
	Code, Detail, ID string
	// RetryAfter is in seconds.
	RetryAfter int64
}

// StatusClientLeft is what a proxy writes when its request is cancelled.
const StatusClientLeft = 499

// OnError is what becomes of a request when its store fails.
type OnError string

// The values of the option on_error.
const (
	Reject OnError = "reject"
	Allow  OnError = "allow"
	// Local decides on this node alone.
	Local OnError = "local"
)

// Pass hands the request on as it is.
func (x *Exchange) Pass() error { return x.Next(x.R.Context(), x.W) }

// SpoolBody reads the request's body into body, and leaves the request readable
// from its start, even after an error.
func (x *Exchange) SpoolBody(body *spool.Body, limit int64, room *spool.Room) error {
	source := x.R.Body
	if source == nil || source == http.NoBody {
		return nil
	}
	err := body.Fill(source, x.R.ContentLength, limit, room, x.ClientIP())
	x.R.Body = body
	if err != nil {
		x.R.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(body, source), source}
	}
	return err
}

// FreeBody frees a spooled body once the handler has returned err. After an error
// it waits for the end of the request, since an error route may yet proxy the body.
func (x *Exchange) FreeBody(body *spool.Body, err error) {
	if err == nil {
		body.Free()
		return
	}
	context.AfterFunc(x.ClientContext(), body.Free)
}
