package admin

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
)

// inspectionsAtOnce is how many budgets are asked together, so that they share round trips.
const inspectionsAtOnce = 100

// BanList answers bans/{zone}.
type BanList struct {
	Bans []Ban `json:"bans"`
	// Next is the parameter after for the next page.
	Next string `json:"next,omitempty"`
}

// Ban answers bans/{zone} for one user.
type Ban struct {
	User string `json:"user"`
	// BannedFor is in seconds, and zero for a user who is not banned.
	BannedFor  int64 `json:"banned_for"`
	ByOperator bool  `json:"by_operator,omitempty"`
	// DryRun is set if the ban holds only in directives that refuse no one.
	DryRun bool `json:"dry_run,omitempty"`
}

// Cause says in a word who or what has banned the user.
func (b Ban) Cause() string {
	if b.ByOperator {
		return "operator" + DryRunMark(b.DryRun)
	}
	return "limit" + DryRunMark(b.DryRun)
}

func (c *call) bans() error {
	if c.namesUser() {
		return c.ban()
	}
	page, err := c.rulesPage()
	if err != nil {
		return err
	}
	for _, zone := range c.zone.ruleZones() {
		if err := errors.Join(zone.ListRules(c.ctx, rules.Ban, page), zone.ListIndex(c.ctx, page)); err != nil {
			return err
		}
	}
	bans := make([]Ban, len(page.Items))
	var group errgroup.Group
	group.SetLimit(inspectionsAtOnce)
	for i, item := range c.withoutRepeats(page.Items) {
		group.Go(func() (err error) {
			bans[i], err = c.banOf(item)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	bans = slices.DeleteFunc(bans, func(ban Ban) bool { return ban.BannedFor == 0 })
	return answer(c, BanList{Bans: bans, Next: cursorAfter(page)})
}

// withoutRepeats lists a user who has an operator's ban and an automatic one in the place of the former.
func (c *call) withoutRepeats(items []rules.Item) (kept []rules.Item) {
	seen := make(map[string]bool)
	for _, item := range items {
		rule := c.zone.findRule(rules.Ban, item.User)
		if !seen[item.User] && (rule == nil || rule.End == item.End) {
			seen[item.User] = true
			kept = append(kept, item)
		}
	}
	return kept
}

// banOf asks a user's budgets, since a ban in the index may be over. The item's
// end counts only for a store that cannot be asked.
func (c *call) banOf(item rules.Item) (Ban, error) {
	var live, dry time.Duration
	rule := c.zone.findRule(rules.Ban, item.User)
	if rule != nil {
		item.End = rule.End
	}
	for _, budget := range c.zone.Budgets {
		status, err := budget.Inspect(c.ctx, item.User)
		if errors.Is(err, errors.ErrUnsupported) {
			status.BanLeft = item.End.Left()
		} else if err != nil {
			return Ban{}, err
		}
		if budget.Info.DryRun {
			dry = max(dry, status.BanLeft)
		} else {
			live = max(live, status.BanLeft)
		}
	}
	ban := Ban{User: item.User, BannedFor: problem.Seconds(live), ByOperator: rule != nil}
	if live == 0 && dry > 0 {
		ban.BannedFor, ban.DryRun = problem.Seconds(dry), true
	}
	return ban, nil
}

func (c *call) ban() error {
	user, err := c.syncedUser()
	if err != nil {
		return err
	}
	ban, err := c.banOf(rules.Item{User: user})
	if err != nil {
		return err
	}
	return answer(c, ban)
}

func (c *call) putBan() error {
	if err := c.putRule(rules.Ban, ""); err != nil {
		return err
	}
	return c.ban()
}

func (c *call) deleteBan() error {
	if err := c.eachBudget(c.unban); err != nil {
		return err
	}
	return c.ban()
}

// unban also resets a budget that has banned its user, whose next request would else begin a new ban.
func (c *call) unban(budget Budget, user string) error {
	if err := budget.Rules.Remove(c.ctx, rules.Ban, user); err != nil {
		return err
	}
	status, err := budget.Inspect(c.ctx, user)
	switch {
	case errors.Is(err, errors.ErrUnsupported) && budget.Info.Ban == 0:
		return nil
	case err != nil || status.BanLeft == 0:
		return err
	}
	return c.reset(budget, user)
}

// reset forgets a user's charges, and lifts both kinds of ban.
func (c *call) reset(budget Budget, user string) error {
	if err := budget.Reset(c.ctx, user); err != nil {
		return errors.Join(err, budget.Rules.Remove(c.ctx, rules.Ban, user))
	}
	return budget.Rules.Unban(c.ctx, user)
}
