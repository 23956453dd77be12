// Package cli is the command "caddy clicks". It asks a running Caddy through the admin API.
package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// Clicks is the command.
var Clicks = caddycmd.Command{
	Name:      "clicks",
	Usage:     "<command>",
	Short:     "Shows and resets the clicks and limits of click_limit",
	Long:      "Asks a running Caddy, through its admin endpoint, for what click_limit has recorded.",
	CobraFunc: addSubcommands,
}

// commandLine is one run of the command.
type commandLine struct {
	client
	zone, output                 string
	from, to, timezone           string
	target, by, step             string
	count                        int
	isKey, erase, totals, asJSON bool

	stdout io.Writer
	// running lists all zones, and zones has those that the run is about.
	running admin.ZoneList
	zones   []admin.ZoneInfo
	// user goes into the body of a request, since Caddy logs the admin API's URLs.
	user userBody
}

// userBody names a user, if the subcommand has one.
type userBody struct {
	User string `json:"user,omitempty"`
}

func addSubcommands(cmd *cobra.Command) {
	c := new(commandLine)
	c.addAddressFlags(cmd)
	cmd.PersistentFlags().StringVarP(&c.zone, "zone", "z", "",
		`Zone (default: all for get, reset --erase and report; else the only one, or "default")`)

	zones := c.subcommand("zones", "Lists the zones and their limits", c.listZones)
	get := c.subcommand("get <user>", "Shows a user's totals, what is left of their budget, and any ban", c.get)
	reset := c.subcommand("reset <user>", "Resets a user's budget and lifts their ban", c.reset)
	top := c.subcommand("top", "Lists the users with most clicks, or most rejections", c.top)
	targets := c.subcommand("targets [<user>]", "Lists what was clicked, by all or by one user", c.targets)
	history := c.subcommand("history [<user>]", "Lists the clicks over time, of all or of one user", c.history)
	peaks := c.subcommand("peaks", "Shows how busy the users' busiest minutes were", c.peaks)
	duplicates := c.subcommand("duplicates", "Shows what repeat_submit has caught", c.duplicates)
	export := c.subcommand("export", "Writes each user's counts in each minute as CSV", c.export)
	page := c.subcommand("report", "Writes one HTML page about a period", c.report)

	reset.Flags().BoolVar(&c.erase, "erase", false, "Erase the user's records and overrides too")
	top.Flags().StringVar(&c.by, "by", "clicks", "What to rank by: clicks or rejected")
	history.Flags().StringVar(&c.step, "step", "", "Time for each line, such as 1h or 1d")
	export.Flags().BoolVar(&c.totals, "totals", false, "Write each user's total in place of the minutes")
	for _, sub := range []*cobra.Command{get, reset, targets, history} {
		c.addKeyFlag(sub)
	}
	for _, sub := range []*cobra.Command{top, targets} {
		c.addPeriodFlags(sub, "all time")
	}
	for _, sub := range []*cobra.Command{history, peaks, duplicates, page} {
		c.addPeriodFlags(sub, "24h")
	}
	for _, sub := range []*cobra.Command{top, history, peaks, export} {
		sub.Flags().StringVar(&c.target, "target", "", "Count only the requests with this target")
	}
	for _, sub := range []*cobra.Command{get, reset, top, zones, targets, history, peaks, duplicates, page} {
		sub.Flags().BoolVar(&c.asJSON, "json", false, "Write JSON")
	}
	for _, sub := range []*cobra.Command{top, page} {
		sub.Flags().IntVarP(&c.count, "number", "n", 10, "How many in a list")
	}
	for _, sub := range []*cobra.Command{export, page} {
		sub.Flags().StringVarP(&c.output, "output", "o", "", "File to write (default: standard output)")
	}
	cmd.AddCommand(get, top, targets, history, peaks, duplicates, reset, export, page, zones)
	c.addRuleCommands(cmd)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
}

func (c *commandLine) addKeyFlag(sub *cobra.Command) {
	sub.Flags().BoolVar(&c.isKey, "key", false,
		"The argument is a secret of a zone that uses key; - reads it from standard input")
}

func (c *commandLine) addPeriodFlags(sub *cobra.Command, standard string) {
	sub.Flags().StringVar(&c.from, "from", "", "Start: a duration ago, a date or a time (default: "+standard+")")
	sub.Flags().StringVar(&c.from, "since", "", "The same as --from")
	sub.Flags().StringVar(&c.to, "to", "", "End, written like the start (default: now)")
	sub.Flags().StringVar(&c.timezone, "timezone", "", "Where days begin, such as Asia/Shanghai (default: UTC)")
}

// subcommand returns one that finds Caddy, the zones and the user before it runs.
func (c *commandLine) subcommand(use, short string, run func() error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, args []string) (err error) {
		if len(args) < strings.Count(use, " <") || len(args) > strings.Count(use, "<") || c.isKey && len(args) == 0 {
			return fmt.Errorf("write: caddy clicks %s [flags]", use)
		}
		c.stdout = cmd.OutOrStdout()
		err = c.findCaddy()
		if err == nil {
			err = c.selectZones(cmd.Name())
		}
		if err == nil && len(args) > 0 {
			err = c.selectUser(args[0], cmd.InOrStdin())
		}
		if err == nil && c.target != "" {
			err = c.checkTarget(cmd.ErrOrStderr())
		}
		if err != nil {
			return err
		}
		return run()
	}}
}

// selectZones leaves c.zone empty for a subcommand that takes all zones, unless one is named.
func (c *commandLine) selectZones(subcommand string) (err error) {
	c.running, err = fetch[admin.ZoneList](c, http.MethodGet, "zones")
	if err != nil {
		return err
	}
	needsNone := slices.Contains([]string{"report", "zones", "duplicates"}, subcommand)
	takesAll := needsNone || subcommand == "get" || c.erase
	var names []string
	for _, z := range c.running.Zones {
		names = append(names, z.Zone)
		isImplied := takesAll || len(c.running.Zones) == 1 || z.Zone == config.DefaultZone
		if z.Zone == c.zone || c.zone == "" && isImplied {
			c.zones = append(c.zones, z)
		}
	}
	switch {
	case len(c.zones) > 0 && !takesAll:
		c.zone = c.zones[0].Zone
	case len(c.zones) > 0:
	case len(names) > 0 && c.zone != "":
		return fmt.Errorf("there is no zone %q; choose %s", c.zone, config.Either(names))
	case len(names) > 0:
		return fmt.Errorf("choose a zone with --zone: %s", config.Either(names))
	case !needsNone:
		return errors.New("the running config has no click_limit")
	}
	return nil
}

// selectUser sends only the digest of a key.
func (c *commandLine) selectUser(user string, stdin io.Reader) (err error) {
	var names []string
	var usesKeys, usesNames bool
	for _, z := range c.zones {
		names = append(names, z.Zone)
		for _, budget := range z.Budgets {
			usesKeys, usesNames = usesKeys || budget.UsesKey, usesNames || !budget.UsesKey
		}
	}
	switch zones := config.Either(names); {
	case user == "":
		return errors.New("the user is empty")
	case c.isKey && !usesKeys:
		return fmt.Errorf("the zone %s uses no key; leave --key out", zones)
	case !c.isKey && !usesNames && records.IsName(user):
		return fmt.Errorf("the zone %s uses key; add --key, or name a user as caddy clicks top shows it", zones)
	case c.isKey && user == "-":
		user, err = readKey(stdin)
	}
	if c.isKey {
		user = records.Key(user)
	}
	c.user.User = user
	return err
}
