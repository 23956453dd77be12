// Package redisclaims keeps the claims of repeat_submit in Redis, one key for each.
//
// A step of a claim is one call of claim.lua. All else happens in the background, with
// the help of a ledger in Redis: responses are dropped when the server runs short, and
// pinned claims, which have no expiry so that they cannot be evicted, are deleted in time.
// A watchlist beside the ledger names the claims whose outcome is or may become unknown.
package redisclaims

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/batch"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/entry"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisquota"
)

//go:embed claim.lua
var claimSource string

var claimScript = redisconn.NewScript(claimSource, redisconn.AtLeastOnce)

// Offsets in a value, and in a reply, which has the same layout.
const (
	leftAt     = 1
	ownerAt    = 17
	ownerBytes = 8
	proofAt    = 25
	responseAt = 57
	// replyLimit is where the script cuts a reply off, which keeps large responses
	// out of the batches that other requests wait for.
	replyLimit = 4096
)

// The flags in a reply of one byte.
const (
	written = 1 << iota
	newlyPinned
	serverFull
)

const (
	// claimBytes is about what Redis needs for a claim without its response.
	claimBytes = 280
	// A response that is small and kept for less than briefLifetime is not worth a note
	// in the ledger. It is never dropped, and counts as a part of its claim.
	briefLifetime = time.Minute
)

// Store is a checker.Replayer and a checker.Lister.
type Store struct {
	entry.Steps
	conn *redisconn.Conn
	// prefix starts every key, and keyPrefix those of claims.
	prefix, keyPrefix string

	quota       *redisquota.Quota
	ledger      ledger
	maintenance maintenance
	watcher     watcher
	searchedAt  time.Time // for strays; only the maintenance uses it
	dropped     atomic.Int64
}

// New returns a store whose keys start with prefix. It sends nothing before its first use.
func New(conn *redisconn.Conn, prefix string) *Store {
	s := &Store{
		conn: conn, prefix: prefix, keyPrefix: prefix + ":claim1:",
		quota:       redisquota.New(conn),
		ledger:      ledger{conn, prefix},
		maintenance: maintenance{unsent: make(map[queue][]note)},
		watcher:     watcher{node: rand.Text(), unsent: make(map[attempt]unsentUpdate)},
	}
	s.maintenance.worker = s.newWorker(s.maintain, s.sendNotes)
	s.watcher.worker = s.newWorker(s.reportRegularly, s.report)
	s.Steps = s.take
	return s
}

// Usage returns the bytes in use and the server's limit, which are 0 if it tells none,
// and how many responses this node has dropped for lack of room.
func (s *Store) Usage() (used, capacity, dropped int64) {
	used, capacity = s.quota.Usage()
	return used, capacity, s.dropped.Load()
}

func (s *Store) keyOf(id checker.ID) string { return s.keyPrefix + id.String() }

// take runs one step in Redis.
func (s *Store) take(ctx context.Context, step entry.Step) (entry.Result, error) {
	result, err := s.run(ctx, step)
	s.watch(&step, result, err)
	return result, err
}

// run calls claim.lua, and decodes the reply.
func (s *Store) run(ctx context.Context, step entry.Step) (entry.Result, error) {
	hadResponse := len(step.Outcome.Response) > 0
	if hadResponse && !s.quota.AdmitResponse(int64(len(step.Outcome.Response))) {
		step.Outcome.Response = nil
		s.Start() // to make room for the next one
	}
	key := s.keyOf(step.Claim.ID)
	reply, err := s.conn.Run(redisconn.Call{
		Script:  claimScript,
		Prefix:  s.prefix,
		Key:     key,
		Params:  s.paramsOf(&step),
		Arg:     argOf(&step),
		Durable: step.Verb == entry.Claim && step.Claim.Keyed,
	})
	if reply == "" {
		if step.Claim.Keyed && !errors.Is(err, batch.ErrNotSent) && s.conn.MayEvictExpiring() {
			s.notePin(&step) // the step may have been taken all the same
		}
		return entry.Result{}, err
	}
	if len(reply) > 1+ownerBytes { // a claim that lost needs no replica's confirmation, so err does not count
		return s.recordOf(ctx, &step, key, reply)
	}

	flags := reply[0]
	if replaced := reply[1:]; replaced != "" { // or each retry of one key would add to the watchlist
		s.queue(update{attempt: attempt{step.Claim.ID, binary.LittleEndian.Uint64([]byte(replaced))}})
	}
	if flags&serverFull != 0 {
		step.Outcome.Response = nil
		s.quota.Refused()
		s.Start() // to make room
	}
	if flags&written == 0 {
		return entry.Result{}, errFull(flags)
	}
	if flags&newlyPinned != 0 {
		s.notePin(&step)
	}
	if step.Verb == entry.Settle {
		s.countOutcome(&step)
	}
	if hadResponse && step.Outcome.Response == nil {
		s.dropped.Add(1)
	}
	return entry.Result{Changed: err == nil}, err
}

