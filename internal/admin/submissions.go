package admin

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit/label"
)

// Guard is the part of a repeat_submit directive that operators use.
type Guard interface {
	StoreName() string
	Stores() []checker.Leaser
	Lists() []repeatsubmit.List
	IDsOfKey(host, key string) []checker.ID
}

// Submission answers submissions/{id}.
type Submission struct {
	ID string `json:"id"`
	// Method, Path and Started are known only of a request whose outcome is unknown.
	Method  string    `json:"method,omitempty"`
	Path    string    `json:"path,omitempty"`
	Started time.Time `json:"started,omitzero"`

	Type  string `json:"type"`
	State string `json:"state"`
	// ExpiresIn is in seconds.
	ExpiresIn  int64 `json:"expires_in"`
	Replayable bool  `json:"replayable"`
	// DryRun is set for a claim that blocks no retry.
	DryRun bool `json:"dry_run,omitempty"`

	owner uint64
	label label.Label
}

func describeClaim(id checker.ID, record checker.Record, storeName string) Submission {
	l := label.Decode(record.Label)
	return Submission{
		ID:         id.String(),
		Method:     l.Method,
		Path:       l.Path,
		Started:    l.Started,
		Type:       storeName,
		State:      record.State.String(),
		ExpiresIn:  problem.Seconds(record.Left),
		Replayable: len(record.Response) > 0,
		DryRun:     l.DryRun,
		owner:      record.Owner,
		label:      l,
	}
}

// chosenGuards returns the guards whose store has the type that the request names, or all.
func (c *call) chosenGuards() (guards []Guard) {
	for _, guard := range c.Guards {
		if name := guard.StoreName(); cmp.Or(c.query.Get("type"), name) == name {
			guards = append(guards, guard)
		}
	}
	return guards
}

// foundClaim is one attempt's claim, and where it is.
type foundClaim struct {
	Submission
	id     checker.ID
	stores []checker.Leaser
	// lists are those of the guards that have the claim.
	lists []repeatsubmit.List
}

// findClaim refuses to choose between requests that used one key in two stores.
func (c *call) findClaim() (found foundClaim, failure error) {
	id, err := hex.DecodeString(c.r.PathValue("id"))
	if err != nil || len(id) != len(checker.ID{}) {
		return found, apiError(http.StatusBadRequest, "an id is the 64 hex digits from a problem document or the log")
	}
	found.id = checker.ID(id)
	for _, guard := range c.chosenGuards() {
		name := guard.StoreName()
		for _, store := range guard.Stores() {
			record, err := store.Inspect(c.ctx, found.id)
			failure = cmp.Or(failure, err)
			switch {
			case record.Left == 0:
				continue
			case found.stores == nil:
				found.Submission = describeClaim(found.id, record, name)
			case record.Owner != found.owner:
				return found, apiError(http.StatusConflict,
					"two requests have this id, in the stores %s and %s; choose one with ?type=", found.Type, name)
			}
			found.stores = append(found.stores, store)
			found.lists = append(found.lists, guard.Lists()...)
		}
	}
	if found.stores != nil {
		return found, nil
	}
	return found, cmp.Or(failure, apiError(http.StatusNotFound,
		"no claim guards this id; it has expired or was released, or its custom store cannot show claims"))
}

// ids returns the claim's id, after that of its twin if it has one. If work on
// them fails half-way, the claim is still there for the operator to try again.
func (f *foundClaim) ids() []checker.ID {
	if f.label.Twin == (checker.ID{}) {
		return []checker.ID{f.id}
	}
	return []checker.ID{f.label.Twin, f.id}
}

func (c *call) submission() error {
	found, err := c.findClaim()
	if err != nil {
		return err
	}
	return answer(c, found.Submission)
}

func (c *call) release() error {
	found, err := c.findClaim()
	if err != nil {
		return err
	}
	for _, id := range found.ids() {
		for _, store := range found.stores {
			if err := c.forget(store, id, found.owner); err != nil {
				return err
			}
		}
	}
	found.ExpiresIn, found.Replayable = 0, false
	return c.resolved(found.Submission, checker.Released)
}

// forget leaves a claim alone that has passed to a later attempt.
func (c *call) forget(store checker.Leaser, id checker.ID, owner uint64) error {
	record, err := store.Inspect(c.ctx, id)
	if err == nil && record.Owner == owner {
		_, err = store.Forget(c.ctx, id)
	}
	return err
}

// confirm records that a request whose outcome was unknown did run.
func (c *call) confirm() error {
	var state string
	if json.Unmarshal(c.body["state"], &state) != nil || state != checker.Done.String() {
		return apiError(http.StatusBadRequest, `the body must be {"state": "done"}; to release a claim, use DELETE`)
	}
	found, err := c.findClaim()
	switch {
	case err != nil:
		return err
	case found.State == checker.Done.String():
		return answer(c, found.Submission)
	case found.lists == nil:
		return errNoLister
	}
	var isConfirmed bool
	for _, id := range found.ids() {
		for _, list := range found.lists {
			changed, err := list.Confirm(c.ctx, id, found.owner)
			if err != nil {
				return err
			}
			isConfirmed = isConfirmed || changed && id == found.id
		}
	}
	if !isConfirmed {
		return apiError(http.StatusConflict, "the request is running, or has just ended; only an unknown outcome can be set")
	}
	return c.resolved(found.Submission, checker.Done)
}

func (c *call) resolved(s Submission, state checker.State) error {
	s.State = state.String()
	c.Log.Info("an operator resolved a claim", zap.String("id", s.ID), zap.String("state", s.State))
	return answer(c, s)
}
