package clicklimit

import (
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/template"
)

// MaxAmount is the largest limit or cost.
const MaxAmount = 1_000_000_000_000

// Amount is a limit or a cost: a fixed number, or a template that gives one for each request.
type Amount struct {
	Fixed    int64
	Template *template.Template
}

// ParseAmount reads a whole number from 0 to MaxAmount.
func ParseAmount(text string) (int64, bool) {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	return n, err == nil && n >= 0 && n <= MaxAmount
}

// resolve returns an amount for this request, or reports that its placeholder gives no usable number.
func (c *click) resolve(option string, amount Amount) (int64, bool) {
	if amount.Template == nil {
		return amount.Fixed, true
	}
	text := amount.Template.Resolve(c.Host)
	n, ok := ParseAmount(text)
	if !ok {
		// The text stays out of the log: it may be the wrong header's secret.
		c.Log.Error("a placeholder gives no whole number from 0 to 10^12", zap.String("option", option),
			zap.Strings("placeholders", amount.Template.Placeholders), zap.Bool("empty", text == ""), zap.String("zone", c.Zone))
	}
	return n, ok
}
