// Package redisbudgets keeps the budgets of click_limit in Redis. Lua scripts
// make the decisions, by Redis's own clock, so all nodes agree.
package redisbudgets

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/periods"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisquota"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

var (
	//go:embed log.lua
	logSource string
	//go:embed take.lua
	takeSource string
	//go:embed manage.lua
	manageSource string
	//go:embed overrun.lua
	overrunSource string
	//go:embed edit.lua
	editSource string

	takeScript    = newScript(takeSource)
	manageScript  = newScript(editSource + manageSource)
	overrunScript = newScript(editSource + overrunSource)
)

// The verbs of the scripts.
const (
	verbTake    = 't'
	verbSettle  = 's'
	verbOverrun = 'o'
	verbRenew   = 'r'
	verbInspect = 'i'
	verbReset   = 'x'
	verbAllot   = 'a'
	verbRecall  = 'c'
)

const (
	// decisionBytes is the length of a decision in a reply.
	decisionBytes = 34
	// keyBytes is about what Redis needs for a budget, besides its log.
	keyBytes = 180
)

// digest names one user's budget in Redis.
type digest [16]byte

// slotCount is the size of the tables in which a node keeps what it knows of a few budgets.
const slotCount = 4096

func (id digest) slot() int { return int(binary.LittleEndian.Uint16(id[:])) % slotCount }

// Store implements all interfaces of package limiter.
type Store struct {
	conn *redisconn.Conn
	// prefix starts every key, and keyPrefix those of budgets.
	prefix, keyPrefix string
	quota             *redisquota.Quota
	refusals          refusalCache
	busy              busyBudgets
}

// New returns a store whose keys start with prefix. now is time.Now but in tests.
func New(conn *redisconn.Conn, prefix string, now func() time.Time) *Store {
	s := &Store{
		conn: conn, prefix: prefix, keyPrefix: prefix + ":budget1:{",
		quota: redisquota.New(conn), refusals: refusalCache{now: now},
	}
	s.busy.store, s.busy.now, s.busy.afterFunc = s, now, afterFunc
	return s
}

// CountAllotted makes the store report how many requests it has passed from allotments, a few at a
// time. It must come before the first request.
func (s *Store) CountAllotted(count func(requests float64)) { s.busy.count = count }

// Destruct gives back this node's allotments. Requests that are still in flight can use the store.
func (s *Store) Destruct() error {
	s.busy.retire()
	return nil
}

// Usage returns the bytes in use and the server's limit, which are 0 if it tells none.
// Nothing is ever dropped.
func (s *Store) Usage() (used, capacity, dropped int64) {
	used, capacity = s.quota.Usage()
	return used, capacity, 0
}

func digestOf(r *limiter.Request) digest {
	var buffer [128]byte
	name := binary.AppendUvarint(buffer[:0], uint64(len(r.Budget)))
	sum := sha256.Sum256(append(append(name, r.Budget...), r.User...))
	return digest(sum[:])
}

func scriptOf(verb byte) *script {
	switch verb {
	case verbTake:
		return &takeScript
	case verbOverrun:
		return &overrunScript
	}
	return &manageScript
}

func (s *Store) keyOf(id digest) string {
	var buffer [128]byte
	return string(append(hex.AppendEncode(append(buffer[:0], s.keyPrefix...), id[:]), '}'))
}

// paramsOf encodes a verb and a request in the layout that log.lua reads.
func (s *Store) paramsOf(verb byte, r *limiter.Request) string {
	sliding, calendar := periods.Split(r.Windows)
	admitted := s.quota.Admits(quota.ShareOf(r.Client))
	var buffer [128]byte
	params := append(buffer[:0], verb,
		redisconn.Flag(r.Policy.Provisional), redisconn.Flag(admitted), byte(len(sliding)))
	params = redisconn.AppendNumbers(params, r.Cost,
		redisconn.Micros(r.Policy.Ban), redisconn.Micros(r.Policy.MaxDelay), r.Policy.MaxConcurrent)
	for _, w := range sliding {
		params = redisconn.AppendNumbers(params, w.Limit, redisconn.Micros(w.Period), w.Grain().Microseconds())
	}
	return string(appendCalendar(params, calendar, r))
}

// run sends a verb to the script that knows it. counters are nil unless the request has a calendar.
func (s *Store) run(
	verb byte, id digest, r *limiter.Request, settlement limiter.Settlement,
) (reply string, counters *periods.Counters, err error) {
	_, calendar := periods.Split(r.Windows)
	key := s.keyOf(id)
	call := redisconn.Call{Script: scriptOf(verb).sliding, Prefix: s.prefix, Key: key, Params: s.paramsOf(verb, r)}
	if len(calendar) > 0 || verb == verbReset {
		call.MoreKeys = []string{key + ":slots", key + ":provisional", key + ":counters"}
	} else if hasTicket(r) || verb == verbInspect {
		call.MoreKeys = []string{key + ":slots", key + ":provisional"}
	}
	if hasTicket(r) || verb != verbTake {
		call.Arg = binary.LittleEndian.AppendUint64(nil, r.Ticket)
	}
	if verb != verbTake {
		call.Arg = redisconn.AppendNumbers(call.Arg, settlement.ChargedAt)
		call.Arg = append(call.Arg, redisconn.Flag(settlement.Refund), redisconn.Flag(settlement.Leave))
	}
	if len(calendar) > 0 {
		call.Script = scriptOf(verb).withCalendar
	}
	reply, err = s.conn.Run(call)
	if len(calendar) > 0 && err == nil {
		counters, reply = s.cutCounters(reply, r)
	}
	return reply, counters, err
}

