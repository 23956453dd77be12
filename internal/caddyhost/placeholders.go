package caddyhost

import (
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
)

// hostLabels starts the placeholders that count a host's labels from its end.
const hostLabels = "http.request.host.labels."

// Placeholder gives the host in one spelling, or each of its spellings would have a budget of its own.
func (h *host) Placeholder(name string) string {
	switch {
	case name == "http.request.host":
		return strings.TrimRight(strings.Trim(strings.ToLower(h.RawPlaceholder(name)), "[]"), ".")
	case name == "http.request.hostport":
		return exchange.SiteOf(h.r)
	case strings.HasPrefix(name, hostLabels):
		return h.label(name)
	}
	return h.RawPlaceholder(name)
}

// label skips the empty label that Caddy counts after a final dot.
func (h *host) label(name string) string {
	index, err := strconv.Atoi(strings.TrimPrefix(name, hostLabels))
	if err == nil && strings.HasSuffix(h.RawPlaceholder("http.request.host"), ".") {
		name = hostLabels + strconv.Itoa(index+1)
	}
	return h.RawPlaceholder(name)
}

// RawPlaceholder warns once of each placeholder that Caddy does not know.
func (h *host) RawPlaceholder(name string) string {
	value, known := h.replacer.GetString(name)
	if known {
		return value
	}
	_, warned := h.Warnings.ofPlaceholders.LoadOrStore(name, true)
	if !warned {
		h.Warnings.Log.Warn("a placeholder is unknown, so it counts as empty; is it misspelled, or set only by a later handler?",
			zap.String("placeholder", name))
	}
	return ""
}

// AuthenticatedUser gives no warning, since most requests have none.
func (h *host) AuthenticatedUser() string {
	user, _ := h.replacer.GetString("http.auth.user.id")
	return user
}
