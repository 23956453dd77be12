package clicklimit

import (
	"net/http"
	"strconv"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/capture"
)

const (
	legacyLimit     = "X-Ratelimit-Limit"
	legacyRemaining = "X-Ratelimit-Remaining"
	legacyReset     = "X-Ratelimit-Reset"
)

// legacyWriter adds the headers X-RateLimit-* as a response begins. They can
// describe only one limit, so where the backend or a later directive has sent
// them too, the stricter set stays.
type legacyWriter struct {
	capture.Writer
	// isSet says that the directive has figures to report. reset is in seconds since 1970.
	isSet                   bool
	limit, remaining, reset int64
}

func newLegacyWriter(w http.ResponseWriter) *legacyWriter {
	legacy := new(legacyWriter)
	legacy.Writer = capture.Writer{ResponseWriter: w, Listener: legacy}
	return legacy
}

func (w *legacyWriter) set(limit, remaining int64, reset time.Duration) {
	w.isSet, w.limit, w.remaining = true, limit, remaining
	w.reset = time.Now().Add(reset + time.Second - 1).Unix()
}

// Began implements capture.Listener.
func (w *legacyWriter) Began(int) {
	header := w.Header()
	if !w.isSet || w.isLaxerThan(header) {
		return
	}
	header[legacyLimit] = []string{decimal(w.limit)}
	header[legacyRemaining] = []string{decimal(w.remaining)}
	header[legacyReset] = []string{decimal(w.reset)}
}

// Completed implements capture.Listener.
func (*legacyWriter) Completed() {}

// isLaxerThan reports whether the set in header has less left, or as much for longer.
func (w *legacyWriter) isLaxerThan(header http.Header) bool {
	if header[legacyRemaining] == nil {
		return false
	}
	remaining, err := strconv.ParseFloat(exchange.FirstValue(header, legacyRemaining), 64)
	if err != nil {
		return false
	}
	if remaining != float64(w.remaining) {
		return remaining < float64(w.remaining)
	}
	return resetTime(exchange.FirstValue(header, legacyReset)) > w.reset
}

// resetTime returns seconds since 1970. Backends write those, or milliseconds since 1970, or seconds from now.
func resetTime(text string) int64 {
	n, _ := strconv.ParseFloat(text, 64) // anything else counts as now
	switch {
	case n > 1e12:
		return int64(n / 1000)
	case n > 1e9:
		return int64(n)
	}
	return time.Now().Unix() + int64(n)
}
