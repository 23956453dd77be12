package admin

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
)

// ruleZones returns the zone's rules in each of its stores. Only the default zone can have several.
func (z Zone) ruleZones() (zones []*rules.Zone) {
	for _, budget := range z.Budgets {
		if !slices.Contains(zones, budget.Rules) {
			zones = append(zones, budget.Rules)
		}
	}
	return zones
}

// findRule returns a user's rule from the first store that has one, or nil.
func (z Zone) findRule(kind rules.Kind, user string) *rules.Rule {
	for _, budget := range z.Budgets {
		if rule := budget.Rules.Find(kind, user); rule != nil {
			return rule
		}
	}
	return nil
}

// eachRuleZone calls do with each store's rules, and the user that the request names there.
func (c *call) eachRuleZone(do func(zone *rules.Zone, user string) error) error {
	type pair struct {
		zone *rules.Zone
		user string
	}
	done := make(map[pair]bool)
	for _, budget := range c.zone.Budgets {
		user, err := c.user(budget)
		if err == nil && !done[pair{budget.Rules, user}] {
			done[pair{budget.Rules, user}] = true
			err = do(budget.Rules, user)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// syncedUser returns the user that the request names, once this node knows the latest rules.
func (c *call) syncedUser() (string, error) {
	if err := c.eachRuleZone(func(zone *rules.Zone, _ string) error { return zone.Sync(c.ctx) }); err != nil {
		return "", err
	}
	return c.user(c.zone.Budgets[0])
}

// putRule gives the user a rule, which lasts for the body's "for" if it has one.
func (c *call) putRule(kind rules.Kind, limits string) error {
	var length *config.Duration
	if text := c.body["for"]; text != nil {
		err := json.Unmarshal(text, &length)
		if err := cmp.Or(err, length.Within(`"for"`, time.Millisecond, config.Year)); err != nil {
			return apiError(http.StatusBadRequest, "%w", err)
		}
	}
	end := rules.Never
	if length != nil {
		end = rules.After(time.Duration(*length))
	} else if kind == rules.Ban {
		return apiError(http.StatusBadRequest, `a ban needs its length, as in {"for": "1h"}`)
	}
	return c.eachRuleZone(func(zone *rules.Zone, user string) error {
		err := zone.Put(c.ctx, rules.Rule{Subject: rules.Subject{Kind: kind, User: user}, End: end, Limits: limits})
		if errors.Is(err, rules.ErrFull) {
			return apiError(http.StatusInsufficientStorage, "%w", err)
		}
		if err == nil {
			c.Log.Info("an operator set a rule", zap.String("zone", c.zone.Name), zap.String("user", user),
				zap.String("kind", string(kind)), zap.Duration("for", length.Or(0)), zap.String("limits", limits))
		}
		return err
	})
}

// rulesPage returns the empty page that the parameters n and after ask for.
func (c *call) rulesPage() (*rules.Page, error) {
	n, err := c.pageSize()
	if err != nil {
		return nil, err
	}
	if c.query.Get("after") == "" {
		return rules.NewPage(rules.Top, n), nil
	}
	cursor, decodeErr := base64.RawURLEncoding.DecodeString(c.query.Get("after"))
	number, user, _ := strings.Cut(string(cursor), " ")
	end, err := strconv.ParseInt(number, 10, 64)
	if cmp.Or(decodeErr, err) != nil {
		return nil, errBadCursor
	}
	return rules.NewPage(rules.Item{User: user, End: rules.Moment(end)}, n), nil
}

// cursorAfter returns the parameter that asks for the next page, or "" if there is none.
func cursorAfter(page *rules.Page) string {
	if !page.IsFull() {
		return ""
	}
	last := page.Items[len(page.Items)-1]
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%d %s", last.End, last.User))
}
