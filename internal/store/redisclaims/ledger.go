package redisclaims

import (
	_ "embed"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
)

//go:embed ledger.lua
var ledgerSource string

// A note that is pushed twice only has its claim looked at twice.
var ledgerScript = redisconn.NewScript(ledgerSource, redisconn.AtLeastOnce)

// The verbs of ledger.lua.
const (
	verbPush     = "p"
	verbHead     = "h"
	verbRemove   = "r"
	verbEarliest = "e"
	verbLargest  = "l"
)

const (
	noteBytes = 48
	// pageSize is the most notes in one call, and queuesAtOnce the most queues in one list.
	pageSize     = 128
	queuesAtOnce = 32
)

// ledger is a set of queues in Redis with notes of two kinds: of pinned claims, which
// must be deleted when they are due, and of responses, which can be dropped before then.
// It is shared by all nodes and outlives them. No decision on a request depends on it.
type ledger struct {
	conn   *redisconn.Conn
	prefix string
}

// note is one claim in a queue.
type note struct {
	id checker.ID
	// due is the time until the claim or its response is over.
	due time.Duration
	// bytes is the room that the response takes, and 0 in the note of a pin.
	bytes int64
}

// queue names a queue. Its notes have about the same lifetime, so they fall due in order.
type queue string

const pinQueuePrefix = "pins:"

func pinQueue(lifetime time.Duration) queue { return queue(pinQueuePrefix + lifetimeClass(lifetime)) }

func responseQueue(share quota.Share, lifetime time.Duration) queue {
	return queue(strconv.Itoa(int(share)) + ":" + lifetimeClass(lifetime))
}

func (q queue) holdsPins() bool { return strings.HasPrefix(string(q), pinQueuePrefix) }

// lifetimeClass rounds a lifetime down to seconds with four significant bits, so that
// there are few queues, and no note waits long behind one that is due later.
func lifetimeClass(lifetime time.Duration) string {
	seconds := uint64(lifetime / time.Second)
	shift := max(0, bits.Len64(seconds)-4)
	return strconv.FormatUint(seconds>>shift<<shift, 10)
}

func (l ledger) run(verb string, q queue, arg []byte) (string, error) {
	base := l.prefix + ":ledger1:{claims}:"
	return l.conn.Run(redisconn.Call{
		Script:   ledgerScript,
		Prefix:   l.prefix,
		Key:      base + "due",
		MoreKeys: []string{base + "bytes", base + "queue:" + string(q)},
		Params:   verb + string(q),
		Arg:      arg,
	})
}

// push appends at most pageSize notes to a queue.
func (l ledger) push(q queue, notes []note) error {
	arg := make([]byte, 0, len(notes)*noteBytes)
	for _, n := range notes {
		arg = redisconn.AppendNumbers(append(arg, n.id[:]...), redisconn.Micros(n.due), n.bytes)
	}
	_, err := l.run(verbPush, q, arg)
	return err
}

// page is the first notes of a queue.
type page struct {
	queue queue
	notes []note
	// stored is the notes as Redis has them, by which remove finds them again.
	stored string
}

func (l ledger) head(q queue) (page, error) {
	reply, err := l.run(verbHead, q, redisconn.AppendNumbers(nil, pageSize))
	if err != nil {
		return page{}, err
	}
	now := redisconn.Duration(reply, 0)
	p := page{queue: q, stored: reply[8:]}
	for rest := p.stored; len(rest) >= noteBytes; rest = rest[noteBytes:] {
		p.notes = append(p.notes, note{
			id:    checker.ID([]byte(rest[:32])),
			due:   redisconn.Duration(rest, 32) - now,
			bytes: redisconn.Number(rest, 40),
		})
	}
	return p, nil
}

// remove takes the first count notes of a page out of their queue.
func (l ledger) remove(p page, count int) error {
	_, err := l.run(verbRemove, p.queue, []byte(p.stored[:count*noteBytes]))
	return err
}

// ranked is a queue in a list. Its score is microseconds until it is due, or its bytes.
type ranked struct {
	queue queue
	score int64
}

// list returns the earliest or the largest queues, and the bytes of all responses.
func (l ledger) list(verb string) (queues []ranked, total int64, err error) {
	reply, err := l.run(verb, "", redisconn.AppendNumbers(nil, queuesAtOnce))
	if err != nil {
		return nil, 0, err
	}
	lines := strings.Split(reply, "\n")
	queues = make([]ranked, len(lines)-1)
	_, err = fmt.Sscan(lines[0], &total)
	for i := 0; err == nil && i < len(queues); i++ {
		_, err = fmt.Sscan(lines[i+1], &queues[i].score, &queues[i].queue)
	}
	return queues, total, err
}
