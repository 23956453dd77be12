package redisbudgets

import (
	_ "embed"
	"encoding/binary"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

var (
	//go:embed allot.lua
	allotSource string
	allotScript = redisconn.NewScript(logSource+editSource+countersSource+allotSource, redisconn.AtMostOnce)
)

const (
	// maxLife bounds the life of an allotment, and so how late this node learns of a reset on another.
	maxLife = 100 * time.Millisecond
	// An allotment is at most one of roomParts equal parts of what is left of a budget. So allotments
	// shrink as the budget fills, and a node that dies takes little with it.
	roomParts = 32
	// clockDrift is the part of an allotment's life that goes unused, in case this node's clock is slow.
	clockDrift = 64
)

// verdictAllotted is take.lua's answer to a request that does not fit while allotments are out.
const verdictAllotted = limiter.Unsettled + 1

// allotment is a part of a budget that Redis has charged already, and that this node spends by itself.
type allotment struct {
	ticket      uint64
	size, spent int64
	// chargedAt is its end by Redis's clock. end is by this node's, and is no later.
	chargedAt int64
	end       time.Time
}

func (a *allotment) left() int64 { return a.size - a.spent }

// isOver asks the monotonic clock, which nobody can set back, and also the
// wall clock, which alone counts the time that a machine was suspended.
func (a *allotment) isOver(now time.Time) bool {
	return !now.Before(a.end) || now.UnixNano() >= a.end.UnixNano()
}

// order gives allotments back, and asks for a new one.
type order struct {
	ticket uint64
	// time is that of the latest request. It says in which periods a calendar is charged.
	time time.Time
	// The new allotment should have the size wanted, and is of no use below smallest.
	wanted, smallest int64
	givenBack        []allotment
}

// room is what is left of the window that is closest to refusing, as in a limiter.Decision.
type room struct {
	window    int
	remaining int64
	reset     time.Duration
}

// allot sends an order. It returns an allotment of size zero if Redis declines, and else
// also the room that the new allotment was taken from.
func (s *Store) allot(id digest, windows []limiter.Window, o order) (allotment, room, error) {
	arg := binary.LittleEndian.AppendUint64(nil, o.ticket)
	arg = redisconn.AppendNumbers(arg, o.wanted, roomParts, maxLife.Microseconds())
	for _, a := range o.givenBack {
		arg = redisconn.AppendNumbers(binary.LittleEndian.AppendUint64(arg, a.ticket), a.spent)
	}
	r := limiter.Request{Windows: windows, Time: o.time, Cost: max(1, o.smallest)}
	asked := s.busy.now()
	reply, err := s.runAllotScript(verbAllot, id, &r, arg)
	if err != nil || reply == "" {
		return allotment{}, room{}, err
	}
	// Redis has counted the life from some moment after asked, so no delay makes it end too late here.
	life := redisconn.Duration(reply, 16)
	a := allotment{
		ticket:    o.ticket,
		size:      redisconn.Number(reply, 0),
		chargedAt: redisconn.Number(reply, 8),
		end:       asked.Add(life - life/clockDrift),
	}
	left := room{
		window:    int(redisconn.Number(reply, 24)) - 1,
		remaining: redisconn.Number(reply, 32),
		reset:     redisconn.Duration(reply, 40),
	}
	if calendar := windows[left.window].Calendar; calendar != nil {
		left.reset = calendar.Start(calendar.Period(o.time) + 1).Sub(o.time)
	}
	return a, left, nil
}

// recall makes Redis decline all nodes' orders for a second.
func (s *Store) recall(id digest) error {
	_, err := s.runAllotScript(verbRecall, id, &limiter.Request{}, nil)
	return err
}

func (s *Store) runAllotScript(verb byte, id digest, r *limiter.Request, arg []byte) (string, error) {
	key := s.keyOf(id)
	return s.conn.Run(redisconn.Call{
		Script: allotScript, Prefix: s.prefix, Key: key, MoreKeys: []string{key + ":allotments", key + ":counters"},
		Params: s.paramsOf(verb, r), Arg: arg,
	})
}