func errFull(flags byte) error {
	if flags&serverFull != 0 {
		return fmt.Errorf("%w: Redis has reached its maxmemory", checker.ErrFull)
	}
	return fmt.Errorf("%w: %w", checker.ErrFull, redisquota.ErrHoldsTooMuch)
}

// lifetimeOf returns how long the value that a step writes is needed.
func lifetimeOf(step *entry.Step) time.Duration {
	if step.Verb == entry.Settle {
		return max(step.Outcome.Keep, checker.Linger)
	}
	return step.Claim.Lease + step.Claim.TTL
}

func (s *Store) notePin(step *entry.Step) {
	lifetime := lifetimeOf(step)
	// The note counts by itself, since it stays even if the claim is released.
	s.quota.AddEntry(quota.ShareOf(step.Claim.Client), noteBytes, lifetime)
	s.addNotes(pinQueue(lifetime), note{id: step.Claim.ID, due: lifetime})
}

// countOutcome counts a settled claim against its client. Running claims are not counted,
// since each stands for an open request, and those are bounded.
func (s *Store) countOutcome(step *entry.Step) {
	share := quota.ShareOf(step.Claim.Client)
	size, lifetime := int64(len(step.Outcome.Response)), lifetimeOf(step)
	if step.Outcome.State == checker.Unknown {
		s.quota.AddEntry(share, claimBytes+watchedBytes+int64(len(step.Claim.Label)), lifetime)
		return
	}
	if size == 0 || size < replyLimit && lifetime < briefLifetime {
		s.quota.AddEntry(share, claimBytes+size, lifetime)
		return
	}
	s.quota.AddEntry(share, claimBytes, lifetime)
	s.addNotes(responseQueue(share, lifetime), note{id: step.Claim.ID, due: lifetime, bytes: size})
}

// paramsOf and argOf encode a step as claim.lua reads it.
func (s *Store) paramsOf(step *entry.Step) string {
	flag, span := redisconn.Flag(step.Claim.RetryUnknown), step.Claim.TTL
	if step.Verb == entry.Settle {
		flag, span = byte(step.Outcome.State), step.Outcome.Keep
	}
	admitted := step.Verb != entry.Claim || s.quota.Admits(quota.ShareOf(step.Claim.Client))
	params := make([]byte, 0, 20)
	params = append(params, byte(step.Verb), flag, redisconn.Flag(step.Claim.Keyed), redisconn.Flag(admitted))
	return string(redisconn.AppendNumbers(params, redisconn.Micros(step.Claim.Lease), redisconn.Micros(span)))
}

func argOf(step *entry.Step) []byte {
	arg := make([]byte, 0, responseAt-ownerAt+max(len(step.Claim.Label), len(step.Outcome.Response)))
	arg = append(binary.LittleEndian.AppendUint64(arg, step.Claim.Owner), step.Claim.Proof[:]...)
	if step.Verb == entry.Settle && step.Outcome.State != checker.Unknown {
		return append(arg, step.Outcome.Response...)
	}
	return append(arg, step.Claim.Label...)
}

// recordOf decodes the reply to a step that left the value alone.
func (s *Store) recordOf(ctx context.Context, step *entry.Step, key, reply string) (_ entry.Result, err error) {
	if checker.State(reply[0]) == checker.None || !step.Reads() {
		return entry.Result{}, nil
	}
	record := checker.Record{
		State: checker.State(reply[0]),
		Left:  redisconn.Duration(reply, leftAt),
		Owner: binary.LittleEndian.Uint64([]byte(reply[ownerAt:proofAt])),
		Proof: checker.Proof([]byte(reply[proofAt:responseAt])),
	}
	switch {
	case record.State == checker.Unknown:
		record.Label = reply[responseAt:]
	case record.State != checker.Done:
	case len(reply) == replyLimit:
		record.Response, err = s.largeResponse(ctx, key, reply[ownerAt:proofAt])
	default:
		record.Response = append(record.Response, reply[responseAt:]...)
	}
	return entry.Result{Record: record}, err
}

// largeResponse fetches a response that was cut off. It returns nil if the claim
// has got another owner meanwhile.
func (s *Store) largeResponse(ctx context.Context, key, owner string) (response []byte, err error) {
	ctx, cancel := s.conn.WithTimeout(context.WithoutCancel(ctx))
	defer cancel()
	err = s.conn.Use(key, func(client redis.UniversalClient) error {
		value, err := client.Get(ctx, key).Bytes()
		if len(value) > responseAt && string(value[ownerAt:proofAt]) == owner {
			response = value[responseAt:]
		}
		return err
	})
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return response, err
}
