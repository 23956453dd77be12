// Package oldbudgets keeps the budgets and bans that the first release left in
// Redis in force. That release named a budget without a zone after its options,
// so equal directives shared it. Now one directive inherits each such name, and
// the others use their own. Redis records the heir, so that all nodes agree and
// a directive that is added later cannot take the name away.
package oldbudgets

import (
	"context"
	_ "embed"
	"sync/atomic"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

//go:embed heir.lua
var source string

var script = redisconn.NewScript(source, redisconn.AtLeastOnce)

// recheckInterval is how long nodes may disagree after Redis has lost its data.
const recheckInterval = 10 * time.Second

// Budgets is the store that holds the charges.
type Budgets interface {
	limiter.Adjuster
	limiter.CalendarLimiter
	limiter.Inspector
}

// Store passes one directive's calls on, under the old name if it is the heir.
type Store struct {
	budgets      Budgets
	conn         *redisconn.Conn
	key, oldName string

	// name is the one in use, and nil until Redis has answered.
	name atomic.Pointer[string]
	// stale is set when it is time to ask again.
	stale atomic.Bool
}

// New returns the store of a directive whose budget was called oldName. The
// keys of budgets start with prefix.
func New(budgets Budgets, conn *redisconn.Conn, prefix, oldName string) *Store {
	return &Store{budgets: budgets, conn: conn, key: prefix + ":heir1:" + oldName, oldName: oldName}
}

// Claim makes the budget called ownName the heir, unless there is one already.
// The first call to the store does so too.
func (s *Store) Claim(ownName string) error {
	heir, err := s.conn.Run(redisconn.Call{Script: script, Key: s.key, Params: "heir", Arg: []byte(ownName)})
	if err != nil {
		return err
	}
	name := ownName
	if heir == ownName {
		name = s.oldName
	}
	if s.name.Swap(&name) == nil {
		s.scheduleRecheck()
	}
	return nil
}

func (s *Store) scheduleRecheck() { time.AfterFunc(recheckInterval, func() { s.stale.Store(true) }) }

func (s *Store) recheck(ownName string) {
	_ = s.Claim(ownName) // the name in use stands until the next try
	s.scheduleRecheck()
}

func (s *Store) rename(r *limiter.Request) error {
	if s.name.Load() == nil {
		if err := s.Claim(r.Budget); err != nil {
			return err
		}
	}
	if s.stale.Load() && s.stale.Swap(false) {
		go s.recheck(r.Budget)
	}
	r.Budget = *s.name.Load()
	return nil
}

// Take implements limiter.Limiter.
func (s *Store) Take(ctx context.Context, r limiter.Request) (limiter.Decision, error) {
	if err := s.rename(&r); err != nil {
		return limiter.Decision{}, err
	}
	return s.budgets.Take(ctx, r)
}

// Settle implements limiter.PolicyLimiter.
func (s *Store) Settle(ctx context.Context, r limiter.Request, settlement limiter.Settlement) error {
	if err := s.rename(&r); err != nil {
		return err
	}
	return s.budgets.Settle(ctx, r, settlement)
}

// Adjust implements limiter.Adjuster.
func (s *Store) Adjust(ctx context.Context, r limiter.Request, a limiter.Adjustment) error {
	if err := s.rename(&r); err != nil {
		return err
	}
	return s.budgets.Adjust(ctx, r, a)
}

// ServesCalendars implements limiter.CalendarLimiter.
func (*Store) ServesCalendars() {}

// Renew implements limiter.PolicyLimiter.
func (s *Store) Renew(ctx context.Context, r limiter.Request) error {
	if err := s.rename(&r); err != nil {
		return err
	}
	return s.budgets.Renew(ctx, r)
}

// Inspect implements limiter.Inspector.
func (s *Store) Inspect(ctx context.Context, r limiter.Request) (limiter.Status, error) {
	if err := s.rename(&r); err != nil {
		return limiter.Status{}, err
	}
	return s.budgets.Inspect(ctx, r)
}

// Reset implements limiter.Inspector.
func (s *Store) Reset(ctx context.Context, r limiter.Request) error {
	if err := s.rename(&r); err != nil {
		return err
	}
	return s.budgets.Reset(ctx, r)
}