// hasTicket reports whether Redis follows the request until it is settled.
func hasTicket(r *limiter.Request) bool { return r.Policy.Provisional || r.Policy.MaxConcurrent > 0 }

// Take implements limiter.Limiter.
func (s *Store) Take(_ context.Context, r limiter.Request) (limiter.Decision, error) {
	id := digestOf(&r)
	if d, ok := s.refusals.get(id, &r); ok {
		return d, nil
	}
	if d, ok := s.busy.spend(id, &r); ok {
		return d, nil
	}
	asked := s.refusals.now()
	reply, counters, err := s.run(verbTake, id, &r, limiter.Settlement{})
	if err != nil {
		return limiter.Decision{}, err
	}
	if reply == "" {
		return limiter.Decision{}, fmt.Errorf("%w: %w", limiter.ErrFull, redisquota.ErrHoldsTooMuch)
	}
	if len(reply) > decisionBytes {
		bytes := keyBytes + redisconn.Number(reply, decisionBytes)
		s.quota.AddEntry(quota.ShareOf(r.Client), bytes, redisconn.Duration(reply, decisionBytes+8))
	}
	d := limiter.Decision{
		Verdict:   limiter.Verdict(reply[0]),
		Window:    int(reply[1]) - 1,
		Wait:      redisconn.Duration(reply, 2),
		Remaining: redisconn.Number(reply, 10),
		Reset:     redisconn.Duration(reply, 18),
		ChargedAt: redisconn.Number(reply, 26),
	}
	if counters != nil {
		counters.Report(&d, &r)
	}
	switch d.Verdict {
	case limiter.Pass:
		s.busy.notePass(id, &r, &d, asked)
	case verdictAllotted:
		s.busy.recall(id)
		d.Verdict = limiter.Unsettled
	}
	s.refusals.put(id, &r, d, asked)
	return d, nil
}

// change runs a verb after which a cached refusal may be wrong.
func (s *Store) change(verb byte, r *limiter.Request, settlement limiter.Settlement) error {
	id := digestOf(r)
	_, _, err := s.run(verb, id, r, settlement)
	s.refusals.forget(id)
	return err
}

// Settle implements limiter.PolicyLimiter.
func (s *Store) Settle(_ context.Context, r limiter.Request, settlement limiter.Settlement) error {
	return s.change(verbSettle, &r, settlement)
}

// Adjust implements limiter.Adjuster.
func (s *Store) Adjust(_ context.Context, r limiter.Request, a limiter.Adjustment) error {
	if a.Cost > r.Cost {
		r.Cost = a.Cost - r.Cost
		return s.change(verbOverrun, &r, limiter.Settlement{})
	}
	r.Cost -= a.Cost
	return s.change(verbSettle, &r, limiter.Settlement{Refund: r.Cost > 0, ChargedAt: a.ChargedAt})
}

// Renew implements limiter.PolicyLimiter.
func (s *Store) Renew(_ context.Context, r limiter.Request) error {
	if !hasTicket(&r) {
		return nil
	}
	_, _, err := s.run(verbRenew, digestOf(&r), &r, limiter.Settlement{})
	return err
}

// Reset implements limiter.Inspector.
func (s *Store) Reset(_ context.Context, r limiter.Request) error {
	defer s.busy.stop(digestOf(&r))
	return s.change(verbReset, &r, limiter.Settlement{})
}

// Inspect implements limiter.Inspector. The allotments that other nodes hold count as used.
func (s *Store) Inspect(_ context.Context, r limiter.Request) (limiter.Status, error) {
	id := digestOf(&r)
	s.busy.giveBack(id)
	reply, counters, err := s.run(verbInspect, id, &r, limiter.Settlement{})
	if err != nil {
		return limiter.Status{}, err
	}
	status := limiter.Status{BanLeft: redisconn.Duration(reply, 0), InFlight: redisconn.Number(reply, 8)}
	for at := 16; at < len(reply); at += 16 {
		usage := limiter.Usage{Used: redisconn.Number(reply, at), Reset: redisconn.Duration(reply, at+8)}
		status.Windows = append(status.Windows, usage)
	}
	for _, w := range r.Windows[len(status.Windows):] {
		status.Windows = append(status.Windows, counters.Usage(w, r.Time))
	}
	return status, nil
}
