package admin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
)

// eraseUser removes a user's records, budgets, bans and overrides.
func (c *call) eraseUser() error {
	e := c.newEraser()
	states := UserStates{Zones: []UserState{}}
	err := c.eachZone(func() error {
		erased, err := e.eraseFromZone()
		if err != nil {
			return err
		}
		state, err := c.userState()
		state.Erased = &erased
		states.Zones = append(states.Zones, state)
		return err
	})
	if len(e.users) == 0 {
		return cmp.Or(err, apiError(http.StatusNotFound, "the running config has no click_limit"))
	}
	err = errors.Join(err, e.eraseLeftovers(&states), e.finish())
	if err != nil {
		return fmt.Errorf("the user is erased from all but the following, so ask again when that is mended: %w", err)
	}
	return answer(c, states)
}

// erase removes a user's records from one zone.
func (c *call) erase() error {
	e := c.newEraser()
	erased, err := e.eraseRecords()
	if err == nil {
		err = e.finish()
	}
	if err != nil {
		return err
	}
	total, err := c.userTotal()
	if err != nil {
		return err
	}
	total.Erased = &erased
	return answer(c, total)
}

// eraser erases one user, and remembers what it needs at the end.
type eraser struct {
	*call
	// files are those that held records, by their path.
	files map[string]records.File
	// users are all spellings of the user so far.
	users []string
}

func (c *call) newEraser() *eraser { return &eraser{call: c, files: make(map[string]records.File)} }

func (e *eraser) eraseFromZone() (erased Erased, err error) {
	erased.Counts, err = e.eraseRecords()
	if err != nil && !errors.Is(err, records.ErrOff) {
		return erased, err
	}
	err = e.eachBudget(func(budget Budget, user string) error {
		if err := budget.Rules.Sync(e.ctx); err != nil {
			return err
		}
		erased.Override = erased.Override || budget.Rules.Find(rules.Override, user) != nil
		erased.Ban = erased.Ban || budget.Rules.Find(rules.Ban, user) != nil
		status, err := budget.Inspect(e.ctx, user)
		erased.Ban = erased.Ban || status.BanLeft > 0
		for _, window := range status.Windows {
			erased.Budget = erased.Budget || window.Used > 0
		}
		if err == nil {
			err = budget.Reset(e.ctx, user)
		}
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		return budget.Rules.Erase(e.ctx, user)
	})
	for _, zone := range e.zone.ruleZones() {
		err = errors.Join(err, zone.Scrub(e.ctx))
	}
	return erased, err
}

// eraseRecords returns the counts that the zone had.
func (e *eraser) eraseRecords() (erased records.Counts, err error) {
	var users []string
	err = e.eachBudget(func(_ Budget, user string) error {
		users = append(users, user)
		return nil
	})
	if err != nil {
		return erased, err
	}
	e.users = slices.Compact(slices.Sorted(slices.Values(append(e.users, users...))))
	err = e.zone.Records.EachStore(e.ctx, func(store records.Store) error {
		if file := records.FileOf(store); file != nil {
			e.files[file.Path()] = file
		}
		return e.eraseFrom(store, users, &erased)
	})
	return erased, err
}

// eraseFrom adds what it erases to a sum.
func (e *eraser) eraseFrom(store records.Store, users []string, sum *records.Counts) error {
	for _, user := range users {
		total, _, err := store.Total(e.ctx, user, "")
		if err == nil {
			err = store.Erase(e.ctx, user)
		}
		if err != nil {
			return err
		}
		sum.Add(total)
	}
	return nil
}

// eraseLeftovers goes through this node's files for what earlier configs left there, and adds the
// zones that had the user to states. On a server, a zone that this config lacks may be another site's.
func (e *eraser) eraseLeftovers(states *UserStates) (failures error) {
	if file := e.Files.Records(); file != nil {
		e.files[file.Path()] = file
	}
	only := e.query.Get("zone")
	for _, file := range e.files {
		stores, err := file.Zones(e.ctx)
		for _, name := range slices.Sorted(maps.Keys(stores)) {
			if err == nil && (only == "" || only == name) {
				err = e.eraseLeftover(stores[name], name, states)
			}
		}
		failures = errors.Join(failures, err)
	}
	if only != "" {
		return failures
	}
	return errors.Join(failures, e.Files.EraseRules(e.ctx, e.users))
}

func (e *eraser) eraseLeftover(store records.Store, zone string, states *UserStates) error {
	var erased records.Counts
	err := records.MergeAll(e.ctx, store)
	if err == nil {
		err = e.eraseFrom(store, e.users, &erased)
	}
	if erased == (records.Counts{}) {
		return err
	}
	at := slices.IndexFunc(states.Zones, func(state UserState) bool { return state.Zone == zone })
	if at < 0 {
		at = len(states.Zones)
		asked, _ := e.asked() // it has named the users
		states.Zones = append(states.Zones, UserState{UserLimits: UserLimits{Zone: zone, User: asked}, Erased: new(Erased)})
	}
	states.Zones[at].Erased.Add(erased)
	return err
}

// finish scrubs the files, also if they had no record of the user: an earlier trim may have left the name in them.
func (e *eraser) finish() (failures error) {
	for _, file := range e.files {
		failures = errors.Join(failures, file.Scrub(e.ctx))
	}
	e.Log.Info("an operator erased a user", zap.Strings("rewritten", slices.Sorted(maps.Keys(e.files))))
	return failures
}
