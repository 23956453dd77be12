package requestguard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/routing"
)

// routingRules tell package routing what it must know of the two directives.
var routingRules = routing.Rules{
	Names:    []string{"click_limit", "repeat_submit"},
	Enabled:  isEnabled,
	Conflict: ignoredOption,
}

// isEnabled is false for options with a mistake, which the guard's own Provision reports.
func isEnabled(g routing.Guard) bool {
	var o Options
	if json.Unmarshal(g.Options, &o) != nil {
		return false
	}
	enabled, err := o.enabled()
	return enabled && err == nil
}

// ignoredOption fails if a request that meets both guards would escape an option
// of the later one: it is charged to a budget once, as the earlier one says.
// That is no mistake where a narrower directive overrides the option with its own.
func ignoredOption(earlier, later routing.Guard) (overrides bool, err error) {
	var first, second ClickLimit
	if later.Name != "click_limit" || json.Unmarshal(later.Options, &second) != nil || second.Zone == "" {
		return false, nil
	}
	if json.Unmarshal(earlier.Options, &first) != nil || first.budgetKind() != second.budgetKind() {
		return false, nil
	}
	options := first.differingCharges(&second)
	if len(options) == 0 {
		return false, nil
	}
	missing := slices.IndexFunc(options, func(option usedOption) bool { return !option.written })
	return missing < 0, fmt.Errorf("zone %s is charged once, by the first, so the %s of the second would be ignored; "+
		"give both the same %[2]s, or two zones, or keep their requests apart with handle blocks or a not matcher",
		first.Zone, options[max(missing, 0)].name)
}

// budgetKind is the same for directives that charge one request to one budget of a zone.
type budgetKind struct {
	zone       string
	user, key  config.UserSource
	ipv4, ipv6 int
	dryRun     bool
}

func (h *ClickLimit) budgetKind() budgetKind {
	ipv4, ipv6 := h.prefixBits()
	return budgetKind{zone: h.Zone, user: h.User, key: h.Key, ipv4: ipv4, ipv6: ipv6, dryRun: h.DryRun}
}

func (h *ClickLimit) writesCost() bool { return h.Cost != "" || h.ResponseCost.IsSet() }

// differingCharges returns the options on how to charge that later writes and h
// has otherwise, and for each whether h writes it.
func (h *ClickLimit) differingCharges(later *ClickLimit) []usedOption {
	var options []usedOption
	if later.writesCost() && (cmp.Or(later.Cost, "1") != cmp.Or(h.Cost, "1") || later.ResponseCost != h.ResponseCost) {
		options = append(options, usedOption{"cost", h.writesCost()})
	}
	if later.Ban != 0 && later.Ban != h.Ban {
		options = append(options, usedOption{"ban", h.Ban != 0})
	}
	if later.Delay != 0 && later.Delay != h.Delay {
		options = append(options, usedOption{"delay", h.Delay != 0})
	}
	if later.MaxConcurrent != 0 && later.MaxConcurrent != h.MaxConcurrent {
		options = append(options, usedOption{"max_concurrent", h.MaxConcurrent != 0})
	}
	if later.CountOn != nil && !slices.Equal(later.CountOn, h.CountOn) {
		options = append(options, usedOption{"count_on", h.CountOn != nil})
	}
	if later.ResetOn != nil && !slices.Equal(later.ResetOn, h.ResetOn) {
		options = append(options, usedOption{"reset_on", h.ResetOn != nil})
	}
	return options
}
