package admin

import (
	"cmp"
	"net/http"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

const maxTop = 10_000

// UserTotal answers clicks/{zone}.
type UserTotal struct {
	Zone string `json:"zone"`
	User string `json:"user"`
	records.Counts
	// DryRun is that of Scope.
	DryRun bool `json:"dry_run,omitempty"`
	// Erased are the counts that a DELETE has removed.
	Erased *records.Counts `json:"erased,omitempty"`
}

// Scope says what an answer about a zone's records covers.
type Scope struct {
	Zone   string `json:"zone"`
	User   string `json:"user,omitempty"`
	Target string `json:"target,omitempty"`
	Period
	// DryRun is set if a directive of the zone is a dry run, whose rejections were let through.
	DryRun bool `json:"dry_run,omitempty"`
}

// TopUsers answers clicks/{zone}/top. Its DryRun is that of Scope.
type TopUsers struct {
	Users  []records.Row `json:"users"`
	DryRun bool          `json:"dry_run,omitempty"`
}

// TargetList answers clicks/{zone}/targets. Its DryRun is that of Scope.
type TargetList struct {
	Targets []TargetCounts `json:"targets"`
	DryRun  bool           `json:"dry_run,omitempty"`
}

// TargetCounts are those of one target.
type TargetCounts struct {
	Target string `json:"target"`
	records.Counts
}

// History answers clicks/{zone}/history.
type History struct {
	Scope
	// Step is in seconds.
	Step   int64   `json:"step"`
	Points []Point `json:"points"`
}

// Point holds the counts of one step of a history.
type Point struct {
	Time time.Time `json:"time"`
	records.Counts
}

// Peaks answers clicks/{zone}/peaks.
type Peaks struct {
	Scope
	records.Peaks
}

// target returns the one that the request names, or "".
func (c *call) target() (string, error) {
	asked := c.query.Get("target")
	target := records.Target(asked)
	if target == "" && asked != "" {
		return "", apiError(http.StatusBadRequest, "target must be one that the zone lists, other than %s", records.OtherTarget)
	}
	return target, nil
}

// scope reads the user and the target that the request may name, and takes the period from read.
func (c *call) scope(read func() (Period, error)) (scope Scope, err error) {
	scope = Scope{Zone: c.zone.Name, DryRun: c.zone.hasDryRun()}
	scope.Target, err = c.target()
	if err == nil {
		scope.Period, err = read()
	}
	if err == nil && c.namesUser() {
		scope.User, err = c.user(c.zone.Budgets[0])
	}
	return scope, err
}

func (s Scope) filter() records.Filter {
	f := s.Period.filter()
	f.User, f.Target = s.User, s.Target
	return f
}

func (c *call) total() error {
	total, err := c.userTotal()
	if err != nil {
		return err
	}
	return answer(c, total)
}

func (c *call) userTotal() (total UserTotal, err error) {
	total.Zone, total.DryRun = c.zone.Name, c.zone.hasDryRun()
	total.User, err = c.user(c.zone.Budgets[0])
	if err == nil {
		total.Counts, err = c.zone.Records.Total(c.ctx, total.User)
	}
	return total, err
}

func (c *call) top() error {
	n, err := strconv.Atoi(cmp.Or(c.query.Get("n"), "10"))
	if err != nil || n < 1 || n > maxTop {
		return apiError(http.StatusBadRequest, "n must be from 1 to %d; for all users, export the totals", maxTop)
	}
	measures := map[string]records.Measure{"": records.Clicks, "clicks": records.Clicks, "rejected": records.Rejections}
	by, isKnown := measures[strings.ToLower(strings.TrimSpace(c.query.Get("by")))]
	if !isKnown {
		return apiError(http.StatusBadRequest, "by must be clicks or rejected")
	}
	scope, err := c.scope(c.periodOrAllTime)
	if err != nil {
		return err
	}
	users, err := c.zone.Records.Top(c.ctx, records.TopQuery{Filter: scope.filter(), By: by, N: n})
	if err != nil {
		return err
	}
	return answer(c, TopUsers{DryRun: scope.DryRun, Users: append([]records.Row{}, users...)})
}

func (c *call) targets() error {
	scope, err := c.scope(c.periodOrAllTime)
	if err != nil {
		return err
	}
	rows, err := c.zone.Records.Targets(c.ctx, scope.filter())
	if err != nil {
		return err
	}
	list := TargetList{DryRun: scope.DryRun, Targets: []TargetCounts{}}
	for _, r := range rows {
		list.Targets = append(list.Targets, TargetCounts{Target: r.Target, Counts: r.Counts})
	}
	return answer(c, list)
}

func (c *call) peaks() error {
	scope, err := c.scope(c.period)
	if err != nil {
		return err
	}
	peaks, err := c.zone.Records.Peaks(c.ctx, scope.filter())
	if err != nil {
		return err
	}
	return answer(c, Peaks{Scope: scope, Peaks: peaks})
}

// history widens the period to whole steps.
func (c *call) history() error {
	scope, err := c.scope(c.period)
	if err != nil {
		return err
	}
	step, err := c.step(scope.Period)
	if err != nil {
		return err
	}
	starts := scope.split(step)
	scope.Period = Period{From: starts[0], To: starts[len(starts)-1]}
	points := make([]Point, len(starts)-1)
	for i := range points {
		points[i].Time = starts[i]
	}
	add := func(row records.Row) {
		following := sort.Search(len(points), func(i int) bool { return records.MinuteOf(points[i].Time) > row.Minute })
		points[following-1].Add(row.Counts)
	}
	err = c.zone.Records.EachStore(c.ctx, func(store records.Store) error {
		return store.History(c.ctx, scope.filter(), add)
	})
	if err != nil {
		return err
	}
	return answer(c, History{Scope: scope, Step: int64(step / time.Second), Points: points})
}
