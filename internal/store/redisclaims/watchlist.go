package redisclaims

import (
	"context"
	_ "embed"
	"encoding/binary"
	"slices"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
)

// The watchlist names the claims that are stuck or may become so. It cannot be written
// together with a claim, whose key may be on another server. So each node reports its
// claims a moment later, when most have finished and need no report. If a node dies,
// another walks through all claims once, to find those of its last moment.
//
// The list is only a hint: each claim in it is looked at before it is shown.

//go:embed watchlist.lua
var watchlistSource string

var watchlistScript = redisconn.NewScript(watchlistSource, redisconn.AtLeastOnce)

// The verbs of watchlist.lua.
const (
	verbUpdate = "u"
	verbBeat   = "b"
	verbQuit   = "q"
	verbList   = "l"
)

const (
	// attemptBytes is the size of an attempt, and itemBytes that of one with its number.
	attemptBytes = 40
	itemBytes    = attemptBytes + 8
	// watchedBytes is about what Redis needs for an attempt in the watchlist.
	watchedBytes = 150
)

// attempt is one owner's claim.
type attempt struct {
	id    checker.ID
	owner uint64
}

// update adds an attempt whose claim has some time left, or removes one that has none.
type update struct {
	attempt
	left time.Duration
}

func (s *Store) runWatchlist(params string, arg []byte) (string, error) {
	base := s.prefix + ":watch1:{claims}:"
	return s.conn.Run(redisconn.Call{
		Script:   watchlistScript,
		Prefix:   s.prefix,
		Key:      base + "attempts",
		MoreKeys: []string{base + "nodes"},
		Params:   params,
		Arg:      arg,
	})
}

func (s *Store) sendUpdates(updates ...update) error {
	for some := range slices.Chunk(updates, pageSize) {
		arg := make([]byte, 0, len(some)*itemBytes)
		for _, u := range some {
			arg = binary.LittleEndian.AppendUint64(append(arg, u.id[:]...), u.owner)
			arg = redisconn.AppendNumbers(arg, redisconn.Micros(u.left))
		}
		if _, err := s.runWatchlist(verbUpdate, arg); err != nil {
			return err
		}
	}
	return nil
}

// ListStuck implements checker.Lister. The claims that expire first come first.
func (s *Store) ListStuck(ctx context.Context, after checker.Position, n int) (page checker.Page, err error) {
	if err := s.flushUpdates(); err != nil {
		return page, err
	}
	s.watcher.worker.wake()
	for len(page.Claims) < n && ctx.Err() == nil {
		var watched []*checker.StuckClaim
		watched, page.Incomplete, err = s.readWatchlist(after, max(n, pageSize))
		if err != nil || len(watched) == 0 {
			return page, err
		}
		if err := each(watched, func(c *checker.StuckClaim) error { return s.fillIn(ctx, c) }); err != nil {
			return page, err
		}
		for _, c := range watched {
			if c.IsStuck() && len(page.Claims) < n {
				page.Claims = append(page.Claims, *c)
			}
			after = c.Position
		}
	}
	return page, ctx.Err()
}

// readWatchlist returns about n attempts behind a position. Their records have only the owner.
func (s *Store) readWatchlist(after checker.Position, n int) (watched []*checker.StuckClaim, incomplete bool, _ error) {
	reply, err := s.runWatchlist(verbList, redisconn.AppendNumbers(nil, min(after.Rank, 1<<53), int64(n)))
	if err != nil {
		return nil, false, err
	}
	for item := range slices.Chunk([]byte(reply[1:]), itemBytes) {
		c := new(checker.StuckClaim)
		c.Owner = binary.LittleEndian.Uint64(item[copy(c.ID[:], item):])
		c.Rank = redisconn.Number(string(item), attemptBytes)
		if c.Compare(after) > 0 {
			watched = append(watched, c)
		}
	}
	return watched, reply[0] == 1, nil
}

// fillIn reads an attempt's record, and takes the attempt off the watchlist if it is over.
func (s *Store) fillIn(ctx context.Context, c *checker.StuckClaim) error {
	result, err := s.run(ctx, inspection(c.ID))
	switch record := result.Record; {
	case err != nil:
	case record.Owner == c.Owner && isOpen(record):
		c.Record = record
	default:
		s.queue(update{attempt: attempt{c.ID, c.Owner}})
	}
	return err
}

func isOpen(record checker.Record) bool { return record.State == checker.Running || record.IsStuck() }
