package cli

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/cli/report"
)

func (c *commandLine) get() error { return c.showUser(http.MethodGet) }

func (c *commandLine) reset() error {
	if c.erase {
		return c.showUser(http.MethodDelete)
	}
	if _, err := send[admin.UserLimits](c, http.MethodDelete, "limits/"+c.zone, c.user); err != nil {
		return err
	}
	return c.get()
}

// showUser shows a list of zones only where there are several.
func (c *commandLine) showUser(method string) error {
	states, err := send[admin.UserStates](c, method, "users?zone="+url.QueryEscape(c.zone), c.user)
	if err != nil {
		return err
	}
	if len(states.Zones) == 1 {
		return show(c, states.Zones[0], userTable)
	}
	return show(c, states, func(states admin.UserStates) (rows [][]string) {
		for _, state := range states.Zones {
			rows = append(append(rows, userTable(state)...), nil)
		}
		return rows[:len(rows)-1]
	})
}

func describeErased(e admin.Erased) string {
	var parts []string
	if e.Requests() != 0 {
		parts = append(parts, fmt.Sprintf("the records of %d passed and %d rejected requests", e.Clicks, e.Rejected))
	}
	for _, part := range []struct {
		was  bool
		text string
	}{{e.Budget, "the budget"}, {e.Ban, "a ban"}, {e.Override, "an override"}} {
		if part.was {
			parts = append(parts, part.text)
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "nothing: the zone does not know this user")
}

func userTable(u admin.UserState) [][]string {
	rows := [][]string{{"zone", u.Zone}, {"user", report.Visible(u.User)}}
	if u.Erased != nil {
		rows = append(rows, []string{"erased", describeErased(*u.Erased)})
	}
	if u.Counts != nil {
		rows = append(rows, []string{"clicks", fmt.Sprint(u.Clicks)})
		rows = append(rows, []string{"rejected", fmt.Sprint(u.Rejected) + admin.DryRunMark(u.DryRun)})
	}
	for _, budget := range u.Budgets {
		for _, w := range budget.Windows {
			text := fmt.Sprintf("%s per %v", w.Limit, w.Window)
			if w.Timezone != "" {
				text += " (" + w.Timezone + ")"
			}
			text += fmt.Sprintf(": %d used", w.Used)
			if w.Remaining != nil {
				text += fmt.Sprintf(", %d left", *w.Remaining)
			}
			if w.Reset > 0 {
				text += fmt.Sprintf(", more in %v", report.InSeconds(w.Reset))
			}
			rows = append(rows, []string{"limit", text + admin.DryRunMark(budget.DryRun)})
		}
		if budget.Override != nil {
			rows = append(rows, []string{"override", describeOverride(*budget.Override)})
		}
		if budget.InFlight > 0 {
			rows = append(rows, []string{"in flight", fmt.Sprint(budget.InFlight)})
		}
		if budget.BannedFor > 0 {
			text := "for another " + report.InSeconds(budget.BannedFor) + admin.DryRunMark(budget.DryRun)
			rows = append(rows, []string{"banned", text})
		}
	}
	return rows
}
