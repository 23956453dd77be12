package admin

import (
	"errors"
	"fmt"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// UserStates answers users.
type UserStates struct {
	Zones []UserState `json:"zones"`
}

// UserState is all that one zone knows of a user.
type UserState struct {
	UserLimits
	// Counts are nil where nothing is recorded.
	*records.Counts
	// DryRun is that of Scope.
	DryRun bool `json:"dry_run,omitempty"`
	// Erased is set by a DELETE.
	Erased *Erased `json:"erased,omitempty"`
}

// Erased says what a zone had of a user, and no longer has.
type Erased struct {
	records.Counts
	// Budget is set if any of it was used.
	Budget   bool `json:"budget"`
	Ban      bool `json:"ban"`
	Override bool `json:"override"`
}

// eachZone calls do with c.zone set to the zone that the parameter names, or else to each. One that fails stops no other.
func (c *call) eachZone(do func() error) error {
	zones := c.Zones
	if _, err := c.asked(); err != nil {
		return err
	}
	if name := c.query.Get("zone"); name != "" {
		if err := c.findZone(name); err != nil {
			return err
		}
		zones = []Zone{c.zone}
	}
	var failures error
	for _, c.zone = range zones {
		if err := do(); err != nil {
			failures = errors.Join(failures, fmt.Errorf("zone %s: %w", c.zone.Name, err))
		}
	}
	return failures
}

// userState leaves out the budgets of a custom store that cannot show them.
func (c *call) userState() (state UserState, err error) {
	state.UserLimits, err = c.userLimits()
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return state, err
	}
	total, err := c.userTotal()
	if errors.Is(err, records.ErrOff) {
		return state, nil
	}
	state.Counts, state.DryRun = &total.Counts, total.DryRun
	return state, err
}

func (c *call) users() error {
	states := UserStates{Zones: []UserState{}}
	err := c.eachZone(func() error {
		state, err := c.userState()
		states.Zones = append(states.Zones, state)
		return err
	})
	if err != nil {
		return err
	}
	return answer(c, states)
}
