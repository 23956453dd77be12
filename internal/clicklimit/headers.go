package clicklimit

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// Headers says which headers tell a client about its budget.
type Headers string

// The values of the option headers. By default they are those of the IETF's RateLimit draft.
const (
	NoHeaders Headers = "off"
	// LegacyHeaders adds X-RateLimit-*.
	LegacyHeaders Headers = "legacy"
)

// policyNames are the names of a directive's limits in the headers, with their quotes.
type policyNames struct {
	windows     []string
	concurrency string
}

func newPolicyNames(config *Config) policyNames {
	names := policyNames{concurrency: fmt.Sprintf(`"%s-concurrent"`, config.Zone)}
	for _, limit := range config.Limits {
		names.windows = append(names.windows, fmt.Sprintf(`"%s-%s"`, config.Zone, limit.Name))
	}
	return names
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// policyHeader rounds a window up to whole seconds, which keeps the policy true.
// A calendar's window is as long as the period that t is in.
func (l *Limiter) policyHeader(windows []limiter.Window, t time.Time) string {
	var items []string
	for i, w := range windows {
		if calendar := w.Calendar; calendar != nil {
			period := calendar.Period(t)
			w.Period = calendar.Start(period + 1).Sub(calendar.Start(period))
		}
		items = append(items, l.policyNames.windows[i]+";q="+decimal(w.Limit)+";w="+decimal(problem.Seconds(w.Period)))
	}
	if slots := l.Policy.MaxConcurrent; slots > 0 {
		items = append(items, l.policyNames.concurrency+";q="+decimal(slots)+`;qu="concurrent-requests"`)
	}
	return strings.Join(items, ", ")
}

// writeHeaders reports the limit that is closest to refusing. refused is nil for a request that passes.
func (c *click) writeHeaders(refused *problem.Reason) {
	if c.Headers == NoHeaders || c.DryRun {
		return
	}
	d := &c.decision
	state, policy := c.policyNames.windows[d.Window], c.fixedPolicy
	switch refused {
	case problem.TooManyAtOnce:
		state = c.policyNames.concurrency + ";r=0"
	case problem.CostOverLimit:
		state += ";r=0"
	default:
		state += ";r=" + decimal(d.Remaining) + ";t=" + decimal(problem.Seconds(d.Reset))
	}
	if c.limitsVary || c.hasCalendar {
		policy = c.policyHeader(c.request.Windows, c.request.Time)
	}
	header := c.W.Header() // which may hold those of an earlier directive
	header["Ratelimit"] = append(slices.Clip(header["Ratelimit"]), state)
	header["Ratelimit-Policy"] = append(slices.Clip(header["Ratelimit-Policy"]), policy)
	if c.legacy != nil {
		c.legacy.set(c.request.Windows[d.Window].Limit, d.Remaining, d.Reset)
	}
}
