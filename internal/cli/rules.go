package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/cli/report"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
)

// ruleCommands are the subcommands for bans and overrides, with their own flags.
type ruleCommands struct {
	*commandLine
	length string
	limits []string
	remove bool
	most   int
}

// ruleBody is that of a PUT of a ban or an override.
type ruleBody struct {
	userBody
	For   string        `json:"for,omitempty"`
	Limit config.Limits `json:"limit,omitempty"`
}

func (c *commandLine) addRuleCommands(cmd *cobra.Command) {
	r := &ruleCommands{commandLine: c}
	bans := c.subcommand("bans", "Lists who is banned, the longest bans first", r.listBans)
	ban := c.subcommand("ban <user>", "Bans a user", r.ban)
	unban := c.subcommand("unban <user>", "Lifts a user's ban", r.unban)
	overrides := c.subcommand("overrides", "Lists the users who have limits of their own", r.listOverrides)
	override := c.subcommand("override <user>", "Shows, sets or removes a user's own limits", r.override)

	ban.Flags().StringVar(&r.length, "for", "", "How long the ban lasts, such as 1h or 30d")
	override.Flags().StringVar(&r.length, "for", "", "How long the limits last (default: until they are removed)")
	override.Flags().StringArrayVar(&r.limits, "limit", nil, "A limit such as 1000/1m; repeat it for several")
	override.Flags().BoolVar(&r.remove, "remove", false, "Give the user the directive's limits again")
	override.MarkFlagsMutuallyExclusive("remove", "limit")
	override.MarkFlagsMutuallyExclusive("remove", "for")
	for _, sub := range []*cobra.Command{ban, unban, override} {
		c.addKeyFlag(sub)
	}
	for _, sub := range []*cobra.Command{bans, overrides} {
		sub.Flags().IntVarP(&r.most, "number", "n", 0, "How many users at most (default: all)")
	}
	for _, sub := range []*cobra.Command{bans, ban, unban, overrides, override} {
		sub.Flags().BoolVar(&c.asJSON, "json", false, "Write JSON")
		cmd.AddCommand(sub)
	}
}

func (r *ruleCommands) listBans() error {
	open := func(l admin.BanList) ([]admin.Ban, string) { return l.Bans, l.Next }
	bans, err := fetchPages(r.commandLine, "bans/"+r.zone+"?", r.most, open)
	if err != nil {
		return err
	}
	return show(r.commandLine, admin.BanList{Bans: bans}, func(l admin.BanList) [][]string {
		rows := [][]string{{"BANNED FOR", "BY", "USER"}}
		for _, ban := range l.Bans {
			rows = append(rows, []string{report.InSeconds(ban.BannedFor), ban.Cause(), report.Visible(ban.User)})
		}
		return rows
	})
}

func (r *ruleCommands) ban() error {
	if r.length == "" {
		return errors.New("say how long the ban lasts, as in --for 1h")
	}
	body := ruleBody{userBody: r.user, For: r.length}
	return r.showBan(send[admin.Ban](r.commandLine, http.MethodPut, "bans/"+r.zone, body))
}

func (r *ruleCommands) unban() error {
	return r.showBan(send[admin.Ban](r.commandLine, http.MethodDelete, "bans/"+r.zone, r.user))
}

func (r *ruleCommands) showBan(ban admin.Ban, err error) error {
	if err != nil {
		return err
	}
	return show(r.commandLine, ban, func(ban admin.Ban) [][]string {
		state := "no"
		if ban.BannedFor > 0 {
			state = fmt.Sprintf("for another %s, by %s", report.InSeconds(ban.BannedFor), ban.Cause())
		}
		return [][]string{{"zone", r.zone}, {"user", report.Visible(ban.User)}, {"banned", state}}
	})
}

func (r *ruleCommands) listOverrides() error {
	open := func(l admin.OverrideList) ([]admin.Override, string) { return l.Overrides, l.Next }
	overrides, err := fetchPages(r.commandLine, "overrides/"+r.zone+"?", r.most, open)
	if err != nil {
		return err
	}
	return show(r.commandLine, admin.OverrideList{Overrides: overrides}, func(l admin.OverrideList) [][]string {
		rows := [][]string{{"OVERRIDE", "USER"}}
		for _, override := range l.Overrides {
			rows = append(rows, []string{describeOverride(override), report.Visible(override.User)})
		}
		return rows
	})
}

func (r *ruleCommands) override() error {
	override, err := r.askForOverride("overrides/" + r.zone)
	if err != nil {
		return err
	}
	return show(r.commandLine, override, func(o admin.Override) [][]string {
		return [][]string{{"zone", r.zone}, {"user", report.Visible(o.User)}, {"override", describeOverride(o)}}
	})
}

func (r *ruleCommands) askForOverride(path string) (none admin.Override, err error) {
	switch {
	case r.remove:
		return send[admin.Override](r.commandLine, http.MethodDelete, path, r.user)
	case len(r.limits) == 0 && r.length != "":
		return none, errors.New("--for needs a --limit, such as 1000/1m")
	case len(r.limits) == 0:
		return send[admin.Override](r.commandLine, http.MethodGet, path, r.user)
	}
	body := ruleBody{userBody: r.user, For: r.length}
	for _, limit := range r.limits {
		n, window, _ := strings.Cut(limit, "/")
		if window == "" {
			return none, fmt.Errorf("write the limit %q as <n>/<window>, such as 1000/1m", limit)
		}
		if err := body.Limit.Read([]string{n, window}); err != nil {
			return none, err
		}
	}
	return send[admin.Override](r.commandLine, http.MethodPut, path, body)
}

func describeOverride(o admin.Override) string {
	text := cmp.Or(o.Limit.String(), "none")
	if o.ExpiresIn > 0 {
		text += ", for another " + report.InSeconds(o.ExpiresIn)
	}
	return text
}
