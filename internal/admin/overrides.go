package admin

import (
	"encoding/json"
	"net/http"

	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
)

// OverrideList answers overrides/{zone}.
type OverrideList struct {
	Overrides []Override `json:"overrides"`
	// Next is the parameter after for the next page.
	Next string `json:"next,omitempty"`
}

// Override answers overrides/{zone} for one user.
type Override struct {
	User string `json:"user"`
	// Limit is empty once the override is removed.
	Limit config.Limits `json:"limit"`
	// ExpiresIn is in seconds, and left out for an override without an end.
	ExpiresIn int64 `json:"expires_in,omitempty"`
}

func overrideOf(rule *rules.Rule) (override Override, err error) {
	override.User = rule.User
	if rule.End != rules.Never {
		override.ExpiresIn = max(1, problem.Seconds(rule.End.Left()))
	}
	override.Limit, err = config.ParseOverride(rule.Limits)
	return override, err
}

func (c *call) overrides() error {
	if c.namesUser() {
		return c.override()
	}
	page, err := c.rulesPage()
	if err != nil {
		return err
	}
	for _, zone := range c.zone.ruleZones() {
		if err := zone.ListRules(c.ctx, rules.Override, page); err != nil {
			return err
		}
	}
	list := OverrideList{Overrides: []Override{}, Next: cursorAfter(page)}
	for _, item := range page.Items {
		rule := c.zone.findRule(rules.Override, item.User)
		if rule == nil { // it has just ended
			continue
		}
		override, err := overrideOf(rule)
		if err != nil {
			return err
		}
		list.Overrides = append(list.Overrides, override)
	}
	return answer(c, list)
}

func (c *call) override() error {
	user, err := c.syncedUser()
	if err != nil {
		return err
	}
	rule := c.zone.findRule(rules.Override, user)
	if rule == nil {
		return apiError(http.StatusNotFound, "that user has no override in the zone %s", c.zone.Name)
	}
	override, err := overrideOf(rule)
	if err != nil {
		return err
	}
	return answer(c, override)
}

func (c *call) putOverride() error {
	limits, err := config.ParseOverride(string(c.body["limit"]))
	if err != nil {
		return apiError(http.StatusBadRequest, "%w", err)
	}
	for _, budget := range c.zone.Budgets {
		if limits.HasCalendar() && !budget.ServesCalendars() {
			return apiError(http.StatusNotImplemented, "the custom store %q cannot serve a limit per day, week or month", budget.Info.Type)
		}
	}
	text, _ := json.Marshal(limits) // they were read from JSON
	if err := c.putRule(rules.Override, string(text)); err != nil {
		return err
	}
	return c.override()
}

func (c *call) deleteOverride() error {
	removed := Override{Limit: config.Limits{}}
	err := c.eachRuleZone(func(zone *rules.Zone, user string) error {
		removed.User = user
		return zone.Remove(c.ctx, rules.Override, user)
	})
	if err != nil {
		return err
	}
	return answer(c, removed)
}
