package admin

import (
	"cmp"

	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
)

// ZoneList answers zones.
type ZoneList struct {
	Zones []ZoneInfo `json:"zones"`
	// CountsDuplicates is set if there is a repeat_submit whose duplicates are counted.
	CountsDuplicates bool `json:"counts_duplicates,omitempty"`
}

// ZoneInfo describes a zone.
type ZoneInfo struct {
	Zone     string       `json:"zone"`
	Recorded bool         `json:"recorded"`
	Budgets  []BudgetInfo `json:"budgets"`
}

// BudgetInfo describes the options of a budget.
type BudgetInfo struct {
	Type          string          `json:"type"`
	Limits        config.Limits   `json:"limits"`
	Timezone      string          `json:"timezone,omitempty"`
	UsesKey       bool            `json:"uses_key,omitempty"`
	Ban           config.Duration `json:"ban,omitempty"`
	MaxConcurrent int64           `json:"max_concurrent,omitempty"`
	DryRun        bool            `json:"dry_run,omitempty"`
}

// LimitsText returns the limits as a person reads them.
func (b BudgetInfo) LimitsText() string {
	text := b.Limits.String()
	if b.Timezone != "" {
		text += " (" + b.Timezone + ")"
	}
	return text + DryRunMark(b.DryRun)
}

// DryRunMark returns what follows a text about a dry run, or else "".
func DryRunMark(isDryRun bool) string {
	if !isDryRun {
		return ""
	}
	return " (dry run)"
}

// UserLimits answers limits/{zone}.
type UserLimits struct {
	Zone    string        `json:"zone"`
	User    string        `json:"user"`
	Banned  bool          `json:"banned"`
	Budgets []BudgetState `json:"budgets"`
}

// BudgetState is what a user has used of a budget. Its times are in seconds.
type BudgetState struct {
	Windows   []WindowState `json:"windows"`
	BannedFor int64         `json:"banned_for"`
	InFlight  int64         `json:"in_flight"`
	// Override is set where the windows are those of an override.
	Override *Override `json:"override,omitempty"`
	// DryRun is set where the budget refuses no one.
	DryRun bool `json:"dry_run,omitempty"`
}

// WindowState is what a user has used of one limit.
type WindowState struct {
	Limit  config.Amount `json:"limit"`
	Window config.Window `json:"window"`
	// Timezone is set for a window of the calendar.
	Timezone string `json:"timezone,omitempty"`
	Used     int64  `json:"used"`
	// Remaining is null where the limit depends on the request.
	Remaining *int64 `json:"remaining"`
	Reset     int64  `json:"reset"`
}

func (c *call) zones() error {
	list := ZoneList{Zones: []ZoneInfo{}, CountsDuplicates: len(c.Duplicates.Buffers) > 0}
	for _, z := range c.Zones {
		info := ZoneInfo{Zone: z.Name, Recorded: len(z.Records.Buffers) > 0}
		for _, budget := range z.Budgets {
			info.Budgets = append(info.Budgets, budget.Info)
		}
		list.Zones = append(list.Zones, info)
	}
	return answer(c, list)
}

func (c *call) limits() error {
	result, err := c.userLimits()
	if err != nil {
		return err
	}
	return answer(c, result)
}

func (c *call) userLimits() (result UserLimits, err error) {
	result.Zone = c.zone.Name
	for _, budget := range c.zone.Budgets {
		result.User, err = c.user(budget)
		if err != nil {
			return result, err
		}
		status, err := budget.Inspect(c.ctx, result.User)
		if err != nil {
			return result, err
		}
		result.Banned = result.Banned || status.BanLeft > 0
		state, err := stateOf(budget.Info, status)
		if err != nil {
			return result, err
		}
		result.Budgets = append(result.Budgets, state)
	}
	return result, nil
}

func stateOf(info BudgetInfo, status clicklimit.Status) (BudgetState, error) {
	state := BudgetState{BannedFor: problem.Seconds(status.BanLeft), InFlight: status.InFlight, DryRun: info.DryRun}
	limits := info.Limits
	if status.Override != nil {
		override, err := overrideOf(status.Override)
		if err != nil {
			return state, err
		}
		state.Override, limits = &override, override.Limit
	}
	for i, usage := range status.Windows {
		limit := limits[i]
		window := WindowState{Limit: limit.N, Window: *limit.Window, Used: usage.Used, Reset: problem.Seconds(usage.Reset)}
		if limit.Window.Unit != "" {
			window.Timezone = cmp.Or(info.Timezone, "UTC") // only an override may follow the calendar
		}
		if n := limit.N.Compile(); n.Template == nil {
			window.Remaining = new(max(0, n.Fixed-usage.Used))
		}
		state.Windows = append(state.Windows, window)
	}
	return state, nil
}

func (c *call) resetLimits() error {
	if err := c.eachBudget(c.reset); err != nil {
		return err
	}
	return c.limits()
}

// eachBudget calls do with each budget, and each user that the request may mean there.
func (c *call) eachBudget(do func(budget Budget, user string) error) error {
	asked, err := c.asked()
	for _, budget := range c.zone.Budgets {
		for _, user := range budget.Spellings(asked) {
			if err == nil {
				err = do(budget, user)
			}
		}
	}
	return err
}
